//! Functions, files, lines and inlined calls for addresses in Go code.

use super::{Function, GoTable, field, text_at, u32_at};

/// The number of a function's table of inlined calls, and of its data that lists them.
const INLINE_TABLE: usize = 2;
const INLINE_TREE: usize = 3;
const MAX_INLINING: usize = 256;

pub struct GoLine<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
}

impl<'a> GoTable<'a> {
    /// From the innermost inlined call outwards. `None` if the address is not in Go code.
    pub fn lines(&self, mut address: u64) -> Option<Vec<GoLine<'a>>> {
        let function = self.functions_from(address).next()?;
        // The table also spans the padding, and C code that the linker put in between.
        self.value(&function, field::LINE_TABLE, address)?;
        let mut lines = Vec::new();
        while let Some((name, call_site)) = self.inlined_call(&function, address) {
            lines.push(self.line(&function, name, address));
            address = call_site;
            if lines.len() > MAX_INLINING {
                return None;
            }
        }
        lines.push(self.line(&function, self.name(&function)?, address));
        Some(lines)
    }

    fn value(&self, function: &Function, field: usize, address: u64) -> Option<u32> {
        self.runs(function, field).find(|(span, _)| span.contains(&address))?.1.try_into().ok()
    }

    fn line(&self, function: &Function, name: &'a str, address: u64) -> GoLine<'a> {
        let file = || {
            let file = self.value(function, field::FILE_TABLE, address)? as usize;
            let unit = u32_at(function.record, field::UNIT)? as usize;
            text_at(self.files, u32_at(self.units, (unit + file) * 4)?)
        };
        let line = self.value(function, field::LINE_TABLE, address).unwrap_or(0);
        GoLine { function: name, file: file().unwrap_or_default(), line }
    }

    /// The function that is inlined at an address, and an address that stands for its call.
    fn inlined_call(&self, function: &Function, address: u64) -> Option<(&'a str, u64)> {
        let size = self.record_size();
        let tables = u32_at(function.record, field::TABLE_COUNT)? as usize;
        if tables <= INLINE_TABLE || usize::from(*function.record.get(size - 1)?) <= INLINE_TREE {
            return None;
        }
        let index = self.value(function, size + 4 * INLINE_TABLE, address)? as usize;
        let tree = u32_at(function.record, size + 4 * (tables + INLINE_TREE))? as usize;
        let (call_size, name_at) = if self.has_start_lines { (16, 4) } else { (20, 12) };
        let call = self.function_data?.get(tree + index * call_size..)?;
        let call_site = function.addresses.start.checked_add(u32_at(call, name_at + 4)?.into())?;
        let name = text_at(self.names, u32_at(call, name_at)?)?;
        function.addresses.contains(&call_site).then_some((name, call_site))
    }
}
