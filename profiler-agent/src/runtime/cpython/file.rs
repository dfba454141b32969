//! Finds CPython in a file, by the symbols that it exports to its extensions.

use super::releases::RELEASES;
use crate::binary::elf::Elf;
use crate::runtime::{Memory, Recognised, Refusal};
use crate::unwind::cfi::EhCfi;
use profiler_common::runtime::cpython::Offsets;
use serde::{Deserialize, Serialize};

/// How `_Py_DebugOffsets` starts: a cookie, the version, and whether the build is free-threaded.
const COOKIE: [u8; 8] = *b"xdebugpy";
const FIRST_WITH_METADATA: u16 = 13;
/// In the last byte of a version.
const RELEASE_CANDIDATE: u8 = 0xc0;

type Fields = [u16; size_of::<Offsets>() / 2];

#[derive(Serialize, Deserialize)]
pub struct Facts {
    /// As in `sys.hexversion`. 0 before 3.9.
    version: u32,
    /// The ELF address of `_PyRuntime`.
    pub runtime: u64,
}

pub fn recognise(elf: &Elf) -> Option<Recognised> {
    elf.exported("PyEval_EvalFrameEx")?;
    let start = |name| elf.exported(name).map(|symbol| symbol.start);
    let stated = || Some(u32::from_le_bytes(*elf.from(start("Py_Version")?)?.bytes.first_chunk()?));
    let by_newest_function = || {
        let releases = [("Py_NewRef", 0x030a_00f0), ("PyCMethod_New", 0x0309_00f0)];
        releases.into_iter().find_map(|(name, version)| start(name).and(Some(version)))
    };
    let version = stated().or_else(by_newest_function).unwrap_or(0);
    let interpreter = elf.exported("_PyEval_EvalFrameDefault");
    let cold = interpreter.as_ref().and_then(|hot| EhCfi::find(elf)?.cold_part(hot.start));
    let facts = Facts { version, runtime: start("_PyRuntime").unwrap_or(0) };
    Recognised::new(&facts, interpreter.into_iter().chain(cold).collect())
}

impl Facts {
    /// `runtime` is the address of `_PyRuntime` in the process.
    pub fn offsets(&self, memory: &Memory, runtime: u64) -> Result<Offsets, Refusal> {
        let [major, minor, _, level] = self.version.to_be_bytes();
        let unsupported = || {
            let stage = if level < RELEASE_CANDIDATE { "a preview of " } else { "" };
            let name = if major == 0 {
                "CPython before 3.9".into()
            } else {
                format!("{stage}CPython {major}.{minor}")
            };
            Refusal::Unsupported(format!("{name} is not supported"))
        };
        let word = |offset: u16| {
            memory.read::<u64>(runtime.wrapping_add(offset.into())).ok_or(Refusal::NotYet)
        };
        let minor = (major == 3 && level >= RELEASE_CANDIDATE).then_some(minor.into());
        let mut releases = RELEASES.iter().filter(|(offsets, _)| Some(offsets.minor) == minor);
        let (offsets, _) = releases.clone().next().ok_or_else(unsupported)?;
        if offsets.minor < FIRST_WITH_METADATA {
            return Ok(*offsets);
        }
        if word(0)?.to_ne_bytes() != COOKIE || word(8)? != u64::from(self.version) {
            return Err(Refusal::NotYet);
        }
        let is_free_threaded = word(16)?;
        let release =
            releases.find(|(offsets, _)| is_free_threaded == u64::from(offsets.is_free_threaded));
        let (offsets, places) = release.ok_or_else(|| {
            Refusal::Unsupported(format!(
                "free-threaded CPython 3.{} is not supported",
                offsets.minor
            ))
        })?;
        let mut fields: Fields = bytemuck::cast(*offsets);
        for (field, place) in fields.iter_mut().zip(bytemuck::cast::<_, Fields>(*places)) {
            if place != 0 {
                *field = word(place)?.try_into().map_err(|_| unsupported())?;
            }
        }
        Ok(bytemuck::cast(fields))
    }
}
