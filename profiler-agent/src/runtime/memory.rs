//! Reads the memory of a running process, which it neither stops nor changes. A read can hang.

use crate::limits::Setback;
use bytemuck::Pod;
use foldhash::HashMap;
use std::cell::RefCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// Small reads are served from aligned blocks, so that the fields of an object cost one system call.
/// A page takes little longer to read than a word.
const BLOCK: u64 = 4096;
const MAX_BLOCKS: usize = 16;
const MAX_READ: usize = 16 << 20;

pub struct Memory {
    /// It stands for one address space, and reads nothing after an exec.
    file: File,
    blocks: RefCell<Blocks>,
}

#[derive(Default)]
struct Blocks {
    /// By address.
    indexes: HashMap<u64, usize>,
    contents: Vec<[u8; BLOCK as usize]>,
}

impl Blocks {
    fn get(&mut self, start: u64, file: &File) -> Option<&[u8]> {
        if let Some(index) = self.indexes.get(&start) {
            return Some(&self.contents[*index]);
        }
        if self.contents.len() == MAX_BLOCKS {
            self.contents.clear();
            self.indexes.clear();
        }
        let index = self.contents.len();
        // To grow would copy them.
        self.contents.reserve_exact(MAX_BLOCKS - index);
        let block = self.contents.push_mut([0; _]);
        file.read_exact_at(block, start).ok()?;
        self.indexes.insert(start, index);
        Some(block)
    }
}

impl Memory {
    pub fn open(task: u32) -> io::Result<Self> {
        let file = Setback::check(File::open(format!("/proc/{task}/mem")))?;
        Ok(Self { file, blocks: RefCell::default() })
    }

    /// Has later reads see the memory as it is then. This happens after each batch of work.
    pub fn forget(&self) {
        self.blocks.take();
    }

    /// The same for a few bytes.
    pub fn forget_at(&self, address: u64, length: u64) {
        for address in [address, address.wrapping_add(length.min(BLOCK))] {
            self.blocks.borrow_mut().indexes.remove(&(address & !(BLOCK - 1)));
        }
    }

    pub fn read<T: Pod>(&self, address: u64) -> Option<T> {
        let mut value = T::zeroed();
        self.read_into(address, bytemuck::bytes_of_mut(&mut value)).map(|()| value)
    }

    /// The caller has to refuse a length that is absurd for what it reads.
    pub fn bytes(&self, address: u64, length: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; Some(length).filter(|length| *length <= MAX_READ)?];
        self.read_into(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes before a NUL, if it comes within so many.
    pub fn c_string(&self, address: u64, limit: usize) -> Option<Vec<u8>> {
        let mut text = Vec::new();
        for offset in 0..limit as u64 {
            match self.read(address.checked_add(offset)?)? {
                0 => return Some(text),
                byte => text.push(byte),
            }
        }
        None
    }

    /// Sees the memory as it is now, to check that what was read before still stands.
    pub fn reread(&self, address: u64, bytes: &mut [u8]) -> Option<()> {
        self.file.read_exact_at(bytes, address).ok()
    }

    pub fn read_into(&self, mut address: u64, mut rest: &mut [u8]) -> Option<()> {
        address.checked_add(rest.len() as u64)?;
        if rest.len() as u64 > BLOCK {
            return self.reread(address, rest);
        }
        let mut blocks = self.blocks.borrow_mut();
        while !rest.is_empty() {
            let start = address & !(BLOCK - 1);
            let source = &blocks.get(start, &self.file)?[(address - start) as usize..];
            let part = rest.split_off_mut(..source.len().min(rest.len()))?;
            part.copy_from_slice(&source[..part.len()]);
            address += part.len() as u64;
        }
        Some(())
    }
}
