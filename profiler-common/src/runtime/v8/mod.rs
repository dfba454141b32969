//! The frames of V8.

use super::Walker;

pub struct V8;

impl Walker for V8 {
    type Layout = ();
}
