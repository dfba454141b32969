//! Scripts that put Java under load.
