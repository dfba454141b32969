//! Names a function by its `SharedFunctionInfo`, and finds its file and line.

use super::heap::{Heap, Object, Text};
use super::lines::{BLOCK, Lines};
use crate::runtime::SourceLine;
use profiler_common::runtime::v8::Function;

/// The bytecode, or the baseline code that refers to it.
const SHARED_DATA: u16 = 8;
/// From the script, in a `SharedFunctionInfo`. The code at the top of a script has the number 0.
const TO_NUMBER: u16 = 20;
/// In Node 20, a debugger puts such an object between a function and its script.
const DEBUG_INFO_SCRIPT: u16 = 24;

/// The slots of a `ScopeInfo`, and the bits in the first.
mod scope {
    pub const LOCALS: u64 = 2;
    /// All later slots are optional. Since Node 24, the start and the end come before them.
    pub const OLD_FIRST_VARIABLE: u64 = 3;
    /// From so many on, the names of the locals are in a table of their own.
    pub const MANY_LOCALS: u64 = 75;
    pub const HAS_CLASS_VARIABLE: u32 = 1 << 10;
    pub const HAS_NAME: u32 = 3 << 12;
    pub const HAS_INFERRED_NAME: u32 = 1 << 14;
}

#[derive(Clone, Copy)]
pub struct Shared(Object);

impl Shared {
    pub fn at(heap: &Heap, pointer: u64) -> Option<Self> {
        heap.expect(pointer, heap.metadata.types.shared).map(Self)
    }

    /// `None` if it has been freed, or has moved and left no trace.
    pub fn find(heap: &Heap, function: Function) -> Option<Self> {
        Self::at(heap, function.shared).filter(|shared| shared.is(heap, function))
    }

    pub fn is(self, heap: &Heap, function: Function) -> bool {
        let memory = heap.memory;
        let found =
            Function::read(self.0.pointer, heap.layout, |at| memory.read(at), |at| memory.read(at));
        found.is_some_and(|found| !found.is_builtin() && found.identity == function.identity)
    }

    pub fn bytecode(self, heap: &Heap) -> Option<Object> {
        let data = heap.object(heap.field(self.0, SHARED_DATA)?)?;
        let is_baseline = data.kind == heap.metadata.types.code;
        heap.bytecode(if is_baseline {
            heap.field(data, heap.metadata.offsets.code_data)?
        } else {
            data.pointer
        })
    }

    /// With no offset in the source, the line is the function's first.
    pub fn describe(
        self,
        heap: &Heap,
        offset: Option<u32>,
        lines: &mut Lines,
    ) -> Option<SourceLine<String>> {
        let offsets = &heap.metadata.offsets;
        let (name, start) = self.name_and_start(heap)?;
        let script = self.script(heap)?;
        let source =
            heap.field(script, offsets.script_source).and_then(|source| heap.texts(source));
        let source = source.and_then(|texts| <[Text; 1]>::try_from(texts).ok()).map(|[text]| text);
        if source.is_some_and(|source| lacks_name(heap, source, &name)) {
            return None;
        }
        let mut line = || {
            let key = (script.pointer, heap.integer(script, offsets.script_id)?);
            let ends = lines.count(heap.memory, key, source?, offset.or(start)?)?;
            (ends + 1).checked_add_signed(heap.integer(script, offsets.script_line_offset)?)
        };
        let mut file = heap.name(heap.field(script, offsets.script_name)?)?;
        if file.is_empty() {
            file = heap.name(heap.field(script, offsets.script_url)?)?;
        }
        Some(SourceLine {
            function: if name.is_empty() { "<anonymous>".into() } else { name },
            file: path_of(file),
            line: line().unwrap_or(0),
        })
    }

    fn script(self, heap: &Heap) -> Option<Object> {
        let types = &heap.metadata.types;
        let holder = heap.object(heap.field(self.0, heap.metadata.offsets.shared_script)?)?;
        let is_debugged = holder.kind == types.debug_info;
        heap.expect(
            if is_debugged { heap.field(holder, DEBUG_INFO_SCRIPT)? } else { holder.pointer },
            types.script,
        )
    }

    /// Its own name or else the one that V8 has inferred, and its offset in the source.
    fn name_and_start(self, heap: &Heap) -> Option<(String, Option<u32>)> {
        let offsets = &heap.metadata.offsets;
        if heap.field::<i32>(self.0, offsets.shared_script.wrapping_add(TO_NUMBER))? == 0 {
            return Some((String::new(), Some(0)));
        }
        // It has been compiled, so its name has moved into its scope.
        let info =
            heap.expect(heap.field(self.0, offsets.shared_name)?, heap.metadata.types.scope)?;
        let place = |slot: u64| 8 + 8 * slot;
        let first_variable = u64::from(heap.metadata.first_scope_variable);
        let is_old = first_variable == scope::OLD_FIRST_VARIABLE;
        let flags =
            if is_old { heap.integer(info, place(0))? as u32 } else { heap.field(info, place(0))? };
        let has = |bits| u64::from(flags & bits != 0);
        let locals = u64::from(u32::try_from(heap.integer(info, place(scope::LOCALS))?).ok()?);
        let names_of_locals = if locals < scope::MANY_LOCALS { locals } else { 1 };

        let own = first_variable + names_of_locals + locals + has(scope::HAS_CLASS_VARIABLE);
        let inferred = own + 2 * has(scope::HAS_NAME);
        let start = if is_old {
            inferred + has(scope::HAS_INFERRED_NAME)
        } else {
            scope::OLD_FIRST_VARIABLE
        };
        let mut name = String::new();
        for (slot, bits) in [(own, scope::HAS_NAME), (inferred, scope::HAS_INFERRED_NAME)] {
            if name.is_empty() && flags & bits != 0 {
                name = heap.name(heap.field(info, place(slot))?)?;
            }
        }
        Some((name, heap.integer(info, place(start)).and_then(|start| start.try_into().ok())))
    }
}

/// A function that has just died can look whole while a new string lies where its name was. Those
/// that die are mostly from `eval`, whose sources are short enough to search for the name.
fn lacks_name(heap: &Heap, source: Text, name: &str) -> bool {
    let word = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    if source.length > BLOCK || !word.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return false;
    }
    let text = String::from_utf16_lossy(&source.read(heap.memory, 0..BLOCK).unwrap_or_default());
    !text.contains(word) && !text.contains("\\u")
}

/// A module goes by its URL.
fn path_of(name: String) -> String {
    match name.strip_prefix("file://").filter(|path| path.starts_with('/')) {
        Some(path) => percent_encoding::percent_decode_str(path).decode_utf8_lossy().into(),
        None => name,
    }
}
