//! Puts the frames on a runtime's list among the native frames that run them.

use profiler_common::runtime::{Entry, RawFrame};

/// No frame of an interpreter is larger. A place further below a frame's top is on another stack.
const MAX_FRAME: u64 = 64 << 10;

/// What is known of the native frames, by their index in the stack.
#[derive(Default)]
pub struct Merge {
    tops: Vec<(usize, u64)>,
    interpreters: Vec<usize>,
}

impl Merge {
    pub fn note_top(&mut self, index: usize, top: u64) {
        self.tops.push((index, top));
    }

    pub fn note_interpreter(&mut self, index: usize) {
        self.interpreters.push(index);
    }

    pub fn has_interpreter(&self) -> bool {
        !self.interpreters.is_empty()
    }

    /// The frames whose native frame was not reached go to the root. Returns false if the list ends
    /// early, at a frame that has no name.
    pub fn insert(
        &self,
        listed: impl Iterator<Item = Entry> + Clone,
        mut name: impl FnMut(RawFrame) -> Option<u32>,
        stack: &mut Vec<u32>,
    ) -> bool {
        let unplaced = listed.clone().filter(|entry| *entry == Entry::Place(0)).count();
        // The innermost frame of the interpreter may be on its way in or out, and run nothing.
        let mut interpreters =
            self.interpreters.iter().skip(usize::from(self.interpreters.len() > unplaced));
        let mut tops = &self.tops[..];
        let (mut merged, mut group) = (Vec::with_capacity(2 * stack.len()), Vec::new());
        let (mut taken, mut is_named) = (0, true);
        for entry in listed {
            let index = match entry {
                Entry::Runtime(frame) => {
                    is_named = is_named && name(frame).map(|frame| group.push(frame)).is_some();
                    continue;
                }
                Entry::Native(_) => continue,
                Entry::Place(0) => interpreters.next().copied(),
                Entry::Place(place) => {
                    let holds = |(_, top): &(usize, u64)| {
                        (1..=MAX_FRAME).contains(&top.wrapping_sub(place))
                    };
                    tops = &tops[tops.iter().position(holds).unwrap_or(tops.len())..];
                    tops.first().map(|(index, _)| *index)
                }
            };
            let index = index.unwrap_or(stack.len()).clamp(taken, stack.len());
            merged.extend(&stack[std::mem::replace(&mut taken, index)..index]);
            merged.append(&mut group);
        }
        // Frames with no place lie behind those that have one.
        let next =
            self.interpreters.iter().copied().find(|index| *index > taken || merged.is_empty());
        let index = next.unwrap_or(stack.len()).clamp(taken, stack.len());
        stack.splice(..index, [&merged[..], &stack[taken..index], &group].concat());
        is_named
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Native frames 0 to 5 end at 0x100, 0x200 and so on. 1 and 4 are the interpreter's.
    fn merged(listed: &[Entry]) -> (Vec<u32>, bool) {
        let mut merge = Merge { interpreters: vec![1, 4], ..Merge::default() };
        (0..6).for_each(|index| merge.note_top(index, 0x100 * (index as u64 + 1)));
        let mut stack = Vec::from_iter(0..6);
        let name = |frame: RawFrame| Some(frame.words()[0] as u32).filter(|name| *name != 99);
        let is_named = merge.insert(listed.iter().copied(), name, &mut stack);
        (stack, is_named)
    }

    fn frame(name: u64) -> Entry {
        Entry::Runtime(RawFrame::new([name, 0, 0]))
    }

    #[test]
    fn frames_are_callees_of_the_native_frame_that_runs_them() {
        let placed = [frame(10), frame(11), Entry::Place(0x180), frame(12), Entry::Place(0x400)];
        assert_eq!(merged(&placed), (vec![0, 10, 11, 1, 2, 3, 12, 4, 5], true));
        let counted = [frame(10), Entry::Place(0), frame(12), Entry::Place(0)];
        assert_eq!(merged(&counted), (vec![0, 10, 1, 2, 3, 12, 4, 5], true));
        assert_eq!(merged(&counted[2..]), (vec![0, 1, 2, 3, 12, 4, 5], true));
    }

    #[test]
    fn a_list_may_outlast_the_stack_or_end_early() {
        let deeper = [frame(10), Entry::Place(0x180), frame(11), Entry::Place(0x9000)];
        assert_eq!(merged(&deeper), (vec![0, 10, 1, 2, 3, 4, 5, 11], true));
        let broken = [frame(10), frame(99), frame(11), Entry::Place(0x180), frame(12)];
        assert_eq!(merged(&broken), (vec![0, 10, 1, 2, 3, 4, 5], false));
        assert_eq!(merged(&[frame(10)]), (vec![0, 10, 1, 2, 3, 4, 5], true));
    }
}
