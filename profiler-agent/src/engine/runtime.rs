//! Finds the language runtime of a process, and keeps the kernel told of it.

use super::Knowledge;
use super::frames::Stop;
use super::places::Place;
use crate::clock::SECOND;
use crate::process::{AddressSpace, Image, ImageRef, Inspection, Mapping};
use crate::profile::Code;
use crate::runtime::{Recognition, Report};
use profiler_common::record::Sample;
use profiler_common::tables::CodeKey;
use std::ops::Range;
use std::sync::Arc;

/// For all files of a process, of which one may hang.
const SEARCH_TIME: u64 = SECOND;

impl Place {
    fn recognition(&self) -> Option<&Recognition> {
        let Code::Elf { binary, .. } = &*self.code else { return None };
        binary.facts.runtime.as_deref()
    }

    fn elf_address(&self, address: u64) -> Option<u64> {
        let Code::Elf { binary, .. } = &*self.code else { return None };
        Some(binary.facts.locate(self.mapping.offset_of(address))?.1)
    }

    pub fn is_interpreter(&self, address: u64) -> bool {
        self.recognition().is_some_and(|recognition| {
            let ranges = &recognition.found.interpreter;
            self.elf_address(address)
                .is_some_and(|at| ranges.iter().any(|range| range.contains(&at)))
        })
    }

    /// What the loader added to the file's addresses. A runtime may map parts of it again.
    fn bias(&self, space: &AddressSpace) -> Option<u64> {
        let Code::Elf { binary, .. } = &*self.code else { return None };
        let of_file = space.mappings().filter(|mapping| is_same_file(mapping, &self.mapping));
        let Mapping { addresses, offset, .. } =
            of_file.max_by_key(|mapping| mapping.addresses.end - mapping.addresses.start)?;
        binary.facts.bias(addresses, *offset)
    }
}

fn is_same_file(one: &Mapping, other: &Mapping) -> bool {
    let backings = one.backing.as_ref().zip(other.backing.as_ref());
    backings.is_some_and(|(one, other)| Arc::ptr_eq(&one.file, &other.file))
}

/// Those of generated code and of the runtime's file, each with the key of its first byte.
pub fn mappings_of_runtime(space: &AddressSpace) -> Vec<(Range<u64>, CodeKey)> {
    let first = |mapping: &Mapping| match &mapping.backing {
        None => Some(CodeKey::new(CodeKey::GENERATED, 0)),
        Some(backing) => {
            let code = backing.code.get()?;
            let is_other =
                matches!(&**code, Code::Elf { binary, .. } if binary.facts.runtime.is_none());
            (!is_other).then(|| code.key(mapping.offset))
        }
    };
    space.mappings().filter_map(|m| Some((m.addresses.clone(), first(m)?))).collect()
}

impl Knowledge {
    /// Call this when a walk comes to a mapping.
    pub(super) fn meet_runtime(
        &mut self,
        image: &mut Image,
        place: &Place,
        sample: &Sample,
    ) -> Result<(), Stop> {
        if place.is_generated() {
            self.find_runtime(image, sample)
        } else if place.recognition().is_some() && image.runtime.may_be_starting() {
            self.attach_runtime(image, place, sample)
        } else {
            Ok(())
        }
    }

    /// Call this when a sample shows that a runtime may be running, and not in which file it is.
    pub(super) fn find_runtime(&mut self, image: &mut Image, sample: &Sample) -> Result<(), Stop> {
        if image.runtime.is_settled() {
            return Ok(());
        }
        let space = image.space.clone();
        let count = space.mappings().len();
        if image.runtime.is_untried() && image.runtime.searched_mappings == count {
            return Ok(());
        }
        let mut is_whole = true;
        for mapping in space.mappings().filter(|mapping| mapping.backing.is_some()) {
            let place = self.code(image, mapping, sample.tid);
            let place = place.map(|code| Place { mapping: mapping.clone(), code });
            match place {
                Some(place) if place.recognition().is_some() => {
                    return self.attach_runtime(image, &place, sample);
                }
                _ => is_whole &= place.is_some(),
            }
        }
        if !is_whole
            && self.now < *image.runtime.searched_since.get_or_insert(self.now) + SEARCH_TIME
        {
            return Err(Stop::Wait);
        }
        (image.runtime.searched_mappings, image.runtime.searched_since) = (count, None);
        Ok(())
    }

    /// Waits for an attempt that is newer than the sample, unless the matter is settled.
    pub(super) fn attach_runtime(
        &mut self,
        image: &mut Image,
        place: &Place,
        sample: &Sample,
    ) -> Result<(), Stop> {
        let (Code::Elf { binary, .. }, false) = (&*place.code, image.runtime.is_settled()) else {
            return Ok(());
        };
        let bias = || place.bias(&image.space).unwrap_or(0);
        if let Some(job) = image.runtime.attempt(binary, bias, sample.time, self.now) {
            let inspection = Inspection { runtime: Some(job), ..image.inspection(sample.tid) };
            self.requests.inspections.push(inspection);
        }
        if image.runtime.is_attaching(self.now) { Err(Stop::Wait) } else { Ok(()) }
    }

    /// Sends off what the samples of this turn want of a runtime.
    pub(super) fn ask_runtime(&mut self, image: &ImageRef, tid: u32) {
        let image = &mut *image.borrow_mut();
        if let Some(job) = image.runtime.take_job() {
            self.requests
                .inspections
                .push(Inspection { runtime: Some(job), ..image.inspection(tid) });
        }
    }

    pub(super) fn learn_runtime(&mut self, image: &mut Image, report: Report) {
        let is_attempt = matches!(report, Report::Attached(_));
        image.runtime.learn(report, &mut self.sources, self.now);
        if is_attempt && image.runtime.is_stalled() {
            // The next sample is then a miss, which tells another thread's pointer.
            self.tables.withdraw(image.token);
        } else if is_attempt && image.is_in_kernel() {
            self.publish_runtime(image);
        }
    }

    /// Makes a process known to the kernel, with its runtime.
    pub(super) fn publish_runtime(&mut self, image: &Image) {
        let id = image.runtime.id_for_kernel();
        if let Some(setup) = image.runtime.setup() {
            self.tables.hold_runtime(id, setup);
            // A list cannot be walked later, so the next process of this program gets a guess.
            if setup.has_list() && image.executable_key != 0 {
                self.tables.set_runtime_of_executable(image.executable_key, id);
            }
        }
        self.tables.announce(image.token).runtime.set(id);
    }
}
