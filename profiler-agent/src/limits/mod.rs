//! What the agent may take of its host, and what it takes.

mod cpu;
mod memory;
pub mod usage;

pub use cpu::{CpuLimit, Effort, Governor};
pub use memory::{Budget, MIB};
