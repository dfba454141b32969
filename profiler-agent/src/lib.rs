//! An always-on eBPF profiler for Linux. docs/architecture.md follows a sample through the modules.

pub mod app;
pub mod binary;
pub mod cli;
pub mod clock;
pub mod engine;
pub mod expendable;
pub mod export;
pub mod memory;
pub mod process;
pub mod profile;
pub mod reader;
pub mod runtime;
pub mod sampler;
pub mod symbolize;
pub mod unwind;
