//! The frames of Python.
