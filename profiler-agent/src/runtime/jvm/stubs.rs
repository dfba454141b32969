//! The names of stubs: code that HotSpot generates for itself.

use crate::binary::elf::Elf;
use crate::runtime::Memory;
use object::{Object, ObjectSymbol, SymbolKind};

const MAX_NAME: usize = 256;
const MAX_STUBS: usize = 1024;

/// The ELF address of `StubCodeDesc::_list`. It is not exported, so a stripped library has none.
pub fn find_list(elf: &Elf) -> Option<u64> {
    let mut pointers = elf.file.symbols().filter(|s| s.size() == 8 && s.kind() == SymbolKind::Data);
    Some(pointers.find(|s| s.name_bytes() == Ok(b"_ZN12StubCodeDesc5_listE"))?.address())
}

/// Intrinsics share a few blobs, and only the list tells them apart.
pub fn name(memory: &Memory, list: Option<u64>, blob_name: u64, address: u64) -> Option<String> {
    let blob = text(memory, blob_name)?;
    let list = list.filter(|_| blob.starts_with("StubRoutines"));
    list.and_then(|list| listed(memory, list, address)).or(Some(blob))
}

fn listed(memory: &Memory, list: u64, address: u64) -> Option<String> {
    let mut stub = memory.read(list)?;
    for _ in 0..MAX_STUBS {
        let [next, _group, name, start, end]: [u64; 5] = memory.read(stub)?;
        if (start..end).contains(&address) {
            return text(memory, name);
        }
        stub = next;
    }
    None
}

fn text(memory: &Memory, address: u64) -> Option<String> {
    let text = String::from_utf8(memory.c_string(address, MAX_NAME)?).ok()?;
    (!text.contains(|letter: char| !letter.is_ascii() || letter.is_control())).then_some(text)
}
