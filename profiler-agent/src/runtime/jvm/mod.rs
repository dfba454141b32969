//! HotSpot.

use super::{Recognised, Refusal, Runtime, Session, Target};
use crate::binary::elf::Elf;

pub struct Jvm;

impl Runtime for Jvm {
    fn frame_type(&self) -> &'static str {
        "jvm"
    }

    fn hue(&self) -> u16 {
        130
    }

    fn recognise(&self, _: &Elf) -> Option<Recognised> {
        None
    }

    fn attach(&self, _: &Recognised, _: &Target) -> Result<Box<dyn Session>, Refusal> {
        Err(Refusal::NotYet)
    }
}
