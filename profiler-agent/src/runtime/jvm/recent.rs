//! The methods that were read last. One takes a dozen reads, and is in many frames.
//!
//! The address of a method may be used again, so an entry only counts with proof that it is not.

use super::compiled::Compilation;
use super::methods::Method;

const SLOTS: usize = 2048;
const MAX_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct Proof {
    pub fingerprint: Option<u64>,
    /// Code that holds the method, and so is unloaded before it.
    pub holder: Option<Compilation>,
}

struct Entry {
    address: u64,
    proof: Proof,
    method: Method,
}

#[derive(Default)]
pub struct RecentMethods {
    slots: Vec<Option<Box<Entry>>>,
    bytes: usize,
}

impl Entry {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.method.bytes()
    }
}

impl RecentMethods {
    /// Calls `read` unless `holds` accepts the old proof. Then it adds to that with `prove`.
    pub fn get(
        &mut self,
        address: u64,
        holds: impl FnOnce(&Proof) -> bool,
        read: impl FnOnce() -> Option<Method>,
        prove: impl FnOnce(&mut Proof),
    ) -> Option<&Method> {
        if self.slots.is_empty() || self.bytes > MAX_BYTES {
            *self = Self { slots: (0..SLOTS).map(|_| None).collect(), bytes: 0 };
        }
        let slot =
            &mut self.slots[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % SLOTS];
        let old = slot.as_ref().filter(|entry| entry.address == address);
        if !old.is_some_and(|entry| holds(&entry.proof)) {
            let method = read()?;
            // A proof of the other kind stays good if nothing has changed.
            if old.is_none_or(|entry| entry.method != method) {
                let new = Box::new(Entry { address, proof: Proof::default(), method });
                self.bytes += new.bytes();
                self.bytes -= slot.replace(new).map_or(0, |old| old.bytes());
            }
        }
        let entry = slot.as_mut()?;
        prove(&mut entry.proof);
        Some(&entry.method)
    }
}
