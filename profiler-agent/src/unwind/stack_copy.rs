//! A stack that the kernel copied. Its bytes never leave the agent.

use profiler_common::arch::Registers;
use profiler_common::record::{Miss, Page};
use profiler_common::step::Thread;

pub struct StackCopy<'a> {
    pub miss: &'a Miss,
    /// By address.
    pub pages: &'a [&'a Page],
}

impl StackCopy<'_> {
    /// The bytes from an address to the end of its page.
    fn from(&self, address: u64) -> Option<&[u8]> {
        let after = self.pages.partition_point(|page| page.address <= address);
        let page = self.pages[after.checked_sub(1)?];
        bytemuck::bytes_of(&page.words).get(usize::try_from(address - page.address).ok()?..)
    }

    /// It comes with the copies of a process that the kernel does not know, unless it is large.
    pub fn environment(&self) -> Option<Vec<u8>> {
        let ([mut at, end], mut bytes) = (self.miss.environment, Vec::new());
        while at < end {
            let rest = self.from(at).filter(|rest| !rest.is_empty())?;
            bytes.extend(&rest[..rest.len().min((end - at) as usize)]);
            at += rest.len() as u64;
        }
        (!bytes.is_empty()).then_some(bytes)
    }
}

impl Thread for StackCopy<'_> {
    fn read(&self, address: u64) -> Option<u64> {
        Some(u64::from_ne_bytes(*self.from(address)?.first_chunk()?))
    }

    fn registers(&self) -> &Registers {
        &self.miss.registers
    }

    fn thread_pointer(&self) -> u64 {
        self.miss.thread_pointer
    }

    fn signature_bits(&self) -> u64 {
        crate::arch::signature_bits()
    }
}
