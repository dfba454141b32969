//! HotSpot. It describes its structures in tables that it exports for its own debugger.

mod compiled;
mod layout;
mod methods;
mod stream;
mod stubs;
mod tables;

use super::{Memory, Naming, Recognised, Refusal, Runtime, Session, SourceLine, Target};
use crate::binary::elf::Elf;
use compiled::Nmethods;
use methods::Methods;
use profiler_common::runtime::jvm::{self, Frame, Layout};
use profiler_common::runtime::{RawFrame, Setup};
use serde::{Deserialize, Serialize};
use tables::{Exports, Tables};

/// The tables do not tell how frames and debug information are laid out, so each has been tried.
const VERSIONS: [u16; 3] = [17, 21, 25];

pub struct Jvm;

/// ELF addresses in `libjvm.so`.
#[derive(Serialize, Deserialize)]
struct Facts {
    exports: Exports,
    stub_list: Option<u64>,
}

impl Runtime for Jvm {
    fn frame_type(&self) -> &'static str {
        "jvm"
    }

    fn hue(&self) -> u16 {
        130
    }

    fn recognise(&self, elf: &Elf) -> Option<Recognised> {
        let facts = Facts { exports: Exports::of(elf)?, stub_list: stubs::find_list(elf) };
        Recognised::new(&facts, Vec::new())
    }

    fn attach(&self, found: &Recognised, target: &Target) -> Result<Box<dyn Session>, Refusal> {
        let Facts { exports, stub_list } = found.facts()?;
        let tables = Tables::read(&exports, target).ok_or(Refusal::NotYet)?;
        let version = tables.version()?;
        if !VERSIONS.contains(&version) {
            return Err(Refusal::Unsupported(format!("HotSpot {version} is not supported")));
        }
        Ok(Box::new(HotSpot {
            layout: layout::find(&tables, version)?,
            methods: Methods::new(&tables, version)?,
            nmethods: Nmethods::new(&tables, version)?,
            stub_list: stub_list.map(|address| address.wrapping_add(target.bias)),
        }))
    }
}

struct HotSpot {
    layout: Layout,
    methods: Methods,
    nmethods: Nmethods,
    stub_list: Option<u64>,
}

impl Session for HotSpot {
    fn setup(&self) -> Setup {
        Setup::new::<jvm::Jvm>(&self.layout)
    }

    fn version(&self) -> String {
        format!("HotSpot {}", self.layout.offsets.version)
    }

    fn name(&mut self, memory: &Memory, frame: RawFrame) -> Naming {
        let plain =
            |function| Naming::Lines(vec![SourceLine { function, file: "".into(), line: 0 }]);
        let lines = match Frame::of(frame) {
            Frame::Interpreted { method, fingerprint, bytecode } => {
                let line = self.methods.at_address(memory, method, bytecode);
                // Its class may have been unloaded, or the process may have ended.
                if self.layout.fingerprint(method, |at| memory.read(at)) != Some(fingerprint)
                    || line.is_none()
                        && memory.reread(self.layout.interpreter.start, &mut [0]).is_none()
                {
                    return Naming::Unknown;
                }
                line.map(|line| vec![line])
            }
            Frame::Compiled { nmethod, compile_id, position } => {
                let scopes = self.nmethods.scopes(memory, nmethod, position);
                let name = |(method, index)| self.methods.at_index(memory, method, index);
                let lines = scopes.and_then(|scopes| scopes.into_iter().map(name).collect());
                // If it is there even now, so was all that has just been read.
                if !self.nmethods.is_alive(memory, nmethod, compile_id) {
                    return Naming::Unknown;
                }
                lines
            }
            Frame::Stub { name, address } => {
                return stubs::name(memory, self.stub_list, name, address)
                    .map_or(Naming::Unknown, plain);
            }
            Frame::Frozen => return plain("[frames in the heap]".into()),
        };
        lines.map_or(Naming::Nonsense, Naming::Lines)
    }
}

fn field<T: bytemuck::Pod>(memory: &Memory, object: u64, offset: u16) -> Option<T> {
    memory.read(object.wrapping_add(offset.into()))
}
