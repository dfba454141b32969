//! Language runtimes that describe their frames in a way of their own.

pub mod go;
