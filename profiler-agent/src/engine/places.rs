//! Finds the code and the rule at an address, and tells the kernel what it lacked.

use super::frames::Stop;
use super::{Knowledge, Question};
use crate::binary::reach_at_once;
use crate::process::{AddressSpace, Image, Inspection, Mapping};
use crate::profile::{Code, Outcome, Window};
use crate::symbolize::Jit;
use profiler_common::record::Sample;
use profiler_common::rule::Rule;
use profiler_common::tables::{CodeKey, PROCESS_MAPPINGS};
use std::ops::Range;
use std::sync::Arc;

/// The mapping that the last frame was in, which the next is likely to be in too.
pub struct Place {
    pub mapping: Mapping,
    pub code: Arc<Code>,
}

impl Place {
    pub fn is_generated(&self) -> bool {
        matches!(*self.code, Code::Generated(_))
    }

    pub fn key(&self, address: u64) -> CodeKey {
        self.code.key(self.mapping.offset_of(address))
    }

    pub fn frame(&self, address: u64, window: &mut Window) -> u32 {
        let offset = if self.is_generated() { address } else { self.mapping.offset_of(address) };
        window.user_frame(&self.code, offset)
    }
}

impl Knowledge {
    /// Finds the code at an address. `missed` says that the kernel may not know the mapping.
    pub(super) fn place<'a>(
        &mut self,
        last: &'a mut Option<Place>,
        image: &mut Image,
        space: &AddressSpace,
        address: u64,
        sample: &Sample,
        missed: bool,
    ) -> Result<&'a Place, Stop> {
        if let Some(place) = last.take().filter(|place| place.mapping.addresses.contains(&address))
        {
            return Ok(last.insert(place));
        }
        let mapping = space.find(address).ok_or(Stop::End(Outcome::UnknownCode))?.clone();
        if mapping.since > sample.time {
            return Err(Stop::End(Outcome::Replaced));
        }
        let code = self.code(image, &mapping, sample.tid).ok_or(Stop::Wait)?;
        super::telemetry::meet_source(image, &mapping, &code);
        let place = Place { mapping, code };
        self.meet_runtime(image, &place, sample)?;
        let Place { mapping, code } = &place;
        let is_present = || {
            image.space.find(address).is_some_and(|now| {
                (now.since, &now.addresses) == (mapping.since, &mapping.addresses)
            })
        };
        if missed && is_present() && image.is_in_kernel() && !image.runtime.holds_back(code) {
            self.publish_runtime(image);
            if !self.publish(image, mapping, code) {
                // Start afresh, so that the mappings which are hot now get the room.
                self.tables.withdraw(image.token);
                self.publish_runtime(image);
                self.publish(image, mapping, code);
            }
        }
        Ok(last.insert(place))
    }

    pub(super) fn code(
        &mut self,
        image: &mut Image,
        mapping: &Mapping,
        tid: u32,
    ) -> Option<Arc<Code>> {
        if let Some(backing) = &mapping.backing {
            let mut files = image.files_to_reach(backing, self.now);
            files.retain(|backing| !reach_at_once(backing));
            if !files.is_empty() {
                self.requests.inspections.push(Inspection { files, ..image.inspection(tid) });
            }
            let describe = |file| self.requests.questions.push(Question::Describe(file));
            let code = self.catalog.code(backing, self.now, describe)?;
            match **code {
                Code::Elf { .. } => return Some(code.clone()),
                Code::Unreadable { .. } => {
                    image.degraded_at.get_or_insert(self.now);
                    return Some(code.clone());
                }
                Code::Generated(_) => {}
            }
        }
        if image.generated.is_none() {
            let jit = Arc::new(Jit::default());
            image.generated = Some(Arc::new(Code::Generated(jit.clone())));
            self.requests.inspections.push(Inspection { jit: Some(jit), ..image.inspection(tid) });
        }
        image.generated.clone()
    }

    pub(super) fn rule(&mut self, place: &Place, address: u64, time: u64) -> Result<Rule, Stop> {
        let key = place.key(address);
        if let Some(rule) = self.tables.rule(key) {
            return Ok(rule);
        }
        let Code::Elf { binary, file } = &*place.code else { return Ok(Rule::UNKNOWN) };
        if self.rule_failures.contains_key(&binary.id) {
            return Ok(Rule::UNKNOWN);
        }
        if !self.asked_stretches.contains(&key.stretch()) {
            let Range { start, end } = place.mapping.addresses;
            let code = place.key(start).0..place.key(end - 1).0;
            let mut new = self.tables.worth_loading(key, code, time);
            new.retain(|stretch| self.asked_stretches.insert(*stretch));
            self.requests.questions.push(Question::Rules(file.clone(), new));
        }
        Err(Stop::Wait)
    }

    /// Call this after [`Self::publish_runtime`]. Returns false if the kernel has no room for the mapping.
    fn publish(&mut self, image: &Image, mapping: &Mapping, code: &Code) -> bool {
        // Keys of a mapping must not run over into the next file's.
        let fits = u32::try_from(mapping.offset_of(mapping.addresses.end - 1)).is_ok();
        let first = match code {
            Code::Elf { .. } if !fits => CodeKey::new(CodeKey::UNREADABLE, 0),
            _ => code.key(mapping.offset),
        };
        let mut addresses = mapping.addresses.clone();
        // A loader may map a whole file as code and then unmap its gaps, which other code can get.
        if let Code::Elf { binary, .. } = code
            && let Some(length) = binary.facts.code_length_from(mapping.offset)
        {
            addresses.end = addresses.end.min(addresses.start.saturating_add(length));
        }
        if mapping.backing.is_none() && image.runtime.setup().is_some() {
            addresses = image.space.anonymous_around(addresses);
        }
        self.tables.publish(image.token, &addresses, first)
    }

    /// Spares a small process the misses on files that other processes have made known.
    pub(super) fn publish_known(&mut self, image: &Image) {
        if !image.is_in_kernel() {
            return;
        }
        self.publish_runtime(image);
        if image.space.mappings().len() > PROCESS_MAPPINGS {
            return;
        }
        for mapping in image.space.mappings() {
            if let Some(backing) = mapping.backing.as_ref().filter(|b| self.catalog.knows(b))
                && let Some(code) = self.catalog.code(backing, self.now, drop)
                && !image.runtime.holds_back(code)
            {
                self.publish(image, mapping, code);
            }
        }
    }
}
