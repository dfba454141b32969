//! How quickly the page answers with an hour of a busy 64-CPU host in its history. Stacks are
//! recorded from real programs, and crossed with each other so that new ones keep coming.

use crate::table::{median, number, print_head, print_row};
use clap::Parser;
use profiler_agent::clock::{self, SECOND};
use profiler_agent::expendable::Expendable;
use profiler_agent::export::Sink;
use profiler_agent::history::{LEAVES, RARE};
use profiler_agent::limits::{Budget, Effort, MIB};
use profiler_agent::page::{self, Page};
use profiler_agent::profile::{KernelSymbol, Outcome, Owner, Resource, Window};
use profiler_agent::sampler::Sizes;
use profiler_agent::status::{self, Listen};
use profiler_agent::symbolize::{DebugSources, Symbolizer};
use profiler_common::record::Sample;
use profiler_tests::agent::{FAST, record};
use profiler_tests::browser::Browser;
use profiler_tests::status::Status;
use profiler_tests::workload::{CC, Workshop, real};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

const CPUS: u64 = 64;
const FREQUENCY: u32 = 19;
const INTERVAL: u64 = 10 * SECOND;
const WINDOWS: u64 = 360;
const SAMPLES_A_WINDOW: u64 = CPUS * FREQUENCY as u64 * INTERVAL / SECOND;
/// Of each program, each with a few processes and threads.
const SERVICES: u32 = 4;
const TRIES: usize = 9;

/// Clicks a frame and then the root, and times each up to the frame that shows it.
const ZOOM: &str = "return (async () => {
    const [canvas, times] = [document.querySelector('#flame canvas'), []];
    const { left, top, width } = canvas.getBoundingClientRect();
    for (let turn = 0; times.length < 40 && turn < 200; turn++) {
        const [before, start] = [location.hash, performance.now()];
        const row = before.includes('zoom') ? 0 : 1 + turn % 5;
        const place = { clientX: left + width * (turn * 0.618 % 1), clientY: top + 20 * row + 10 };
        canvas.dispatchEvent(new MouseEvent('click', place));
        await new Promise(done => requestAnimationFrame(() => setTimeout(done)));
        if (location.hash !== before) times.push(performance.now() - start);
    }
    return times;
})()";

#[derive(Default)]
struct Tape {
    functions: Vec<String>,
    /// For each sample, its process and its functions from the root on.
    samples: Vec<(String, Vec<usize>)>,
    /// For each function, the samples that have it, and where.
    places: Vec<Vec<(usize, usize)>>,
}

impl Tape {
    fn record() -> Self {
        let workshop = Workshop::build(&format!("{}; {CC} $SRC/maze.c -o maze", real::PREPARE));
        let script = format!(
            "timeout 4 {} || true; ./maze 40 3000; ({}); ({}); {}",
            real::PYTHON,
            real::http_server("./go-server", 4),
            real::CPP_BUILD,
            real::CARGO_BUILD.replace("${CARGO:-cargo}", "timeout 10 ${CARGO:-cargo}") + " || true"
        );
        let (mut tape, mut numbers) = (Self::default(), HashMap::new());
        for stack in record(FAST, &workshop.command(&script)).stacks {
            let number = |name: &String| {
                *numbers.entry(name.clone()).or_insert_with(|| {
                    tape.functions.push(name.clone());
                    tape.functions.len() - 1
                })
            };
            let calls: Vec<_> = stack.user.iter().chain(&stack.kernel).map(number).collect();
            tape.samples.extend((0..stack.count).map(|_| (stack.process.clone(), calls.clone())));
        }
        tape.places = vec![Vec::new(); tape.functions.len()];
        for (sample, (_, calls)) in tape.samples.iter().enumerate() {
            calls.iter().enumerate().for_each(|(at, call)| tape.places[*call].push((sample, at)));
        }
        tape
    }

    /// A recorded stack that goes on, from some of its calls, as others did from that function.
    fn cross(&self, random: &mut fastrand::Rng) -> (&str, Vec<usize>) {
        let (process, calls) = random.choice(&self.samples).unwrap();
        let mut calls = calls.clone();
        for _ in 0..3 {
            let Some(at) = random.choice(calls.len() / 2..calls.len()) else { break };
            let (other, from) = *random.choice(&self.places[calls[at]]).unwrap();
            calls.splice(at.., self.samples[other].1[from..].iter().copied());
        }
        (process, calls)
    }

    fn window(&self, number: u64, epoch_offset: i64, random: &mut fastrand::Rng) -> Window {
        let start = (number + 1) * INTERVAL;
        let effort = Effort { frequency: FREQUENCY, lines: true };
        let mut window = Window::new(start..start + INTERVAL, effort, epoch_offset);
        let mut owners = HashMap::new();
        for index in 0..SAMPLES_A_WINDOW {
            let (process, calls) = self.cross(random);
            let (service, thread) = (random.u32(..SERVICES), random.u8(..4));
            let owner = owners.entry((process, service)).or_insert_with(|| {
                let resource =
                    Resource { service: format!("{process}-{service}"), ..<_>::default() };
                Arc::new(Owner { name: process.into(), resource, ..Owner::kernel() })
            });
            // Each process is replaced once a minute.
            let pid = 1 + service + SERVICES * (number as u32 / 6);
            let mut sample =
                Sample { pid, tid: 4 * pid + u32::from(thread), ..bytemuck::Zeroable::zeroed() };
            (sample.time, sample.thread_name[0]) =
                (start + index * INTERVAL / SAMPLES_A_WINDOW, b'a' + thread);
            let mut stack =
                calls.iter().rev().map(|call| window.kernel_frame(*call as u64)).collect();
            window.add(&sample, owner.clone(), &mut stack, Outcome::Complete);
        }
        // The kernel's frames are the ones that need no file for their names.
        window.name_kernel_frames(|address| {
            let name = self.functions[address as usize].as_str().into();
            Arc::new(KernelSymbol { name, module: "".into(), address, in_image: false }.into())
        });
        window
    }
}

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    page: page::Options,
}

fn milliseconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64() * 1e3
}

/// In bytes, since the last call.
fn resident_peak() -> u64 {
    profiler_agent::memory::release_free_heap();
    let peak = procfs::process::Process::myself().unwrap().status().unwrap().vmhwm.unwrap();
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    peak << 10
}

/// Of a graph's CPU time, what is in stacks that do not end in `[rare calls]`.
fn whole_share(graph: &Value) -> f64 {
    let weights = graph["weights"].as_array().unwrap().iter().enumerate();
    let (mut all, mut rare) = (0.0, 0.0);
    for (node, weight) in weights.filter(|(node, _)| graph["tree"]["parents"][node] != LEAVES) {
        all += weight.as_f64().unwrap();
        rare += weight.as_f64().filter(|_| graph["tree"]["calls"][node] == RARE).unwrap_or(0.0);
    }
    1.0 - rare / all
}

fn print_times(name: &str, nodes: Option<usize>, times: &[f64]) {
    let longest = times.iter().copied().fold(0.0, f64::max);
    let nodes = nodes.map_or(String::new(), |nodes| nodes.to_string());
    print_row(&[name], [nodes, number(median(times.iter().copied())), number(longest)]);
}

pub fn report() {
    profiler_agent::memory::configure_heap();
    let tape = Tape::record();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime.unwrap();
    let mut budget = Budget::new(200 * MIB, Sizes::new(CPUS as usize, FREQUENCY).bytes()).unwrap();
    let (share, heap_before) = (budget.export_queue, profiler_agent::memory::heap_in_use());
    let options = Flags::parse_from(["", "--no-token"]).page;
    let page = Arc::new(Page::new(&options, true, false, &[], &mut budget).unwrap().unwrap());
    page.start(|| ()).unwrap();
    let serving = status::serve(Listen::parse("0").ok(), Arc::default(), Some(page.clone()));
    let server = Status(runtime.block_on(serving).unwrap().unwrap().to_string());
    let sources = DebugSources { folders: vec![], debuginfod: None };
    let mut symbolizer = Symbolizer::new(Expendable(runtime.handle().clone()), sources, &budget);

    let epoch_offset = clock::epoch_offset() + clock::now() as i64 - (WINDOWS * INTERVAL) as i64;
    let (mut sinks, mut random) = (page.sinks(), fastrand::Rng::with_seed(64));
    let (mut stacks, mut frames, mut handing, mut storing) = (0, 0, Vec::new(), Vec::new());
    resident_peak();
    let resident_before = resident_peak();
    for number in 0..WINDOWS {
        let window = tape.window(number, epoch_offset, &mut random);
        let profile = symbolizer.name(&window, || false);
        (stacks, frames) = (stacks + profile.stack_count(), frames + profile.count_frames().0);
        handing.push(milliseconds(|| sinks.take(&profile).unwrap()));
        // The answer comes when the window has been stored.
        storing.push(milliseconds(|| drop(server.get("/api/overview?last=1"))));
    }
    let peak = resident_peak() - resident_before;
    drop(symbolizer);
    let held = profiler_agent::memory::heap_in_use() - heap_before;
    let graph = |query: &str| -> Value { serde_json::from_str(&server.get(query).1).unwrap() };
    let hour = graph("/api/graph");
    let samples = hour["samples"].as_u64().unwrap();
    assert_eq!(samples, WINDOWS * SAMPLES_A_WINDOW);
    let samples = samples as f64;
    let figures = [
        ("Samples", samples),
        ("Frames/sample", frames as f64 / samples),
        ("Distinct % in a window", 100.0 * stacks as f64 / samples),
        ("Whole % of the hour", 100.0 * whole_share(&hour)),
        ("Coarsest s", graph("/api/overview")["coarsest"].as_f64().unwrap() / 1e3),
        ("Held MiB", held as f64 / MIB as f64),
        ("Peak MiB", peak as f64 / MIB as f64),
        ("Share MiB", share as f64 / MIB as f64),
    ];
    print_head(&["CPUs"], &figures.map(|(title, _)| title));
    print_row(&[&CPUS.to_string()], figures.map(|(_, figure)| number(figure)));
    println!();

    print_head(&["Step"], &["Nodes", "Median ms", "Longest ms"]);
    print_times("Handing a window over", None, &handing);
    print_times("Storing a window", None, &storing);
    let nodes = |query| Some(graph(query)["weights"].as_array()?.len());
    for (name, query) in [
        ("Timeline of the hour", "/api/overview"),
        ("Graph of the hour", "/api/graph"),
        ("Graph of one service", "/api/graph?service=rustc-0"),
        ("Graph of 5 minutes", "/api/graph?last=5m"),
    ] {
        print_times(
            name,
            nodes(query),
            &[(); TRIES].map(|()| milliseconds(|| drop(server.get(query)))),
        );
    }
    let browser = Browser::start();
    for (name, view) in [("Zoom", ""), ("Zoom, inverted", "inverted=1")] {
        browser.open(&format!("http://{}/#{view}", server.0));
        let times: Vec<f64> = serde_json::from_value(browser.run(ZOOM, json!([]))).unwrap();
        print_times(name, nodes("/api/graph"), &times);
    }
}
