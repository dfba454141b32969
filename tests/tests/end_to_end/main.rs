//! The agent against the real kernel, real programs and a real Collector.

mod bad_files;
mod command_line;
mod debuginfod;
mod export;
mod go;
mod guests;
mod judge;
mod lifecycle;
mod limits;
mod names;
mod parsers;
mod retries;
mod sampling;
mod spool;
mod status;
mod transports;
mod unwinding;
