//! What the agent may take of its host, and what it takes.

mod cpu;
mod memory;
pub mod usage;

pub use cpu::{CpuLimit, Effort, Governor, prime_up_to};
pub use memory::{Budget, MIB};
