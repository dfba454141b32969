//! A window whose frames have names: what the encoders read.

use super::names::{Line, Names};
use crate::binary::{Segment, base_name};
use crate::profile::{SliceSet, Window};
use crate::runtime::RuntimeId;
use std::borrow::Cow;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameType {
    Kernel,
    Native,
    Go,
    Runtime(RuntimeId),
}

impl FrameType {
    /// As the semantic conventions spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kernel => "kernel",
            Self::Native => "native",
            Self::Go => "go",
            Self::Runtime(id) => id.runtime().frame_type(),
        }
    }
}

/// An executable segment of a file, at its ELF addresses.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Module<'a> {
    pub path: &'a str,
    pub segment: Segment,
    pub htlhash: &'a [u8],
    pub gnu_build_id: Option<&'a [u8]>,
    pub go_build_id: Option<&'a str>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Location {
    pub frame_type: FrameType,
    pub module: Option<u32>,
    pub address: u64,
    /// Only a location in a module can have none.
    pub lines: u32,
    /// Whether the lines are those of a function, and no stand-in.
    pub named: bool,
}

pub struct Profile<'a> {
    pub window: &'a Window,
    pub names: &'a Names,
    /// Each is distinct, as is each location and stack.
    pub modules: Vec<Module<'a>>,
    pub locations: Vec<Location>,
    /// Indexes into `locations`, leaf first.
    pub(super) stacks: SliceSet<u32>,
    /// For each stack of the window, which may differ in nothing that a location shows.
    pub(super) stack_numbers: Vec<u32>,
}

impl Profile<'_> {
    /// Which distinct stack a sample has.
    pub fn stack_number(&self, sample: &crate::profile::SampleRow) -> u32 {
        self.stack_numbers[sample.stack as usize]
    }

    pub fn stack(&self, number: u32) -> &[u32] {
        self.stacks.get(number)
    }

    pub fn stack_count(&self) -> usize {
        self.stacks.count()
    }

    pub fn lines(&self, location: &Location) -> &[Line] {
        self.names.lines(location.lines)
    }

    /// Of the frames of all samples: how many there are, and how many have a name.
    pub fn count_frames(&self) -> (u64, u64) {
        let named =
            |stack: &[u32]| stack.iter().filter(|l| self.locations[**l as usize].named).count();
        let counts: Vec<_> = self.stacks.iter().map(|stack| (stack.len(), named(stack))).collect();
        let counts = self.window.samples.iter().map(|row| counts[self.stack_number(row) as usize]);
        counts.fold((0, 0), |sum, (all, named)| (sum.0 + all as u64, sum.1 + named as u64))
    }

    /// What stands in for the name of a location that has none: its file and ELF address.
    pub fn placeholder(&self, location: &Location) -> String {
        let path = location.module.map_or("", |module| self.modules[module as usize].path);
        format!("{}+{:#x}", base_name(path), location.address)
    }

    /// The functions of a location, from the innermost inlined one outwards.
    pub fn function_names(&self, location: &Location) -> Vec<Cow<'_, str>> {
        let name = |line: &Line| self.names.text(self.names.function(line.function).name).into();
        match self.lines(location) {
            [] => vec![self.placeholder(location).into()],
            lines => lines.iter().map(name).collect(),
        }
    }
}
