//! The agent against the real kernel, real programs and a real Collector.

mod bad_files;
mod command_line;
mod debuginfod;
mod doctor;
mod export;
mod go;
mod judge;
mod lifecycle;
mod limits;
mod names;
mod page;
mod parsers;
mod recording;
mod sampling;
mod serving;
mod unwinding;
