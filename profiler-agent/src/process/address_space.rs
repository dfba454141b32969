//! The executable mappings of one process.

use crate::binary::Backing;
use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    /// `None` for anonymous memory.
    pub backing: Option<Arc<Backing>>,
    /// An earlier sample saw something else at these addresses.
    pub since: u64,
    /// With an older serial, the kernel walked these addresses with another file's rules.
    pub first_serial: u32,
}

impl Mapping {
    pub fn offset_of(&self, address: u64) -> u64 {
        self.offset.wrapping_add(address - self.addresses.start)
    }

    fn part(&self, addresses: Range<u64>) -> Self {
        Self { offset: self.offset_of(addresses.start), addresses, ..self.clone() }
    }
}

/// By start address, and disjoint. Forks share the map until one of them changes it.
#[derive(Clone, Default)]
pub struct AddressSpace(Rc<BTreeMap<u64, Mapping>>);

impl AddressSpace {
    pub fn find(&self, address: u64) -> Option<&Mapping> {
        let (_, mapping) = self.0.range(..=address).next_back()?;
        mapping.addresses.contains(&address).then_some(mapping)
    }

    pub fn mappings(&self) -> impl ExactSizeIterator<Item = &Mapping> {
        self.0.values()
    }

    /// Roughly its share of what the map takes.
    pub fn bytes(&self) -> usize {
        (640 + 256 * self.0.len()) / Rc::strong_count(&self.0)
    }

    /// From the highest down.
    fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Mapping> {
        let below_end = self.0.range(..range.end).rev().map(|(_, mapping)| mapping);
        below_end.take_while(move |mapping| mapping.addresses.end > range.start)
    }

    /// The run of anonymous code that a range is part of. V8 leaves a few pages between each two
    /// pieces, of which a large program has more than the kernel has room for.
    pub fn anonymous_around(&self, mut run: Range<u64>) -> Range<u64> {
        const MAX_GAP: u64 = 32 << 10;
        for (_, below) in self.0.range(..run.start).rev() {
            if below.backing.is_some() || run.start.saturating_sub(below.addresses.end) > MAX_GAP {
                break;
            }
            run.start = below.addresses.start;
        }
        for (_, above) in self.0.range(run.end..) {
            if above.backing.is_some() || above.addresses.start - run.end > MAX_GAP {
                break;
            }
            run.end = above.addresses.end;
        }
        run
    }

    /// If the new mapping takes the place of other code, `replace` sees the space before that, and
    /// gives the mapping its first serial.
    pub fn insert(&mut self, mut new: Mapping, replace: impl FnOnce(&Self) -> u32) {
        let anonymous = new.backing.is_none();
        let old: Vec<_> = self.overlapping(new.addresses.clone()).cloned().collect();
        if old.iter().any(|old| !anonymous || old.backing.is_some()) {
            new.first_serial = replace(self);
        } else if anonymous {
            // JITs map and protect their code piece by piece. It is all stepped the same way.
            let touching =
                new.addresses.start.saturating_sub(1)..new.addresses.end.saturating_add(1);
            let pieces = self.overlapping(touching).filter(|piece| piece.backing.is_none());
            let pieces: Vec<_> = pieces.cloned().collect();
            for piece in &pieces {
                new.addresses.start = new.addresses.start.min(piece.addresses.start);
                new.addresses.end = new.addresses.end.max(piece.addresses.end);
                new.since = new.since.min(piece.since);
                new.first_serial = new.first_serial.max(piece.first_serial);
            }
            return self.put(new, &pieces);
        }
        self.put(new, &old);
    }

    fn put(&mut self, new: Mapping, overlapped: &[Mapping]) {
        let map = Rc::make_mut(&mut self.0);
        for old in overlapped {
            map.remove(&old.addresses.start);
            for rest in
                [old.addresses.start..new.addresses.start, new.addresses.end..old.addresses.end]
            {
                if !rest.is_empty() {
                    map.insert(rest.start, old.part(rest));
                }
            }
        }
        map.insert(new.addresses.start, new);
    }

    /// Adds the parts of an older mapping that no newer one has replaced.
    pub fn fill(&mut self, older: &Mapping) {
        let mut gaps = Vec::new();
        let mut end = older.addresses.end;
        for newer in self.overlapping(older.addresses.clone()) {
            gaps.push(newer.addresses.end..end);
            end = newer.addresses.start;
        }
        gaps.push(older.addresses.start..end);
        for gap in gaps.into_iter().filter(|gap| !gap.is_empty()) {
            self.put(older.part(gap), &[]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::binary::{FileId, MappedFile};

    #[test]
    fn agrees_with_a_table_of_every_address() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..300 {
            let mut space = AddressSpace::default();
            // The inode (0 if anonymous) and the file offset.
            let mut expected = [None; 64];
            for step in 1..20 {
                let start = random.u64(..60);
                let addresses = start..(start + random.u64(1..12)).min(64);
                let inode = if random.bool() { step } else { 0 };
                let file = Arc::new(MappedFile::new(FileId { device: 1, inode, path: [].into() }));
                let backing = (inode != 0).then(|| Arc::new(Backing::new(file, 0..0, 0)));
                let mapping =
                    Mapping { addresses, offset: 100, backing, since: 0, first_serial: 0 };
                let fills = random.u8(..4) == 0;
                let mut replaces = false;
                for address in mapping.addresses.clone() {
                    let place = &mut expected[address as usize];
                    if !fills || place.is_none() {
                        replaces |= place.is_some_and(|(old, _)| old != 0 || inode != 0);
                        *place =
                            Some((inode, if inode == 0 { 0 } else { mapping.offset_of(address) }));
                    }
                }
                let mut replaced = false;
                if fills {
                    space.fill(&mapping);
                } else {
                    space.insert(mapping, |_| std::mem::replace(&mut replaced, true).into());
                }
                assert_eq!(replaced, replaces);
                for (address, expected) in (0..).zip(expected) {
                    let found = space.find(address).map(|mapping| match &mapping.backing {
                        Some(backing) => (backing.file.id.inode, mapping.offset_of(address)),
                        None => (0, 0),
                    });
                    assert_eq!(found, expected);
                }
            }
        }
    }
}
