//! Scripts that put Python under load.
