//! The frames of language runtimes, in each version that is supported.

mod cpython;
mod jvm;
mod v8;
