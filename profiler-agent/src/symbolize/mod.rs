//! Turns a window's frames into named locations, asking the name reader for those not seen before.

mod collector;
mod debug_files;
mod debuginfod;
mod elf_names;
mod inflate;
mod name_client;
mod names;
mod perf_map;
mod profile;

pub use collector::NameCollector;
pub use debuginfod::{Cache, Debuginfod};
pub use elf_names::ElfNames;
pub use name_client::DebugSources;
pub use names::{Function, Line};
pub use perf_map::{Jit, PerfMap, PerfMapPlace};
pub use profile::{FrameType, Location, Module, Profile};

use crate::binary::{Segment, base_name};
use crate::clock::{self, MILLISECOND};
use crate::expendable::Expendable;
use crate::profile::{Code, Frame, SliceSet, Window};
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use name_client::NameClient;
use names::Names;
use sha2::{Digest, Sha256};
use std::time::Duration;

/// When the names have grown past this, they are forgotten and found again as they are needed.
const MAX_NAME_BYTES: usize = 16 << 20;
/// So that no one request takes long.
const BATCH: usize = 4096;

pub struct Symbolizer {
    client: NameClient,
    names: Names,
    kernel: Option<KernelImage>,
    period: u64,
    epoch_offset: i64,
}

struct KernelImage {
    build_id: Vec<u8>,
    /// Stands in for the hash of a file that is not at hand.
    hash: Vec<u8>,
}

impl KernelImage {
    fn read() -> Option<Self> {
        const BUILD_ID_NOTE: &[u8] = b"\x04\0\0\0\x14\0\0\0\x03\0\0\0GNU\0";
        let notes = std::fs::read("/sys/kernel/notes").ok()?;
        let mut places = notes.windows(BUILD_ID_NOTE.len() + 20);
        let build_id = places.find_map(|place| place.strip_prefix(BUILD_ID_NOTE))?.to_vec();
        Some(Self { hash: Sha256::digest(&build_id)[..16].into(), build_id })
    }

    fn module(&self) -> Module<'_> {
        Module {
            path: "vmlinux",
            segment: Segment { offset: 0, size: 1 << 30, address: 0 },
            htlhash: &self.hash,
            gnu_build_id: Some(&self.build_id),
            go_build_id: None,
        }
    }
}

impl Symbolizer {
    pub fn new(expendable: Expendable, sources: DebugSources, period: u64) -> Self {
        Self {
            client: NameClient::new(expendable, sources),
            names: Names::default(),
            kernel: KernelImage::read(),
            period,
            epoch_offset: clock::epoch_offset(),
        }
    }

    /// Starts the downloads that a window calls for, and waits so long for them.
    pub fn wait_for_downloads(&mut self, window: &Window, patience: Duration) {
        self.look_up_new_frames(window);
        self.take_downloads(patience);
    }

    fn take_downloads(&mut self, patience: Duration) {
        let arrived = self.client.arrivals(patience);
        if !arrived.is_empty() {
            self.names.known.retain(|(binary, _), _| !arrived.contains(binary));
        }
    }

    pub fn name<'a>(&'a mut self, window: &'a Window) -> Profile<'a> {
        // Windows join exactly, unless the wall clock has been set.
        let epoch_offset = clock::epoch_offset();
        if epoch_offset.abs_diff(self.epoch_offset) > MILLISECOND {
            self.epoch_offset = epoch_offset;
        }
        self.take_downloads(Duration::ZERO);
        let generated = self.look_up_new_frames(window);

        let mut modules = IndexSet::<_, RandomState>::default();
        let mut locations = IndexSet::<_, RandomState>::default();
        let Self { names, kernel, .. } = self;
        let place = |frame: &Frame| {
            let (module, location) = locate(*frame, window, names, kernel.as_ref(), &generated);
            let module = module.map(|module| modules.insert_full(module).0 as u32);
            locations.insert_full(Location { module, ..location }).0 as u32
        };
        let places: Vec<_> = window.frames.iter().map(place).collect();

        let (mut stacks, mut stack) = (SliceSet::default(), Vec::new());
        let renumber = |frames: &[u32]| {
            stack.clear();
            stack.extend(frames.iter().map(|frame| places[*frame as usize]));
            stacks.intern(&stack)
        };
        Profile {
            stack_numbers: window.stacks.iter().map(renumber).collect(),
            stacks,
            window,
            names,
            modules: modules.into_iter().collect(),
            locations: locations.into_iter().collect(),
            period: self.period,
            epoch_offset: self.epoch_offset,
        }
    }

    /// Returns the lines of generated code, which are not kept: a JIT reuses its addresses.
    fn look_up_new_frames(&mut self, window: &Window) -> HashMap<Frame, u32> {
        let mut new = HashMap::<u32, Vec<u64>>::default();
        for frame in &window.frames {
            if !self.names.known.contains_key(&(frame.code, frame.offset as u32)) {
                new.entry(frame.code).or_default().push(frame.offset);
            }
        }
        let mut generated = HashMap::default();
        for (id, mut offsets) in new {
            offsets.sort_unstable();
            match window.codes.get(&id).map(|code| &**code) {
                Some(Code::Elf { binary, file }) => {
                    let located = offsets.iter().filter_map(|o| {
                        Some((u32::try_from(*o).ok()?, binary.facts.locate(*o)?.1))
                    });
                    for batch in located.collect::<Vec<_>>().chunks(BATCH) {
                        let addresses = batch.iter().map(|(_, address)| *address).collect();
                        let Some(named) = self.client.name(binary, file, addresses) else { break };
                        let lines = self.names.add_all(&named);
                        self.names
                            .known
                            .extend(batch.iter().map(|(offset, _)| (id, *offset)).zip(lines));
                    }
                }
                Some(Code::Generated(jit)) => {
                    let named =
                        self.client.name_generated(jit, offsets.clone()).unwrap_or_default();
                    let frames = offsets.into_iter().map(|offset| Frame { code: id, offset });
                    generated.extend(frames.zip(self.names.add_all(&named)));
                }
                _ => {}
            }
        }
        generated
    }

    /// Call between windows.
    pub fn rest(&mut self) {
        if self.names.bytes() > MAX_NAME_BYTES {
            self.names = Names::default();
        }
        self.client.rest();
    }
}

fn locate<'a>(
    frame: Frame,
    window: &'a Window,
    names: &mut Names,
    kernel: Option<&'a KernelImage>,
    generated: &HashMap<Frame, u32>,
) -> (Option<Module<'a>>, Location) {
    let bare = |lines| Location { frame_type: FrameType::Native, module: None, address: 0, lines };
    let path = match window.codes.get(&frame.code).map(|code| &**code) {
        Some(Code::Elf { binary, .. }) => {
            if let Some((segment, address)) = binary.facts.locate(frame.offset) {
                let lines =
                    names.known.get(&(frame.code, frame.offset as u32)).copied().unwrap_or(0);
                let is_go =
                    names.lines(lines).first().is_some_and(|l| names.function(l.function).is_go);
                let module = Module {
                    path: &binary.path,
                    segment: *segment,
                    htlhash: &binary.facts.htlhash,
                    gnu_build_id: binary.facts.gnu_build_id.as_deref(),
                    go_build_id: binary.facts.go_build_id.as_deref(),
                };
                let frame_type = if is_go { FrameType::Go } else { FrameType::Native };
                return (Some(module), Location { frame_type, address, ..bare(lines) });
            }
            &binary.path
        }
        Some(Code::Unreadable { path, .. }) => path,
        Some(Code::Generated(_)) => {
            let lines = generated.get(&frame).copied().filter(|lines| *lines != 0);
            return (None, bare(lines.unwrap_or_else(|| names.add_plain("[generated]", ""))));
        }
        None if frame == Frame::CUT => return (None, bare(names.add_plain("[cut]", ""))),
        None => {
            let symbol = window.kernel_symbols.get(&frame.offset);
            let module =
                kernel.filter(|_| symbol.is_some_and(|s| s.in_image)).map(KernelImage::module);
            let lines = match symbol.filter(|symbol| !symbol.name.is_empty()) {
                Some(symbol) => names.add_plain(&symbol.name, &symbol.module),
                None if module.is_some() => 0,
                None => names.add_plain("[kernel]", ""),
            };
            let address = symbol.map_or(0, |symbol| symbol.address);
            return (module, Location { frame_type: FrameType::Kernel, address, ..bare(lines) });
        }
    };
    (None, bare(names.add_plain(&format!("{}+{:#x}", base_name(path), frame.offset), "")))
}
