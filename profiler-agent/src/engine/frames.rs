//! Turns the user stack of a sample into frames of its window, and finishes it from a copy.

use super::Knowledge;
use super::places::Place;
use super::runtime::mappings_of_runtime;
use crate::process::{AddressSpace, Image};
use crate::profile::{Outcome, Window};
use crate::runtime::{Merge, Slot, StackJob, Stepped};
use crate::unwind::StackCopy;
use profiler_common::MAX_USER_FRAMES;
use profiler_common::record::{Miss, Page, Sample, ending};
use profiler_common::runtime::{Entries, Entry};
use profiler_common::step::Step;

/// Why a walk does not get to a frame.
pub enum Stop {
    Wait,
    End(Outcome),
}

/// What the kernel sent, and the mappings at that time.
#[derive(Clone, Copy)]
pub struct Material<'a> {
    pub sample: &'a Sample,
    pub walked: &'a [u64],
    pub pages: &'a [&'a Page],
    pub space: &'a AddressSpace,
}

#[derive(Default)]
pub struct Frames {
    /// Frames of the window, leaf first.
    pub stack: Vec<u32>,
    pub miss: Option<Box<Miss>>,
    pub only_lacks_names: bool,
    user_frames: usize,
    /// Of the words that the kernel found, and then of those that were stepped.
    words_done: usize,
    is_copy_begun: bool,
    /// A run of a runtime's frames in the copy, which another thread steps.
    stepped: Option<Slot>,
    merge: Merge,
    /// How the user stack ended, while the runtime's list waits for its names.
    outcome: Option<Outcome>,
}

struct Context<'a> {
    material: Material<'a>,
    image: &'a mut Image,
    knowledge: &'a mut Knowledge,
    window: &'a mut Window,
}

impl Frames {
    pub fn new(stack: Vec<u32>, miss: Option<&Miss>) -> Self {
        Self { stack, miss: miss.copied().map(Box::new), ..Self::default() }
    }

    /// Returns the outcome once all frames are in.
    pub fn advance(
        &mut self,
        material: Material,
        image: &mut Image,
        knowledge: &mut Knowledge,
        window: &mut Window,
    ) -> Option<Outcome> {
        let Material { sample, walked, .. } = material;
        let (listed, walked) = walked.split_at(walked.len().min(sample.listed_words as usize));
        if let Some(miss) = &self.miss {
            image.executable_key = image.executable_key.max(miss.executable);
            image.runtime.note_miss(sample, miss);
        }
        self.only_lacks_names = false;
        let context = &mut Context { material, image, knowledge, window };
        if self.outcome.is_none() {
            match self.add_stack(walked, context) {
                Ok(outcome) | Err(Stop::End(outcome)) => self.outcome = Some(outcome),
                // The names on the list may be gone before the stack has all it needs.
                Err(Stop::Wait) if context.image.runtime.has_walked(sample) => {
                    context.image.runtime.has_names(listed, context.knowledge.now);
                }
                Err(Stop::Wait) => {}
            }
            if self.outcome.is_some() && (self.miss.take().is_some() || sample.serial == 0) {
                context.knowledge.publish_known(context.image);
            }
        }
        let outcome = self.outcome?;
        let of_list = self.add_list(listed, context)?;
        Some(if outcome.is_cut() { outcome } else { of_list.unwrap_or(outcome) })
    }

    fn add_stack(&mut self, walked: &[u64], context: &mut Context) -> Result<Outcome, Stop> {
        let sample = context.material.sample;
        if !self.is_copy_begun {
            self.add_words(walked, context)?;
            (self.is_copy_begun, self.words_done) = (true, 0);
        }
        let Some(capped) = self.miss.as_ref().map(|miss| miss.capped != 0) else {
            return Ok(outcome_of(sample.ending));
        };
        let mut last = None;
        while self.user_frames < MAX_USER_FRAMES {
            return Ok(match self.add_copied(&mut last, context)? {
                Step::Caller => continue,
                Step::Root => Outcome::Complete,
                Step::Stuck => Outcome::NoRule,
                Step::Unreadable if capped => Outcome::CopyCapped,
                Step::Unreadable => Outcome::UnreadableStack,
            });
        }
        Ok(Outcome::TooDeep)
    }

    fn add_words(&mut self, words: &[u64], context: &mut Context) -> Result<(), Stop> {
        let Context { material: Material { sample, space, .. }, image, knowledge, window } =
            context;
        let (mut entries, mut last) = (Entries(&words[self.words_done..]), None);
        self.stack.reserve(entries.0.len());
        while let Some(entry) = entries.next() {
            match entry {
                Entry::Place(top) => self.merge.note_top(self.stack.len(), top),
                Entry::Native(address) => {
                    let place = knowledge.place(&mut last, image, space, address, sample, false)?;
                    self.add_native(place, address, (image, knowledge), sample, window)?;
                    if !self.is_copy_begun
                        && (1..place.mapping.first_serial).contains(&sample.serial)
                    {
                        return Err(Stop::End(Outcome::Replaced));
                    }
                }
                Entry::Runtime(frame) => {
                    knowledge.find_runtime(image, sample)?;
                    if !self.is_copy_begun && !image.runtime.has_walked(sample) {
                        return Err(Stop::End(Outcome::RuntimeUnread));
                    }
                    let Some(source) = image.runtime.source(frame, knowledge.now) else {
                        image.runtime.has_names(&words[self.words_done..], knowledge.now);
                        self.only_lacks_names = self.miss.is_none();
                        return Err(Stop::Wait);
                    };
                    let source = source.ok_or(Stop::End(Outcome::RuntimeBroken))?;
                    self.stack.push(window.source_frame(source));
                    self.user_frames += 1;
                }
            }
            self.words_done = words.len() - entries.0.len();
        }
        Ok(())
    }

    fn add_native(
        &mut self,
        place: &Place,
        address: u64,
        (image, knowledge): (&mut Image, &mut Knowledge),
        sample: &Sample,
        window: &mut Window,
    ) -> Result<(), Stop> {
        if place.is_interpreter(address) {
            knowledge.attach_runtime(image, place, sample)?;
            self.merge.note_interpreter(self.stack.len());
        }
        self.stack.push(place.frame(address, window));
        self.user_frames += 1;
        Ok(())
    }

    /// Adds the frame at the cursor or, if it is a runtime's, all of them up to the next native one.
    fn add_copied(
        &mut self,
        last: &mut Option<Place>,
        context: &mut Context,
    ) -> Result<Step, Stop> {
        if let Some(slot) = self.stepped.clone() {
            let stepped = slot.get().ok_or(Stop::Wait)?.as_ref();
            let Stepped { words, cursor, step } = stepped.ok_or(Stop::End(Outcome::Replaced))?;
            self.add_words(words, context)?;
            // Frames that are not shown count too, so that each walk ends.
            (self.stepped, self.words_done, self.user_frames) = (None, 0, self.user_frames + 1);
            self.miss.iter_mut().for_each(|miss| miss.cursor = *cursor);
            return Ok(*step);
        }
        let Context { material: Material { sample, space, pages, .. }, image, knowledge, window } =
            context;
        let Some(miss) = self.miss.as_deref() else { return Ok(Step::Stuck) };
        let mut cursor = miss.cursor;
        let place = knowledge.place(last, image, space, cursor.address(), sample, true)?;
        if image.runtime.claims(cursor.address(), place.key(cursor.address())) {
            let slot = self.stepped.insert(Slot::default()).clone();
            let job = StackJob::new(sample.time, miss, pages, mappings_of_runtime(space), slot);
            image.runtime.ask_to_step(job);
            return Err(Stop::Wait);
        }
        let rule = knowledge.rule(place, cursor.address(), sample.time)?;
        let named = cursor.frame_address(rule).min(place.mapping.addresses.end - 1);
        let step = cursor.step(rule, &StackCopy { miss, pages });
        self.add_native(place, named, (image, knowledge), sample, window)?;
        if sample.listed_words != 0 {
            self.merge.note_top(self.stack.len() - 1, cursor.stack_pointer());
        }
        self.miss.iter_mut().for_each(|miss| miss.cursor = cursor);
        Ok(step)
    }

    /// Puts the frames on a runtime's list among the others. Once that is done, returns why they are
    /// not all there, if they are not.
    fn add_list(&mut self, listed: &[u64], context: &mut Context) -> Option<Option<Outcome>> {
        let Context { material: Material { sample, .. }, image, knowledge, window } = context;
        if !listed.is_empty() {
            knowledge.find_runtime(image, sample).ok()?;
        }
        if listed.is_empty() || !image.runtime.has_walked(sample) {
            let is_missing = self.merge.has_interpreter() && image.runtime.may_have_list();
            let is_known = image.runtime.has_walked(sample);
            let outcome = if is_known { Outcome::RuntimeBroken } else { Outcome::RuntimeUnread };
            return Some(is_missing.then_some(outcome));
        }
        if !image.runtime.has_names(listed, knowledge.now) {
            self.only_lacks_names = true;
            return None;
        }
        let name = |frame| Some(window.source_frame(image.runtime.source(frame, knowledge.now)??));
        let is_named = self.merge.insert(Entries(listed), name, &mut self.stack);
        Some(match sample.list_ending {
            ending::ROOT if is_named => None,
            ending::TOO_DEEP => Some(Outcome::TooDeep),
            _ => Some(Outcome::RuntimeBroken),
        })
    }
}

fn outcome_of(ending: u32) -> Outcome {
    match ending {
        ending::ROOT => Outcome::Complete,
        ending::NO_USER_STACK | ending::IN_EXEC => Outcome::NoUserStack,
        ending::UNREADABLE => Outcome::UnreadableStack,
        ending::TOO_DEEP => Outcome::TooDeep,
        ending::NOT_64_BIT => Outcome::Not64Bit,
        _ => Outcome::NoRule,
    }
}
