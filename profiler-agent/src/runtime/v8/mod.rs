//! V8.

use super::{Recognised, Refusal, Runtime, Session, Target};
use crate::binary::elf::Elf;

pub struct V8;

impl Runtime for V8 {
    fn frame_type(&self) -> &'static str {
        "v8js"
    }

    fn hue(&self) -> u16 {
        310
    }

    fn recognise(&self, _: &Elf) -> Option<Recognised> {
        None
    }

    fn attach(&self, _: &Recognised, _: &Target) -> Result<Box<dyn Session>, Refusal> {
        Err(Refusal::NotYet)
    }
}
