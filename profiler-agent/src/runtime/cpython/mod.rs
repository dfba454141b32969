//! CPython.

use super::{Recognised, Refusal, Runtime, Session, Target};
use crate::binary::elf::Elf;

pub struct Cpython;

impl Runtime for Cpython {
    fn frame_type(&self) -> &'static str {
        "cpython"
    }

    fn hue(&self) -> u16 {
        100
    }

    fn recognise(&self, _: &Elf) -> Option<Recognised> {
        None
    }

    fn attach(&self, _: &Recognised, _: &Target) -> Result<Box<dyn Session>, Refusal> {
        Err(Refusal::NotYet)
    }
}
