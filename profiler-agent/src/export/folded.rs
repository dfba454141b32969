//! Folded stacks: the process, its frames from root to leaf, and a count of samples, nanoseconds or
//! bytes.

use super::printable;
use crate::profile::SampleType;
use crate::symbolize::{FrameType, Location, Profile};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::io::{self, Write};

fn field(text: &str) -> String {
    printable(text).replace(';', ":")
}

pub fn write(profile: &Profile, sample_type: SampleType, mut to: impl Write) -> io::Result<()> {
    let text = |location: &Location| -> String {
        let suffix = if location.frame_type == FrameType::Kernel { "_[k]" } else { "" };
        profile
            .function_names(location)
            .iter()
            .rev()
            .map(|name| format!(";{}{suffix}", field(name)))
            .collect()
    };
    let texts: Vec<_> = profile.locations.iter().map(text).collect();

    let mut counts = HashMap::<_, u64>::default();
    for sample in profile.window.samples_of(sample_type) {
        let process = profile.window.threads[sample.thread as usize].process_name();
        *counts.entry((process, profile.stack_number(sample))).or_default() +=
            if sample_type.is_periodic() { 1 } else { sample.value };
    }
    // Stacks that differ only in addresses share a line.
    let mut lines = BTreeMap::<_, u64>::new();
    for ((process, stack), count) in counts {
        let mut line = field(&process);
        line.extend(
            profile.stack(stack).iter().rev().map(|location| texts[*location as usize].as_str()),
        );
        *lines.entry(line).or_default() += count;
    }
    lines.iter().try_for_each(|(line, count)| writeln!(to, "{line} {count}"))
}
