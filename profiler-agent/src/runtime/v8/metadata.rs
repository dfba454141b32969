//! What a file says about V8's objects, in the `v8dbg_` symbols that it has for debuggers.

use super::bytecode_sizes;
use super::encodings::Opcodes;
use crate::binary::elf::Elf;
use crate::unwind::cfi::EhCfi;
use foldhash::HashSet;
use profiler_common::runtime::v8::{LANDMARK_SPACING, Landmark, Layout, digest};
use serde::{Deserialize, Serialize};

/// The builtins take more than this, and no other code without unwind rules does.
const MIN_BUILTINS: u64 = 1 << 20;
const PAGE: u64 = 4096;

/// What differs between releases, and has no symbol.
pub struct Release {
    pub node: u32,
    pub version: [u32; 2],
    /// The size of each bytecode with operands of one and of two bytes, as hexadecimal digits.
    pub bytecode_sizes: [&'static str; 2],
    /// The bytes before the length in a table of safepoints.
    pub before_safepoints: u64,
    /// The bits below each step in a table of source positions.
    pub position_flags: u32,
    /// Node 20 is built without Maglev, whose code alone needs them.
    pub translations: Option<Opcodes>,
}

const OPCODES_SINCE_24: Opcodes =
    Opcodes { operands: b"643321343331003311101111111111111111101111121", begin: 14 };

static RELEASES: [Release; 4] = [
    Release {
        node: 20,
        version: [11, 3],
        bytecode_sizes: bytecode_sizes::NODE_20,
        before_safepoints: 0,
        position_flags: 1,
        translations: None,
    },
    Release {
        node: 22,
        version: [12, 4],
        bytecode_sizes: bytecode_sizes::NODE_22,
        before_safepoints: 0,
        position_flags: 1,
        translations: Some(Opcodes {
            operands: b"5333213432103311111111111111111101111121",
            begin: 12,
        }),
    },
    Release {
        node: 24,
        version: [13, 6],
        bytecode_sizes: bytecode_sizes::NODE_24,
        before_safepoints: 4,
        position_flags: 1,
        translations: Some(OPCODES_SINCE_24),
    },
    Release {
        node: 26,
        version: [14, 6],
        bytecode_sizes: bytecode_sizes::NODE_26,
        before_safepoints: 4,
        position_flags: 2,
        translations: Some(OPCODES_SINCE_24),
    },
];

impl Release {
    pub fn of(version @ [major, minor]: [u32; 2]) -> Result<&'static Self, String> {
        let release = RELEASES.iter().find(|release| release.version == version);
        release.ok_or_else(|| {
            format!("V8 {major}.{minor} is not supported, only that of Node 20, 22, 24 and 26")
        })
    }
}

#[derive(Serialize, Deserialize)]
pub struct Metadata {
    pub version: [u32; 2],
    builtins: Builtins,
    markers: [u16; 4],
    pub types: Types,
    pub offsets: Offsets,
    pub baseline_kind: u16,
    /// The first slot of a `ScopeInfo` that not all of them have.
    pub first_scope_variable: u16,
}

#[derive(Serialize, Deserialize)]
struct Builtins {
    address: u64,
    in_file: u32,
    size: u32,
    landmarks: [u32; 12],
}

/// Instance types. Each release has moved more of the tables of code into new kinds of array.
#[derive(Serialize, Deserialize)]
pub struct Types {
    pub first_non_string: u16,
    pub bytecode: u16,
    pub code: u16,
    pub oddball: u16,
    pub scope: u16,
    pub script: u16,
    pub shared: u16,
    pub debug_info: u16,
    pub shared_wrapper: Option<u16>,
    pub byte_arrays: Vec<u16>,
    pub arrays: Vec<u16>,
}

/// Of fields in their objects, and of the elements of deoptimization data.
#[derive(Serialize, Deserialize)]
pub struct Offsets {
    pub map_type: u16,
    pub closure_shared: u16,
    pub shared_name: u16,
    pub shared_script: u16,
    pub script_source: u16,
    pub script_name: u16,
    pub script_line_offset: u16,
    pub script_id: u16,
    pub script_url: u16,
    pub bytecode_positions: u16,
    pub bytecode_start: u16,
    pub stream_start: u16,
    /// The bytecode of baseline code, or the deoptimization data of optimized code.
    pub code_data: u16,
    pub code_positions: u16,
    pub code_start: u16,
    pub code_flags: u16,
    pub code_size: u16,
    pub literals_index: u16,
    pub shared_index: u16,
    pub inlinings_index: u16,
}

fn integer(elf: &Elf, symbol: &str) -> Option<u32> {
    // One that is zero takes no room in the file.
    let stored = elf.from(elf.exported(symbol)?.start);
    stored.map_or(Some(0), |stored| Some(u32::from_le_bytes(*stored.bytes.first_chunk()?)))
}

/// `None` if the file holds no V8.
pub fn version(elf: &Elf) -> Option<[u32; 2]> {
    let major = integer(elf, "_ZN2v88internal7Version6major_E")?;
    Some([major, integer(elf, "_ZN2v88internal7Version6minor_E")?])
}

struct Symbols<'a>(&'a Elf<'a>);

impl Symbols<'_> {
    /// The first of these that there is, plus the distance from it to a field that has none.
    fn near(&self, candidates: &[(&str, i16)]) -> Result<u16, String> {
        let found = candidates.iter().find_map(|(name, distance)| {
            let value = integer(self.0, &format!("v8dbg_{name}"))?;
            u16::try_from(value).ok()?.checked_add_signed(*distance)
        });
        found.ok_or_else(|| format!("this build of V8 lacks the symbol v8dbg_{}", candidates[0].0))
    }

    fn get(&self, name: &str) -> Result<u16, String> {
        self.near(&[(name, 0)])
    }

    fn either(&self, newer: &str, older: &str) -> Result<u16, String> {
        self.near(&[(newer, 0), (older, 0)])
    }

    fn all(&self, names: &[&str]) -> Vec<u16> {
        names.iter().flat_map(|name| self.get(name)).collect()
    }

    fn types(&self) -> Result<Types, String> {
        Ok(Types {
            first_non_string: self.get("FirstNonstringType")?,
            bytecode: self.get("type_BytecodeArray__BYTECODE_ARRAY_TYPE")?,
            code: self.get("type_Code__CODE_TYPE")?,
            oddball: self.get("type_Oddball__ODDBALL_TYPE")?,
            scope: self.get("type_ScopeInfo__SCOPE_INFO_TYPE")?,
            script: self.get("type_Script__SCRIPT_TYPE")?,
            shared: self.get("type_SharedFunctionInfo__SHARED_FUNCTION_INFO_TYPE")?,
            debug_info: self.get("type_DebugInfo__DEBUG_INFO_TYPE")?,
            shared_wrapper: self
                .get("type_SharedFunctionInfoWrapper__SHARED_FUNCTION_INFO_WRAPPER_TYPE")
                .ok(),
            byte_arrays: self.all(&[
                "type_ByteArray__BYTE_ARRAY_TYPE",
                "type_TrustedByteArray__TRUSTED_BYTE_ARRAY_TYPE",
            ]),
            arrays: self.all(&[
                "type_FixedArray__FIXED_ARRAY_TYPE",
                "type_TrustedFixedArray__TRUSTED_FIXED_ARRAY_TYPE",
                "type_ProtectedFixedArray__PROTECTED_FIXED_ARRAY_TYPE",
            ]),
        })
    }

    fn offsets(&self) -> Result<Offsets, String> {
        let wrapper = "class_Code__wrapper__Tagged_CodeWrapper_";
        let old_positions = "class_Code__source_position_table__ByteArray";
        let (script_name, line_ends) =
            ("class_Script__name__Object", "class_Script__line_ends__Object");
        let bytecode_start = "class_BytecodeArray__data__uintptr_t";
        let shared_script = self.either(
            "class_SharedFunctionInfo__script__Tagged_HeapObject_",
            "class_SharedFunctionInfo__script_or_debug_info__HeapObject",
        )?;
        Ok(Offsets {
            map_type: self.get("class_Map__instance_type__uint16_t")?,
            closure_shared: self.get("class_JSFunction__shared__SharedFunctionInfo")?,
            shared_name: shared_script.wrapping_sub(16),
            shared_script,
            script_source: self.get("class_Script__source__Object")?,
            script_name: self.get(script_name)?,
            script_line_offset: self.near(&[(script_name, 8)])?,
            script_id: self.near(&[(line_ends, 8)])?,
            script_url: self.near(&[(line_ends, 56)])?,
            bytecode_positions: self.near(&[
                ("class_BytecodeArray__wrapper__Tagged_BytecodeWrapper_", 8),
                (bytecode_start, -22),
            ])?,
            bytecode_start: self.get(bytecode_start)?,
            stream_start: self.get("class_InstructionStream__instruction_start__uintptr_t")?,
            code_data: self.near(&[(wrapper, -16), (old_positions, -8)])?,
            code_positions: self.near(&[(wrapper, -8), (old_positions, 0)])?,
            code_start: self
                .near(&[("class_Code__instruction_start__Address", 0), (old_positions, 16)])?,
            code_flags: self.near(&[("class_Code__flags__uint32_t", 0), (old_positions, 24)])?,
            code_size: self
                .near(&[("class_Code__instruction_size__int", 0), (old_positions, 32)])?,
            literals_index: self.get("DeoptimizationDataLiteralArrayIndex")?,
            shared_index: self.either(
                "DeoptimizationDataWrappedSharedFunctionInfoIndex",
                "DeoptimizationDataSharedFunctionInfoIndex",
            )?,
            inlinings_index: self.get("DeoptimizationDataInliningPositionsIndex")?,
        })
    }
}

impl Metadata {
    /// Or why the file is not supported.
    pub fn of(elf: &Elf, version: [u32; 2]) -> Result<Self, String> {
        Release::of(version)?;
        let symbols = Symbols(elf);
        if symbols.get("TaggedSize")? != 8 {
            return Err("V8 with compressed pointers is not supported".into());
        }
        let marker =
            |name| symbols.get(&format!("frametype_{name}Frame")).map(|number| number << 1);
        Ok(Self {
            version,
            builtins: Builtins::find(elf).ok_or("the builtins of this V8 cannot be found")?,
            markers: [
                marker("Entry")?,
                marker("ConstructEntry")?,
                marker("Wasm")?,
                marker("Irregexp")?,
            ],
            types: symbols.types()?,
            offsets: symbols.offsets()?,
            baseline_kind: symbols.get("CodeKindBaseline")?,
            first_scope_variable: symbols.get("scopeinfo_idx_first_vars")?,
        })
    }

    pub fn layout(&self, bias: u64) -> Layout {
        let Self { builtins, offsets, markers: [entry, construct_entry, wasm, regexp], .. } = self;
        Layout {
            builtins: builtins.address.wrapping_add(bias),
            builtins_in_file: builtins.in_file,
            builtins_size: builtins.size,
            shared: offsets.closure_shared,
            script: offsets.shared_script,
            script_id: offsets.script_id,
            bytecode: offsets.bytecode_start,
            entry: *entry,
            construct_entry: *construct_entry,
            wasm: *wasm,
            regexp: *regexp,
            landmarks: builtins.landmarks,
        }
    }
}

impl Builtins {
    /// Their symbols are not exported, but they are the one large gap in `.eh_frame`.
    fn find(elf: &Elf) -> Option<Self> {
        let cfi = EhCfi::find(elf)?;
        let gap = elf.code().into_iter().find_map(|code| {
            let probes = code.addresses().step_by(MIN_BUILTINS as usize);
            let mut gaps = probes.map(|address| code.clip(cfi.gap_around(address)));
            gaps.find(|gap| gap.bytes.len() as u64 > MIN_BUILTINS)
        })?;
        // They start a page, and the pages before them are filled with one instruction.
        let has_code = |page: &u64| {
            let bytes = gap.clip(page.saturating_add(512)..page.saturating_add(640)).bytes;
            HashSet::from_iter(bytes).len() > 16
        };
        let pages = gap.address.checked_next_multiple_of(PAGE)?..gap.addresses().end;
        let code = gap.clip(pages.step_by(PAGE as usize).find(has_code)?..u64::MAX);

        let landmarks: [u32; 12] = std::array::from_fn(|index| {
            let bytes = code.bytes.get(index * LANDMARK_SPACING as usize..).unwrap_or_default();
            let bytes = bytes.get(..size_of::<Landmark>());
            bytes.map_or(0, |bytes| digest(&bytemuck::pod_read_unaligned::<Landmark>(bytes)))
        });
        let in_file = elf.code_segments().find_map(|segment| {
            let distance = code.address.checked_sub(segment.address)?;
            segment.offset.checked_add(distance).filter(|_| distance < segment.size)
        });
        let is_unique = |one| landmarks.iter().filter(|other| **other == one).count() == 1;
        Some(Self {
            address: code.address,
            in_file: in_file?.try_into().ok()?,
            size: code.bytes.len().try_into().ok()?,
            landmarks: landmarks.map(|one| if is_unique(one) { one } else { 0 }),
        })
    }
}
