//! The agent against the real kernel, real programs and a real Collector.

mod command_line;
mod export;
mod guests;
mod sampling;
