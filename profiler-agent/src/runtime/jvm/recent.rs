//! The methods and classes that were read last. Each takes several reads, and is in many frames.
//!
//! An address may be used again, so an entry only counts with proof that it is not.

use super::compiled::Compilation;
use foldhash::HashMap;

#[derive(Default)]
pub struct Proof {
    pub fingerprint: Option<u64>,
    /// Code that holds it, and so is unloaded before it.
    pub holder: Option<Compilation>,
}

pub trait Kept: PartialEq {
    /// When all entries take more, they are dropped.
    const MAX_BYTES: usize;

    /// Roughly what it takes on the heap.
    fn bytes(&self) -> usize;
}

pub struct Recent<T> {
    /// By address.
    entries: HashMap<u64, Box<(Proof, T)>>,
    bytes: usize,
}

impl<T: Kept> Recent<T> {
    pub fn new() -> Self {
        Self { entries: HashMap::default(), bytes: 0 }
    }

    /// Calls `read` unless `holds` accepts the old proof. Then it adds to that with `prove`.
    pub fn get(
        &mut self,
        address: u64,
        holds: impl FnOnce(&Proof) -> bool,
        read: impl FnOnce() -> Option<T>,
        prove: impl FnOnce(&mut Proof),
    ) -> Option<&T> {
        if self.bytes > T::MAX_BYTES {
            *self = Self::new();
        }
        let old = self.entries.get(&address).map(|entry| &**entry);
        if !old.is_some_and(|(proof, _)| holds(proof)) {
            let new = read()?;
            // A proof of the other kind stays good if nothing has changed.
            if old.is_none_or(|(_, old)| *old != new) {
                self.bytes += 32 + size_of::<(Proof, T)>() + new.bytes();
                self.entries.insert(address, Box::new((Proof::default(), new)));
            }
        }
        let (proof, kept) = &mut **self.entries.get_mut(&address)?;
        prove(proof);
        Some(kept)
    }
}
