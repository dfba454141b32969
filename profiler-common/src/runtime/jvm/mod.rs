//! The frames of HotSpot.

use super::Walker;

pub struct Jvm;

impl Walker for Jvm {
    type Layout = ();
}
