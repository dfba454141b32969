//! What the end-to-end tests and the benchmark share.

pub mod agent;
pub mod browser;
pub mod collector;
pub mod exporter;
pub mod guest;
pub mod marks;
pub mod otlp;
pub mod process;
pub mod receiver;
pub mod status;
pub mod usage;
pub mod workload;

use std::path::PathBuf;
use std::time::{Duration, Instant};

/// How long anything on the host may take before a test gives up.
pub const PATIENCE: Duration = Duration::from_secs(180);

/// A path that `cargo xtask` passes in a variable.
pub fn tool(variable: &str) -> PathBuf {
    // PID 1 of its own namespace can only profile its own processes.
    let path = std::env::var_os(variable).filter(|_| std::process::id() == 1);
    path.expect("run this through `cargo xtask`, which provides its tools and a PID namespace")
        .into()
}

pub fn wait_for<T>(what: &str, condition: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, condition).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

fn poll<T>(patience: Duration, mut condition: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let value = condition();
        if value.is_some() || start.elapsed() >= patience {
            return value;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Asserts that `part` of `whole` independent samples is within four standard errors of a share.
#[track_caller]
pub fn assert_share(part: u64, whole: u64, expected: f64) {
    let error = (expected * (1.0 - expected) / whole as f64).sqrt();
    let share = part as f64 / whole as f64;
    assert!((share - expected).abs() <= 4.0 * error, "{part} of {whole} is not {expected}");
}
