//! `snapshot`, which asks a running agent for one.

use super::values;
use crate::page::read_token;
use anyhow::{Context, Result, bail};
use std::path::PathBuf;
use std::time::Duration;
use ureq::http::Uri;

/// Beyond the snapshot's own time. The agent gives up before this.
const PATIENCE: Duration = Duration::from_secs(90);

/// Its variables are its own where those of `run` would mean something else beside a running agent.
#[derive(clap::Args)]
pub struct Snapshot {
    /// The process to sample
    #[arg(long, env = "PROFILER_SNAPSHOT_PID", group = "target", value_name = "PID")]
    #[arg(required_unless_present_any = ["container", "trace"])]
    pid: Option<u32>,

    /// The container to sample, by its name or ID
    #[arg(long, env = "PROFILER_SNAPSHOT_CONTAINER", group = "target", value_name = "NAME")]
    container: Option<String>,

    /// Sample the threads that work on this trace
    #[arg(long, env = "PROFILER_SNAPSHOT_TRACE", group = "target", value_name = "ID")]
    trace: Option<String>,

    /// Samples a second on each CPU, up to 1999
    #[arg(long, env = "PROFILER_SNAPSHOT_FREQUENCY", default_value = "499", value_name = "HZ")]
    #[arg(value_parser = values::frequency, allow_negative_numbers = true)]
    frequency: u32,

    /// How long to sample, up to 1m
    #[arg(long, env = "PROFILER_SNAPSHOT_DURATION", default_value = "10s", value_name = "TIME")]
    #[arg(value_parser = values::duration)]
    duration: Duration,

    /// Also write it to this file, as pprof
    #[arg(short, long, env = "PROFILER_SNAPSHOT_OUTPUT", value_name = "FILE.pb.gz")]
    #[arg(value_parser = pprof_file)]
    output: Option<PathBuf>,

    /// The agent's address, or the link that it logged, with the token
    #[arg(long, env = "PROFILER_LISTEN", default_value = "127.0.0.1:7878", value_name = "ADDRESS")]
    #[arg(hide_env_values = true, value_parser = values::Unechoed(link))]
    listen: Uri,

    /// The agent's token
    #[arg(long, env = "PROFILER_TOKEN_FILE", value_name = "FILE")]
    token_file: Option<PathBuf>,
}

fn pprof_file(text: &str) -> Result<PathBuf, &'static str> {
    let is_right = text.to_lowercase().ends_with(".pb.gz");
    is_right.then(|| text.into()).ok_or("a snapshot is pprof, so the name must end in .pb.gz")
}

/// Also takes an address as `run --listen` does.
fn link(text: &str) -> Result<Uri, &'static str> {
    const FAULT: &str = "expected an address such as 127.0.0.1:7878, or the link that was logged";
    let text = match crate::status::Listen::parse(text) {
        Ok(crate::status::Listen::On(address)) => {
            format!("http://{}", crate::page::reachable(address))
        }
        _ => text.trim().into(),
    };
    text.parse().ok().filter(|uri: &Uri| uri.scheme().is_some()).ok_or(FAULT)
}

impl Snapshot {
    pub fn take(self) -> Result<u8> {
        let in_link = crate::page::token_in(self.listen.query().unwrap_or_default());
        let token = match (in_link, &self.token_file) {
            (None, Some(path)) => Some(read_token(path)?),
            (in_link, _) => in_link,
        };
        let (scheme, address) = (self.listen.scheme_str(), self.listen.authority());
        let (scheme, address) = scheme.zip(address).context("the address has no host")?;
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        let config = config.max_redirects(0).timeout_global(Some(self.duration + PATIENCE));
        let targets = [
            ("pid", self.pid.map(|pid| pid.to_string())),
            ("container", self.container),
            ("trace", self.trace),
        ];
        let mut request = ureq::Agent::from(config.build())
            .post(format!("{scheme}://{address}/api/snapshot"))
            .query("seconds", self.duration.as_secs_f64().to_string())
            .query("frequency", self.frequency.to_string())
            .query_pairs(targets.into_iter().filter_map(|(key, value)| Some((key, value?))));
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let mut answer =
            request.send_empty().with_context(|| format!("no agent answers at {address}"))?;
        let body = answer.body_mut().with_config().limit(1 << 30).read_to_vec()?;
        let samples = answer.headers().get(crate::page::SAMPLES_HEADER);
        let samples = match (answer.status().as_u16(), samples.and_then(|n| n.to_str().ok())) {
            (200, Some(samples)) => samples,
            (401, _) => {
                bail!("the agent wants its token: give --token-file, or its link as --listen")
            }
            (_, _) => bail!("the agent says: {:.300}", String::from_utf8_lossy(&body).trim()),
        };
        log::info!("the snapshot has {samples} samples");
        if let Some(path) = self.output {
            std::fs::write(&path, body).with_context(|| format!("cannot write {path:?}"))?;
            log::info!("wrote {path:?}");
        }
        Ok(0)
    }
}
