//! Builds the OpenTelemetry Collector that the tests export to.

use crate::tools;
use anyhow::Result;
use std::path::PathBuf;
use xshell::{Shell, cmd};

const RELEASE: &str = "v0.159.0";
const MODULES: &str = "go.opentelemetry.io/collector";

pub fn build(sh: &Shell) -> Result<PathBuf> {
    let folder = tools::cached(&format!("collector-{RELEASE}"))?;
    let collector = folder.join("dist/otelcol");
    if !collector.exists() {
        let go = tools::go(sh)?;
        // Without optimisation, it is built in two thirds of the time.
        let manifest = format!(
            "dist: {{name: otelcol, output_path: ./dist, go: {go:?}, debug_compilation: true}}\n\
             receivers: [{{gomod: {MODULES}/receiver/otlpreceiver {RELEASE}}}]\n\
             exporters: [{{gomod: {MODULES}/exporter/otlpexporter {RELEASE}}}]\n"
        );
        sh.write_file(folder.join("build.yaml"), manifest)?;
        let _in_folder = sh.push_dir(&folder);
        cmd!(sh, "{go} run {MODULES}/cmd/builder@{RELEASE} --config=build.yaml")
            .env("GOTOOLCHAIN", "auto")
            .run()?;
    }
    Ok(collector)
}
