//! Scripts that put Node under load.
