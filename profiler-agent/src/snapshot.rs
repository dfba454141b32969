//! Snapshots: for a short while, a second clock samples one target more often.

use crate::sampler;
use anyhow::{Result, ensure};
use std::time::Duration;
use tokio::sync::oneshot;

pub const DEFAULT_FREQUENCY: u32 = 499;
pub const DEFAULT_LENGTH: Duration = Duration::from_secs(10);
const MAX_FREQUENCY: u32 = 1999;
const MAX_LENGTH: Duration = Duration::from_secs(60);

pub enum Target {
    Process(u32),
    Container(String),
    Trace([u8; 16]),
}

pub struct Order {
    pub target: Target,
    pub frequency: u32,
    pub end: u64,
    /// It is dropped if another snapshot is being taken.
    pub started: oneshot::Sender<Result<()>>,
}

pub fn check(target: &Target, frequency: u32, length: Duration) -> Result<()> {
    ensure!(frequency <= MAX_FREQUENCY, "a snapshot's frequency is at most {MAX_FREQUENCY}");
    ensure!(length <= MAX_LENGTH, "a snapshot takes at most {} s", MAX_LENGTH.as_secs());
    if let Target::Process(pid) = target {
        sampler::Selection::new(&[*pid], &[], false)?;
    }
    sampler::check_frequency(frequency)
}
