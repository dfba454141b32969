//! HotSpot. It describes its structures in tables that it exports for its own debugger.

mod compiled;
mod layout;
mod methods;
mod recent;
mod stream;
mod stubs;
mod tables;

use super::{Memory, Naming, Recognised, Refusal, Runtime, Session, SourceLine, Target};
use crate::binary::elf::Elf;
use compiled::{Compilation, Nmethods};
use methods::{Class, Method, Methods};
use profiler_common::runtime::jvm::{self, Frame, Layout, Position};
use profiler_common::runtime::{RawFrame, Setup};
use recent::{Proof, Recent};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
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
            recent_methods: Recent::new(),
            recent_classes: Recent::new(),
            stub_list: stub_list.map(|address| address.wrapping_add(target.bias)),
        }))
    }
}

struct HotSpot {
    layout: Layout,
    methods: Methods,
    nmethods: Nmethods,
    recent_methods: Recent<Method>,
    recent_classes: Recent<Arc<Class>>,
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
        match Frame::of(frame) {
            Frame::Interpreted { method, fingerprint, bytecode } => {
                self.name_interpreted(memory, method, fingerprint, bytecode)
            }
            Frame::Compiled { nmethod, compile_id, position } => {
                self.name_compiled(memory, Compilation { nmethod, id: compile_id }, position)
            }
            Frame::Stub { name, address } => {
                stubs::name(memory, self.stub_list, name, address).map_or(Naming::Unknown, plain)
            }
            Frame::Frozen => plain("[frames in the heap]".into()),
        }
    }
}

impl HotSpot {
    fn name_interpreted(
        &mut self,
        memory: &Memory,
        address: u64,
        fingerprint: u64,
        bytecode: u64,
    ) -> Naming {
        let fits = || self.layout.fingerprint(address, |at| memory.read(at)) == Some(fingerprint);
        let class = |pool| self.methods.read_class(memory, pool);
        let method = self.recent_methods.get(
            address,
            |proof| proof.fingerprint == Some(fingerprint),
            || self.methods.read(memory, address, class).filter(|_| fits()),
            |proof| proof.fingerprint = Some(fingerprint),
        );
        match method.and_then(|method| method.at_address(bytecode)) {
            Some(line) => Naming::Lines(vec![line]),
            None if fits() && memory.reread(self.layout.interpreter.start, &mut [0]).is_some() => {
                Naming::Nonsense
            }
            // Its class has been unloaded, or the process has ended.
            None => Naming::Unknown,
        }
    }

    fn name_compiled(&mut self, memory: &Memory, code: Compilation, position: Position) -> Naming {
        let is_alive = |code| self.nmethods.is_alive(memory, code);
        let holds = |address, proof: &Proof| {
            self.layout.shared.contains(address)
                || proof.holder.is_some_and(|holder| holder == code || is_alive(holder))
        };
        let prove = |proof: &mut Proof| proof.holder = Some(code);
        let name = |(address, index)| {
            let class = |pool| {
                let read = || self.methods.read_class(memory, pool);
                self.recent_classes.get(pool, |proof| holds(pool, proof), read, prove).cloned()
            };
            let read = || self.methods.read(memory, address, class);
            let method =
                self.recent_methods.get(address, |proof| holds(address, proof), read, prove);
            method?.at_index(index)
        };
        let scopes = self.nmethods.scopes(memory, code.nmethod, position);
        let lines = scopes.and_then(|scopes| scopes.into_iter().map(name).collect());
        // If it is there even now, so was all that has just been read.
        if is_alive(code) { lines.map_or(Naming::Nonsense, Naming::Lines) } else { Naming::Unknown }
    }
}

fn field<T: bytemuck::Pod>(memory: &Memory, object: u64, offset: u16) -> Option<T> {
    memory.read(object.wrapping_add(offset.into()))
}
