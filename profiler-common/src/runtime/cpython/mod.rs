//! The frames of CPython.

use super::Walker;

pub struct Cpython;

impl Walker for Cpython {
    type Layout = ();
}
