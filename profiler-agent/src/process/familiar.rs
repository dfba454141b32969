//! The executables whose next process need not wake the agent.
//!
//! A new process may be gone soon, and its files with it. But a build starts the same few programs all
//! the time. Their files stay open here, and their first stack copy holds all else that is needed.

use super::{AddressSpace, Image};
use crate::clock::SECOND;
use crate::unwind::KernelTables;
use foldhash::HashMap;

/// How long an executable stays familiar after one of its processes has ended.
const KEEP: u64 = 10 * SECOND;
/// A younger file may well be deleted or written to before the agent's next turn.
const INSTALLED: u64 = 60 * SECOND;
const MAX_EXECUTABLES: usize = 64;

/// By the kernel's key.
#[derive(Default)]
pub struct Familiar(HashMap<u64, Program>);

struct Program {
    /// Those of its last process.
    _files: AddressSpace,
    ended: u64,
    publishes_nothing: bool,
}

impl Familiar {
    pub fn note_ended(&mut self, image: &Image, now: u64, tables: &mut KernelTables) {
        let key = image.executable_key;
        let before = self.0.remove(&key);
        let mut files = image.space.mappings().filter_map(|mapping| mapping.backing.as_ref());
        let is_familiar = key != 0
            && self.0.len() < MAX_EXECUTABLES
            && image.degraded_at.is_none()
            && image.generated.is_none()
            && image.runtime.is_untried()
            && image.telemetry.is_silent()
            && !files.any(|file| file.is_newer_than(now as i64 - INSTALLED as i64));
        tables.set_familiar(key, is_familiar);
        if is_familiar {
            let publishes_nothing =
                image.telemetry.was_seen || before.is_some_and(|old| old.publishes_nothing);
            self.0.insert(
                key,
                Program { _files: image.space.clone(), ended: now, publishes_nothing },
            );
        }
    }

    /// Whether an earlier process was looked at, and had no context.
    pub fn publishes_nothing(&self, key: u64) -> bool {
        self.0.get(&key).is_some_and(|program| program.publishes_nothing)
    }

    pub fn sweep(&mut self, now: u64, tables: &mut KernelTables) {
        let expired = self.0.extract_if(|_, program| program.ended + KEEP < now);
        expired.for_each(|(key, _)| tables.set_familiar(key, false));
    }
}
