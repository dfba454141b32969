//! The Java runtimes and workloads.

use crate::architecture::Architecture::{Amd64, Arm64};
use crate::guests;
use anyhow::Result;
use xshell::{Shell, cmd};

const VERSIONS: [u32; 3] = [17, 21, 25];

fn jdk(sh: &Shell, version: u32) -> Result<std::path::PathBuf> {
    let prefix = super::conda(sh, &format!("openjdk-{version}"), &[&format!("openjdk={version}")])?;
    Ok(prefix.join("lib/jvm"))
}

pub fn install(sh: &Shell) -> Result<()> {
    VERSIONS.into_iter().try_for_each(|version| jdk(sh, version).map(drop))
}

/// Debian's own builds, for the guests.
pub fn install_for_slow_tests(sh: &Shell) -> Result<()> {
    let builds = [
        (17, "bookworm", Amd64),
        (17, "bookworm", Arm64),
        (21, "trixie", Arm64),
        (25, "trixie", Arm64),
    ];
    for (version, suite, architecture) in builds {
        let folder = super::folder(&format!("openjdk-{version}-{}", architecture.name()))?;
        if !folder.exists() {
            let package = format!("openjdk-{version}-jre-headless");
            guests::unpack_debian(sh, suite, architecture, &[&package], &folder)?;
        }
    }
    Ok(())
}

pub fn lint(sh: &Shell) -> Result<()> {
    let (jdk, scratch) = (jdk(sh, VERSIONS[0])?, sh.create_temp_dir()?);
    let (scratch, sources) = (scratch.path(), cmd!(sh, "git ls-files *.java").read()?);
    cmd!(sh, "{jdk}/bin/javac -Xlint:all -Werror -d {scratch}").args(sources.lines()).run()?;
    Ok(())
}
