//! Turns a window's frames into named locations, asking the name reader for those not seen before.

mod collector;
mod debug_files;
mod debuginfod;
mod elf_names;
mod examine;
mod inflate;
mod name_client;
mod names;
mod outline;
mod perf_map;
mod profile;
mod symbol_index;
mod symbols;

pub use collector::NameCollector;
pub use debuginfod::{Cache, Debuginfod};
pub use elf_names::ElfNames;
pub use examine::{Examination, Examiner};
pub use name_client::DebugSources;
pub use names::{Function, Line};
pub use perf_map::{Jit, PerfMap, PerfMapPlace};
pub use profile::{FrameType, Location, Module, Profile};

use crate::binary::{Segment, base_name};
use crate::expendable::Expendable;
use crate::limits::{Budget, Recovery};
use crate::profile::{Code, Frame, SliceSet, Window};
use crate::reader::Detail;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use name_client::NameClient;
use names::Names;
use sha2::{Digest, Sha256};
use std::time::Duration;

/// So that no one request takes long.
const BATCH: usize = 4096;

pub struct Symbolizer {
    client: NameClient,
    names: Names,
    kernel: Option<KernelImage>,
    /// When the names have grown past this, they are forgotten and found again as they are needed.
    max_name_bytes: usize,
    /// Whether the last window was to have lines.
    lines: bool,
    recovery: Recovery,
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
    pub fn new(expendable: Expendable, sources: DebugSources, budget: &Budget) -> Self {
        Self {
            client: NameClient::new(budget.name_reader, expendable, sources),
            names: Names::default(),
            kernel: KernelImage::read(),
            max_name_bytes: budget.names,
            lines: true,
            recovery: Recovery::default(),
        }
    }

    /// Starts the downloads that a window calls for, and waits so long for them.
    pub fn wait_for_downloads(&mut self, window: &Window, patience: Duration) {
        self.look_up_new_frames(window, || false);
        self.take_downloads(patience);
    }

    fn take_downloads(&mut self, patience: Duration) {
        let arrived = self.client.arrivals(patience);
        if !arrived.is_empty() {
            self.names.forget(|binary| arrived.contains(&binary));
        }
    }

    /// While `hurried` holds, addresses that are new stay unnamed.
    pub fn name<'a>(&'a mut self, window: &'a Window, hurried: impl Fn() -> bool) -> Profile<'a> {
        self.take_downloads(Duration::ZERO);
        if !std::mem::replace(&mut self.lines, window.effort.lines) && self.lines {
            let lacking = std::mem::take(&mut self.names.lacking_lines);
            self.names.forget(|binary| lacking.contains(&binary));
            self.client.close_those_without_lines();
        }
        if self.recovery.is_due() {
            self.client.forget_failures();
            self.names = Names::default();
            self.client.close_all();
        }
        let generated = self.look_up_new_frames(window, hurried);
        self.names.begin_window();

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
        }
    }

    /// Returns the lines of generated code, which are not kept: a JIT reuses its addresses.
    fn look_up_new_frames(
        &mut self,
        window: &Window,
        hurried: impl Fn() -> bool,
    ) -> HashMap<Frame, u32> {
        self.names.end_window();
        let mut new = HashMap::<u32, Vec<u64>>::default();
        for frame in &window.frames {
            if frame.code != Frame::SOURCE && !self.names.recall(frame.code, frame.offset as u32) {
                new.entry(frame.code).or_default().push(frame.offset);
            }
        }
        let mut generated = HashMap::default();
        let detail = if self.lines { Detail::Lines } else { Detail::Functions };
        for (id, mut offsets) in new.into_iter().take_while(|_| !hurried()) {
            offsets.sort_unstable();
            match window.codes.get(&id).map(|code| &**code) {
                Some(Code::Elf { binary, file }) => {
                    self.names.lacking_lines.extend((!self.lines).then_some(id));
                    let located = offsets.iter().filter_map(|o| {
                        Some((u32::try_from(*o).ok()?, binary.facts.locate(*o)?.1))
                    });
                    for batch in located.collect::<Vec<_>>().chunks(BATCH) {
                        let addresses = batch.iter().map(|(_, address)| *address).collect();
                        let Some(named) = self.client.name(binary, file, addresses, detail) else {
                            break;
                        };
                        self.names.learn(id, batch, &named);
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
        self.names.end_window();
        if self.names.bytes() > self.max_name_bytes {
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
    let bare = |lines| Location {
        frame_type: FrameType::Native,
        module: None,
        address: 0,
        lines,
        named: false,
    };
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
                return (
                    Some(module),
                    Location { frame_type, address, named: lines != 0, ..bare(lines) },
                );
            }
            &binary.path
        }
        Some(Code::Unreadable { path, .. }) => path,
        Some(Code::Generated(_)) => {
            let lines = generated.get(&frame).copied().filter(|lines| *lines != 0);
            let location = bare(lines.unwrap_or_else(|| names.add_plain("[generated]", "")));
            return (None, Location { named: lines.is_some(), ..location });
        }
        None if frame.code == Frame::SOURCE
            && let Some(source) = window.sources.get(&frame.offset) =>
        {
            let (frame_type, named) =
                (FrameType::Runtime(source.runtime), !source.lines.is_empty());
            let lines = match named {
                true => names.add_source(&source.lines),
                false => names.add_plain(&format!("[{}]", frame_type.name()), ""),
            };
            return (None, Location { frame_type, named, ..bare(lines) });
        }
        None if let Some(mark) = frame.mark() => return (None, bare(names.add_plain(mark, ""))),
        None => {
            let symbol = window.kernel_symbol(frame.offset);
            let module =
                kernel.filter(|_| symbol.is_some_and(|s| s.in_image)).map(KernelImage::module);
            let named = symbol.is_some_and(|symbol| !symbol.name.is_empty());
            let lines = match symbol.filter(|_| named) {
                Some(symbol) => names.add_plain(&symbol.name, &symbol.module),
                None if module.is_some() => 0,
                None => names.add_plain("[kernel]", ""),
            };
            let address = symbol.map_or(0, |symbol| symbol.address);
            return (
                module,
                Location { frame_type: FrameType::Kernel, address, named, ..bare(lines) },
            );
        }
    };
    (None, bare(names.add_plain(&format!("{}+{:#x}", base_name(path), frame.offset), "")))
}
