//! An always-on eBPF profiler for Linux. docs/architecture.md follows a sample through the modules.

pub mod app;
mod arch;
pub mod binary;
pub mod cli;
pub mod clock;
pub mod deliver;
pub mod doctor;
pub mod engine;
pub mod expendable;
pub mod export;
pub mod history;
pub mod limits;
pub mod memory;
pub mod page;
pub mod process;
pub mod profile;
pub mod reader;
pub mod runtime;
pub mod sampler;
pub mod snapshot;
pub mod status;
pub mod symbolize;
pub mod telemetry;
pub mod unwind;

use std::sync::{Mutex, MutexGuard, PoisonError};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
