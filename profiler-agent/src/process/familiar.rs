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

/// By the kernel's key: the files of the last process, and when it ended.
#[derive(Default)]
pub struct Familiar(HashMap<u64, (AddressSpace, u64)>);

impl Familiar {
    pub fn note_ended(&mut self, image: &Image, now: u64, tables: &mut KernelTables) {
        let key = image.executable_key;
        if key == 0 || self.0.len() >= MAX_EXECUTABLES && !self.0.contains_key(&key) {
            return;
        }
        let mut files = image.space.mappings().filter_map(|mapping| mapping.backing.as_ref());
        let is_plain = image.degraded_at.is_none()
            && image.generated.is_none()
            && image.runtime.is_untried()
            && image.telemetry.is_silent()
            && !files.any(|file| file.is_newer_than(now as i64 - INSTALLED as i64));
        tables.set_familiar(key, is_plain);
        if is_plain {
            self.0.insert(key, (image.space.clone(), now));
        }
    }

    pub fn sweep(&mut self, now: u64, tables: &mut KernelTables) {
        let expired = self.0.extract_if(|_, (_, ended)| *ended + KEEP < now);
        expired.for_each(|(key, _)| tables.set_familiar(key, false));
    }
}
