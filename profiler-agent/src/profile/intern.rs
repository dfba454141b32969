//! Keeps each distinct slice once, all in one allocation.

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use std::hash::{BuildHasher, Hash};

/// Slices are numbered in the order of their first insertion. The empty one is number 0.
pub struct SliceSet<T> {
    items: Vec<T>,
    /// Slice `n` lies between `bounds[n]` and `bounds[n + 1]`.
    bounds: Vec<u32>,
    table: HashTable<u32>,
    hasher: RandomState,
}

impl<T> Default for SliceSet<T> {
    fn default() -> Self {
        Self {
            items: Vec::new(),
            bounds: vec![0, 0],
            table: HashTable::new(),
            hasher: <_>::default(),
        }
    }
}

fn slice<'a, T>(items: &'a [T], bounds: &[u32], id: u32) -> &'a [T] {
    &items[bounds[id as usize] as usize..bounds[id as usize + 1] as usize]
}

impl<T: Copy + Eq + Hash> SliceSet<T> {
    pub fn intern(&mut self, new: &[T]) -> u32 {
        if new.is_empty() {
            return 0;
        }
        let Self { items, bounds, table, hasher } = self;
        let entry = table.entry(
            hasher.hash_one(new),
            |id| slice(items, bounds, *id) == new,
            |id| hasher.hash_one(slice(items, bounds, *id)),
        );
        *entry
            .or_insert_with(|| {
                items.extend_from_slice(new);
                bounds.push(items.len() as u32);
                bounds.len() as u32 - 2
            })
            .get()
    }

    /// Keeps the first so many, of which there is at least one.
    pub fn truncate(&mut self, count: usize) {
        if count < self.count() {
            self.bounds.truncate(count + 1);
            self.items.truncate(self.bounds[count] as usize);
            self.table.retain(|id| (*id as usize) < count);
        }
    }

    pub fn get(&self, id: u32) -> &[T] {
        slice(&self.items, &self.bounds, id)
    }

    pub fn count(&self) -> usize {
        self.bounds.len() - 1
    }

    pub fn iter(&self) -> impl Iterator<Item = &[T]> {
        (0..self.count() as u32).map(|id| self.get(id))
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..]) + 12 * self.bounds.len()
    }
}
