//! Reads `gHotSpotVMStructs` and `gHotSpotVMTypes`, which list fields and the sizes of types.

use crate::binary::elf::Elf;
use crate::runtime::{Memory, Refusal, Target};
use bytemuck::Pod;
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

const MAX_ENTRIES: u64 = 4096;
const MAX_NAME: usize = 256;

/// The variables that hold the address of each table, its stride, and the places of its columns.
const FIELD_TABLE: [&str; 7] = [
    "gHotSpotVMStructs",
    "gHotSpotVMStructEntryArrayStride",
    "gHotSpotVMStructEntryTypeNameOffset",
    "gHotSpotVMStructEntryFieldNameOffset",
    "gHotSpotVMStructEntryIsStaticOffset",
    "gHotSpotVMStructEntryOffsetOffset",
    "gHotSpotVMStructEntryAddressOffset",
];
const TYPE_TABLE: [&str; 4] = [
    "gHotSpotVMTypes",
    "gHotSpotVMTypeEntryArrayStride",
    "gHotSpotVMTypeEntryTypeNameOffset",
    "gHotSpotVMTypeEntrySizeOffset",
];

/// The ELF addresses of those variables.
#[derive(Serialize, Deserialize)]
pub struct Exports {
    fields: [u64; FIELD_TABLE.len()],
    types: [u64; TYPE_TABLE.len()],
}

fn map_all<T, const N: usize>(inputs: [T; N], map: impl Fn(T) -> Option<u64>) -> Option<[u64; N]> {
    inputs.into_iter().map(map).collect::<Option<Vec<_>>>()?.try_into().ok()
}

impl Exports {
    pub fn of(elf: &Elf) -> Option<Self> {
        let address = |name| Some(elf.exported(name)?.start);
        Some(Self { fields: map_all(FIELD_TABLE, address)?, types: map_all(TYPE_TABLE, address)? })
    }
}

pub struct Tables<'a> {
    pub memory: &'a Memory,
    /// The size of each `Type`, and the offset of each `Type::field`, or its address if it is static.
    numbers: HashMap<String, u64>,
}

impl<'a> Tables<'a> {
    /// `None` before the library has been initialised.
    pub fn read(exports: &Exports, target: &Target<'a>) -> Option<Self> {
        let memory = target.memory;
        let variable = |address: u64| memory.read(address.wrapping_add(target.bias));
        let word = |entry: u64, column: u64| memory.read::<u64>(entry.wrapping_add(column));
        let text = |entry, column| {
            String::from_utf8(memory.c_string(word(entry, column)?, MAX_NAME)?).ok()
        };
        let entries = |table: u64, stride: u64, name: u64| {
            let all =
                (0..MAX_ENTRIES).map(move |index| table.wrapping_add(index.wrapping_mul(stride)));
            all.map_while(move |entry| Some((entry, text(entry, name)?)))
        };

        let mut numbers = HashMap::default();
        let [table, stride, owner, name, is_static, offset, address] =
            map_all(exports.fields, variable)?;
        for (entry, owner) in entries(table, stride, owner) {
            let column = if word(entry, is_static)? as u32 != 0 { address } else { offset };
            numbers.insert(format!("{owner}::{}", text(entry, name)?), word(entry, column)?);
        }
        let [table, stride, name, size] = map_all(exports.types, variable)?;
        for (entry, name) in entries(table, stride, name) {
            numbers.insert(name, word(entry, size)?);
        }
        (!numbers.is_empty()).then_some(Self { memory, numbers })
    }

    /// The major version.
    pub fn version(&self) -> Result<u16, Refusal> {
        const NAME: &str = "Abstract_VM_Version::_vm_major_version";
        // The tables are filled in while the library loads.
        match self.numbers.contains_key(NAME).then(|| self.variable(NAME)).transpose()? {
            None | Some(0) => Err(Refusal::NotYet),
            // Java 8 numbers its HotSpot 25, and has no field for the security release.
            Some(_) if !self.numbers.contains_key("Abstract_VM_Version::_vm_security_version") => {
                Ok(8)
            }
            Some(version) => Ok(version),
        }
    }

    pub fn number(&self, name: &str) -> Result<u64, Refusal> {
        self.numbers.get(name).copied().ok_or_else(|| unexpected(name))
    }

    /// Or the size of a type.
    pub fn offset(&self, name: &str) -> Result<u16, Refusal> {
        self.number(name)?.try_into().map_err(|_| unexpected(name))
    }

    /// The value of a static field.
    pub fn variable<T: Pod>(&self, name: &str) -> Result<T, Refusal> {
        self.field(0, name)
    }

    /// What cannot be read has not been made yet.
    pub fn field<T: Pod>(&self, object: u64, name: &str) -> Result<T, Refusal> {
        self.memory.read(object.wrapping_add(self.number(name)?)).ok_or(Refusal::NotYet)
    }
}

pub fn unexpected(what: &str) -> Refusal {
    Refusal::Unsupported(format!("this build of HotSpot differs from others in {what}"))
}
