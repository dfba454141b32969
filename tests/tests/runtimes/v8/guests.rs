//! Other kernels and architectures.
