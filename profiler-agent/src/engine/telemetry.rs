//! Finds out where the threads of a process keep their contexts, and keeps the kernel told of it.

use super::Knowledge;
use crate::binary::base_name;
use crate::process::{Image, Mapping};
use crate::profile::Code;
use crate::telemetry::{Loaded, Look, Sight};

/// Call this when a walk comes to a mapping.
pub fn meet_source(image: &mut Image, mapping: &Mapping, code: &Code) {
    if let Code::Elf { binary, .. } = code
        && let Some(source) = binary.facts.thread_context
        && !image.telemetry.has_source()
        && let Some(bias) = binary.facts.bias(&mapping.addresses, mapping.offset)
    {
        let mut files = image.space.mappings().filter_map(|mapping| mapping.backing.as_ref());
        let is_musl = |name: &str| name.starts_with("ld-musl-") || name == "libc.so";
        let has_musl = files.any(|backing| is_musl(base_name(&backing.file.path())));
        image.telemetry.set_source(Loaded { source, bias, has_musl });
    }
}

impl Knowledge {
    /// Call this for each sample. Returns a look at the process, if one is due.
    pub(super) fn follow_telemetry(&mut self, image: &mut Image, tid: u32) -> Option<Look> {
        let count = image.space.mappings().len();
        if image.telemetry.lacks_source() && image.telemetry.searched_mappings != count {
            // The library that has the variable may never be on a stack.
            let (space, mut is_whole) = (image.space.clone(), true);
            for mapping in space.mappings().filter(|mapping| mapping.backing.is_some()) {
                match self.code(image, mapping, tid) {
                    Some(code) => meet_source(image, mapping, &code),
                    None => is_whole = false,
                }
            }
            image.telemetry.searched_mappings = if is_whole { count } else { 0 };
        }
        self.publish_whereabouts(image);
        let key = image.executable_key;
        let is_unlikely = || self.processes.familiar.publishes_nothing(key);
        image.is_in_kernel().then(|| image.telemetry.look(image.began, self.now, is_unlikely))?
    }

    pub(super) fn learn_telemetry(&mut self, image: &mut Image, sight: Sight) {
        if image.telemetry.learn(sight) {
            image.owner = None;
        }
        self.publish_whereabouts(image);
    }

    fn publish_whereabouts(&mut self, image: &Image) {
        if image.telemetry.whereabouts.way != 0 && image.is_in_kernel() {
            self.tables.set_whereabouts(image.token, image.telemetry.whereabouts);
        }
    }
}
