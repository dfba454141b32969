//! The names, files and lines of Java methods. `None` stands for memory that is not a method's.

use super::field;
use super::recent::Kept;
use super::stream::{self, Coding};
use super::tables::Tables;
use crate::runtime::{Memory, Refusal, SourceLine};
use std::sync::Arc;

const HAS_LINE_TABLE: u16 = 1;
/// In words. A method has at most 65,535 bytecodes, lines and variables.
const MAX_METHOD_SIZE: u32 = 1 << 18;

#[derive(PartialEq)]
pub struct Class {
    name: Box<str>,
    file: Box<str>,
}

impl Kept for Arc<Class> {
    const MAX_BYTES: usize = 256 << 10;

    fn bytes(&self) -> usize {
        96 + self.name.len() + self.file.len()
    }
}

#[derive(PartialEq)]
pub struct Method {
    class: Arc<Class>,
    name: Box<str>,
    lines: Box<[u8]>,
    coding: Coding,
    bytecodes: u64,
    code_size: u16,
}

impl Kept for Method {
    const MAX_BYTES: usize = 1 << 20;

    /// It may be the last to hold its class.
    fn bytes(&self) -> usize {
        self.class.bytes() + self.name.len() + self.lines.len()
    }
}

impl Method {
    /// `bytecode` is 0 for none.
    pub fn at_address(&self, bytecode: u64) -> Option<SourceLine<String>> {
        let index = bytecode.wrapping_sub(self.bytecodes);
        self.at_index(if bytecode == 0 { None } else { Some(index.try_into().ok()?) })
    }

    pub fn at_index(&self, index: Option<u16>) -> Option<SourceLine<String>> {
        let line = match index {
            // A native method has no bytecodes, and is taken to be at the first.
            Some(index) if index >= self.code_size.max(1) => return None,
            Some(index) => self.coding.line(&mut self.lines.iter().copied(), index)?,
            None => 0,
        };
        let Class { name: class, file } = &*self.class;
        Some(SourceLine {
            function: [class, ".", &self.name].concat(),
            file: (**file).into(),
            line,
        })
    }
}

/// The offsets of what a `Method` leads to.
pub struct Methods {
    coding: Coding,
    const_method: u16,
    bytecodes: u16,
    size: u16,
    flags: u16,
    code_size: u16,
    name_index: u16,
    constants: u16,
    pool_entries: u16,
    pool_length: u16,
    pool_holder: u16,
    file_index: u16,
    class_name: u16,
    symbol_length: u16,
    symbol_body: u16,
}

impl Methods {
    pub fn new(tables: &Tables, version: u16) -> Result<Self, Refusal> {
        let offset = |name| tables.offset(name);
        Ok(Self {
            coding: Coding::of(version),
            const_method: offset("Method::_constMethod")?,
            bytecodes: offset("ConstMethod")?,
            size: offset("ConstMethod::_constMethod_size")?,
            flags: offset("ConstMethod::_flags")
                .or_else(|_| offset("ConstMethod::_flags._flags"))?,
            code_size: offset("ConstMethod::_code_size")?,
            name_index: offset("ConstMethod::_name_index")?,
            constants: offset("ConstMethod::_constants")?,
            pool_entries: offset("ConstantPool")?,
            pool_length: offset("ConstantPool::_length")?,
            pool_holder: offset("ConstantPool::_pool_holder")?,
            file_index: offset("ConstantPool::_source_file_name_index")?,
            class_name: offset("Klass::_name")?,
            symbol_length: offset("Symbol::_length")?,
            symbol_body: offset("Symbol::_body")?,
        })
    }

    /// A class is known by its pool of constants.
    pub fn read_class(&self, memory: &Memory, pool: u64) -> Option<Arc<Class>> {
        let symbol = field(memory, field(memory, pool, self.pool_holder)?, self.class_name)?;
        // The intrinsics of method handles have a small pool of their own, with their class's index.
        let file = match self.index_in_pool(memory, pool, pool, self.file_index) {
            Some(index) => self.entry(memory, pool, index)?,
            None => String::new(),
        };
        let name = class_name(&self.symbol(memory, symbol)?)?;
        Some(Arc::new(Class { name: name.into(), file: file.into() }))
    }

    pub fn read(
        &self,
        memory: &Memory,
        method: u64,
        class_of_pool: impl FnOnce(u64) -> Option<Arc<Class>>,
    ) -> Option<Method> {
        let constant: u64 = field(memory, method, self.const_method)?;
        let pool = field(memory, constant, self.constants)?;
        let index = self.index_in_pool(memory, pool, constant, self.name_index)?;
        let bytecodes = constant.checked_add(self.bytecodes.into())?;
        let code_size: u16 = field(memory, constant, self.code_size)?;
        Some(Method {
            name: self.entry(memory, pool, index).filter(|name| is_name(name))?.into(),
            class: class_of_pool(pool)?,
            lines: self.line_table(memory, constant, bytecodes.checked_add(code_size.into())?)?,
            coding: self.coding,
            bytecodes,
            code_size,
        })
    }

    fn line_table(&self, memory: &Memory, constant: u64, start: u64) -> Option<Box<[u8]>> {
        if field::<u16>(memory, constant, self.flags)? & HAS_LINE_TABLE == 0 {
            return Some([0].into());
        }
        let words =
            field::<u32>(memory, constant, self.size).filter(|size| *size <= MAX_METHOD_SIZE)?;
        let bytes = stream::bytes(memory, start, constant.checked_add(8 * u64::from(words))?);
        // No bytecode has the highest index, so the search for it reads the whole table.
        let mut table = Vec::new();
        self.coding.line(&mut bytes.inspect(|byte| table.push(*byte)), u16::MAX)?;
        Some(table.into())
    }

    fn index_in_pool(&self, memory: &Memory, pool: u64, object: u64, offset: u16) -> Option<u16> {
        let length: u32 = field(memory, pool, self.pool_length)?;
        field(memory, object, offset).filter(|index| (1..length).contains(&u32::from(*index)))
    }

    fn entry(&self, memory: &Memory, pool: u64, index: u16) -> Option<String> {
        let entry = pool.wrapping_add(8 * u64::from(index));
        self.symbol(memory, field(memory, entry, self.pool_entries)?)
    }

    fn symbol(&self, memory: &Memory, symbol: u64) -> Option<String> {
        let length: u16 = field(memory, symbol, self.symbol_length)?;
        text(memory.bytes(symbol.wrapping_add(self.symbol_body.into()), length.into())?)
    }
}

/// Decodes Java's UTF-8, which has no zero byte, and takes two codes for a character beyond 16 bits.
fn text(bytes: Vec<u8>) -> Option<String> {
    if bytes.iter().all(|byte| (1..0x80).contains(byte)) {
        return String::from_utf8(bytes).ok();
    }
    let (mut units, mut bytes) = (Vec::new(), bytes.into_iter().map(u16::from));
    while let Some(first) = bytes.next() {
        let mut more = || bytes.next().filter(|byte| byte >> 6 == 2).map(|byte| byte & 0x3f);
        units.push(match first {
            1..0x80 => first,
            0xc0..0xe0 => (first & 0x1f) << 6 | more()?,
            0xe0..0xf0 => first << 12 | more()? << 6 | more()?,
            _ => return None,
        });
    }
    Some(String::from_utf16_lossy(&units))
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(['.', ';', '['])
}

/// Hidden classes lose their addresses and lambdas their numbers, which differ from run to run.
fn class_name(symbol: &str) -> Option<String> {
    let class = without_number(symbol, "+0x", 16).unwrap_or(symbol);
    let lambda = without_number(class, "$", 10).filter(|class| class.ends_with("$$Lambda"));
    is_name(symbol).then(|| lambda.unwrap_or(class).replace('/', "."))
}

fn without_number<'a>(name: &'a str, mark: &str, radix: u32) -> Option<&'a str> {
    let (rest, number) = name.rsplit_once(mark)?;
    u64::from_str_radix(number, radix).is_ok().then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_read_as_in_java_and_alike_in_each_run() {
        for (class, expected) in [
            ("java/util/HashMap$Node", "java.util.HashMap$Node"),
            ("a/Main$1", "a.Main$1"),
            ("a/Main$$Lambda$14+0x0000000800c03000", "a.Main$$Lambda"),
            ("a/Main$$Lambda+0x00007f3c1c003000", "a.Main$$Lambda"),
            ("java/lang/invoke/LambdaForm$MH+0x00007f3c1c004400", "java.lang.invoke.LambdaForm$MH"),
        ] {
            assert_eq!(class_name(class).unwrap(), expected);
        }
        assert_eq!(["", "(La/B;)V", "[I"].map(class_name), [None, None, None]);
        assert_eq!(["run", "", "(La/B;)V"].map(is_name), [true, false, false]);
    }

    #[test]
    fn text_is_javas_utf_8() {
        assert_eq!(
            text(b"gr\xc3\xb6\xe2\x82\xac\xed\xa0\xb5\xed\xb1\xa5".into()).unwrap(),
            "grö€𝑥"
        );
        for bad in [&b"run\0\0"[..], b"\xc3", b"\x80", b"\xe2\x82a", b"\xf0\x9d\x91\xa5"] {
            assert_eq!(text(bad.into()), None);
        }
    }
}
