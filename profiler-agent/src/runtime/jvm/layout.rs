//! Finds what the walker needs in a JVM.

use super::tables::{Tables, unexpected};
use crate::runtime::Refusal;
use profiler_common::runtime::jvm::{
    Heap, Layout, MethodEntry, Offsets, Span, call_stub_frame, entry_stages,
};

const MAX_CODELETS: usize = 1024;
const MAX_COUNTERS: u32 = 1024;
const MAX_EARLY_BLOBS: usize = 256;
const MAX_DESCRIPTION: usize = 256;
/// A method entry has built its frame within so many bytes.
const ENTRY_BYTES: u64 = 1024;
/// To each side of its return address.
const CALL_STUB_BYTES: usize = 512;

const FRAMED_KINDS: [&str; 4] =
    ["zerolocals", "zerolocals_synchronized", "native", "native_synchronized"];

pub fn find(tables: &Tables, version: u16) -> Result<Layout, Refusal> {
    // It is the last of these to be made.
    let Interpreter { code, entries, framed_entries } = Interpreter::find(tables)?;
    let (heaps, segment_shift) = heaps(tables)?;
    let span = |start, end| Ok(Span { start: tables.variable(start)?, end: tables.variable(end)? });
    let shared =
        span("MetaspaceObj::_shared_metaspace_base", "MetaspaceObj::_shared_metaspace_top");
    let cache = span("CodeCache::_low_bound", "CodeCache::_high_bound")?;
    Ok(Layout {
        code: cache,
        heaps,
        interpreter: code,
        entries,
        framed_entries,
        call_stub: call_stub(tables, cache)?,
        thawing: thawing(tables, &heaps, code.start, segment_shift)?,
        shared: shared.unwrap_or_default(),
        unloadings: unloadings(tables)?,
        offsets: offsets(tables, version, segment_shift)?,
    })
}

fn offsets(tables: &Tables, version: u16, segment_shift: u16) -> Result<Offsets, Refusal> {
    let offset = |name| tables.offset(name);
    let is_relative = offset("nmethod::_deopt_handler_offset").is_ok();
    let (first, second, size) = match is_relative {
        true => ("nmethod::_deopt_handler_offset", "nmethod::_deopt_mh_handler_offset", 4),
        false => {
            ("CompiledMethod::_deopt_handler_begin", "CompiledMethod::_deopt_mh_handler_begin", 8)
        }
    };
    let deopt_handler = offset(first)?;
    if offset(second)?.wrapping_sub(deopt_handler) != size {
        return Err(unexpected(second));
    }
    Ok(Offsets {
        segment_shift,
        block_used: offset("HeapBlock::Header::_used")?,
        block_size: offset("HeapBlock")?,
        blob_name: offset("CodeBlob::_name")?,
        blob_header_size: offset("CodeBlob::_header_size")?,
        blob_frame_size: offset("CodeBlob::_frame_size")?,
        plain_blob_size: offset("BufferBlob")?,
        nmethod_size: offset("nmethod")?,
        compile_id: offset("nmethod::_compile_id")?,
        deopt_handler,
        handlers_are_relative: is_relative.into(),
        original_pc: offset("nmethod::_orig_pc_offset")?,
        call_stubs: offset("nmethod::_stub_offset")?,
        const_method: offset("Method::_constMethod")?,
        const_method_size: offset("ConstMethod")?,
        constants: offset("ConstMethod::_constants")?,
        code_size: offset("ConstMethod::_code_size")?,
        name_index: offset("ConstMethod::_name_index")?,
        pool_size: offset("ConstantPool")?,
        pool_holder: offset("ConstantPool::_pool_holder")?,
        class_name: offset("Klass::_name")?,
        symbol_hash: offset("Symbol::_hash_and_refcount")?,
        version,
        _padding: 0,
    })
}

/// The count of unloaded classes. With `-XX:-UsePerfData`, that of all collections has to do.
fn unloadings(tables: &Tables) -> Result<u64, Refusal> {
    counter(tables, b"java.cls.unloadedClasses").or_else(|_| {
        let heap: u64 = tables.variable("Universe::_collectedHeap")?;
        Ok(heap.wrapping_add(tables.number("CollectedHeap::_total_collections")?))
    })
}

/// The address of one of the values that `jstat` shows.
fn counter(tables: &Tables, name: &[u8]) -> Result<u64, Refusal> {
    let from = |base: u64, field| Ok(base.wrapping_add(tables.field::<u32>(base, field)?.into()));
    let start = tables.variable("PerfMemory::_prologue")?;
    let mut entry = from(start, "PerfDataPrologue::entry_offset")?;
    for _ in 0..MAX_COUNTERS.min(tables.field(start, "PerfDataPrologue::num_entries")?) {
        let text = from(entry, "PerfDataEntry::name_offset")?;
        if tables.memory.c_string(text, MAX_DESCRIPTION).is_some_and(|text| text == name) {
            return from(entry, "PerfDataEntry::data_offset");
        }
        entry = from(entry, "PerfDataEntry::entry_length")?;
    }
    Err(unexpected("its counters"))
}

/// With the logarithm of the size of their segments.
fn heaps(tables: &Tables) -> Result<([Heap; 3], u16), Refusal> {
    let list = tables.variable("CodeCache::_heaps")?;
    let count: u32 = tables.field(list, "GrowableArrayBase::_len")?;
    if !(1..=3).contains(&count) {
        return Err(unexpected("the number of its code heaps"));
    }
    let items: u64 = tables.field(list, "GrowableArray<int>::_data")?;
    let (mut heaps, mut shift) = ([Heap { start: 0, map: 0 }; 3], 0);
    for (index, found) in (0..).zip(&mut heaps) {
        let item = items.wrapping_add(8 * u64::from(index.min(count - 1)));
        let heap: u64 = tables.memory.read(item).ok_or(Refusal::NotYet)?;
        let low =
            |space| tables.field(heap.wrapping_add(tables.number(space)?), "VirtualSpace::_low");
        *found = Heap { start: low("CodeHeap::_memory")?, map: low("CodeHeap::_segmap")? };
        shift = tables.field(heap, "CodeHeap::_log2_segment_size")?;
    }
    heaps.sort_by_key(|heap| heap.start);
    Ok((heaps, shift))
}

fn call_stub(tables: &Tables, cache: Span) -> Result<Span, Refusal> {
    let middle: u64 = tables.variable("StubRoutines::_call_stub_return_address")?;
    // It can be the first in the cache, before which nothing need be mapped.
    let lead = middle.saturating_sub(cache.start).min(CALL_STUB_BYTES as u64);
    let code = tables.memory.bytes(middle - lead, lead as usize + CALL_STUB_BYTES);
    let code = code.ok_or(Refusal::NotYet)?;
    let (before, after) = code.split_at(lead as usize);
    let [before, after] =
        call_stub_frame(before, after).ok_or_else(|| unexpected("its call stub"))?;
    Ok(Span { start: middle.wrapping_sub(before as u64), end: middle.wrapping_add(after as u64) })
}

/// Their blob is among the few before the interpreter's. Java 17 has none.
fn thawing(tables: &Tables, heaps: &[Heap], interpreter: u64, shift: u16) -> Result<Span, Refusal> {
    let heap = heaps.iter().rfind(|heap| heap.start <= interpreter).ok_or(Refusal::NotYet)?;
    let mut start = heap.start;
    for _ in 0..MAX_EARLY_BLOBS {
        let segments: u32 = tables.field(start, "HeapBlock::Header::_length")?;
        let end = start.saturating_add(u64::from(segments) << (shift & 31));
        if end > interpreter {
            break;
        }
        let name =
            tables.field(start.wrapping_add(tables.number("HeapBlock")?), "CodeBlob::_name")?;
        let name = tables.memory.c_string(name, MAX_DESCRIPTION).unwrap_or_default();
        if name.starts_with(b"StubRoutines (continuation") {
            return Ok(Span { start, end });
        }
        start = end;
    }
    Ok(Span::default())
}

struct Interpreter {
    code: Span,
    entries: Span,
    framed_entries: [MethodEntry; 4],
}

impl Interpreter {
    fn find(tables: &Tables) -> Result<Self, Refusal> {
        let queue = tables.variable("AbstractInterpreter::_code")?;
        let start: u64 = tables.field(queue, "StubQueue::_stub_buffer")?;
        let length: u32 = tables.field(queue, "StubQueue::_queue_end")?;
        let code = Span { start, end: start.wrapping_add(length.into()) };
        let codelets = codelets(tables, code)?;
        if codelets.last().is_none_or(|(name, _)| name != "deoptimization entry points") {
            return Err(Refusal::NotYet);
        }

        let mut entries = codelets.iter().filter(|(name, _)| name.contains("method entry point"));
        let (first, last) = (entries.next(), entries.next_back());
        let entries =
            first.zip(last).map(|((_, first), (_, last))| Span { end: last.end, ..*first });
        let entries = entries.ok_or_else(|| unexpected("its interpreter"))?;
        let framed = |kind: &str| {
            let (_, span) =
                codelets.iter().find(|(name, _)| name.ends_with(&format!("= {kind})")))?;
            let length = span.end.checked_sub(span.start)?.min(ENTRY_BYTES);
            let [early, late] = entry_stages(&tables.memory.bytes(span.start, length as usize)?)?;
            let place =
                |offset| u16::try_from(span.start.checked_sub(entries.start)? + offset).ok();
            Some(MethodEntry {
                start: place(0)?,
                stages: [place(early as u64)?, place(late as u64)?],
                end: place(span.end - span.start)?,
            })
        };
        match FRAMED_KINDS.map(framed) {
            [Some(a), Some(b), Some(c), Some(d)] => {
                Ok(Self { code, entries, framed_entries: [a, b, c, d] })
            }
            _ => Err(unexpected("its method entries")),
        }
    }
}

/// The parts of the interpreter that do not run a bytecode, with their descriptions.
fn codelets(tables: &Tables, code: Span) -> Result<Vec<(String, Span)>, Refusal> {
    let (mut codelets, mut start) = (Vec::new(), code.start);
    for _ in 0..MAX_CODELETS {
        if !code.contains(start) {
            break;
        }
        let size: u32 = tables.field(start, "InterpreterCodelet::_size")?;
        let span = Span { start, end: start.saturating_add(size.into()) };
        if tables.field::<i32>(start, "InterpreterCodelet::_bytecode")? < 0 {
            let description = tables.field(start, "InterpreterCodelet::_description")?;
            let description =
                tables.memory.c_string(description, MAX_DESCRIPTION).ok_or(Refusal::NotYet)?;
            codelets.push((String::from_utf8_lossy(&description).into(), span));
        }
        start = span.end;
    }
    Ok(codelets)
}
