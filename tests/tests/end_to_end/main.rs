//! The agent against the real kernel, real programs and a real Collector.

mod bad_files;
mod command_line;
mod debuginfod;
mod export;
mod go;
mod guests;
mod judge;
mod lifecycle;
mod names;
mod parsers;
mod sampling;
mod unwinding;
