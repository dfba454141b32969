//! Whether one agent keeps up with a large host. Real records go through the engine, the names and
//! the encoder again, with the times that 256 CPUs would give them.

use crate::measure::Timing;
use crate::table::{number, print_head, print_row};
use profiler_agent::app::Errands;
use profiler_agent::clock::{self, SECOND};
use profiler_agent::deliver::Parcel;
use profiler_agent::engine::{Engine, Intake, Taken};
use profiler_agent::expendable::Expendable;
use profiler_agent::export::OtlpEncoder;
use profiler_agent::limits::{Budget, MIB};
use profiler_agent::process::Event;
use profiler_agent::profile::{Counts, Outcome, Schedule};
use profiler_agent::sampler::{Sampler, Selection, Sizes};
use profiler_agent::symbolize::{DebugSources, Symbolizer};
use profiler_common::record::{Miss, Page, Sample};
use profiler_tests::process::{Running, Signal};
use profiler_tests::usage::family_cpu_time;
use profiler_tests::workload::{Workshop, real};

const CPUS: usize = 256;
const FREQUENCY: u32 = 99;
const RATE: u64 = CPUS as u64 * FREQUENCY as u64;
/// One sample in so many is a stack copy.
const COPY_EVERY: u64 = 50;
/// More than fit into a window, so that no window gets a record twice.
const WALKS: usize = 40_000;
const COPIES: usize = 600;
const TURNS_A_SECOND: u64 = 8;

struct Recorded {
    pages: Vec<Page>,
    miss: Option<Miss>,
    sample: Sample,
    kernel: Vec<u64>,
    user: Vec<u64>,
}

impl Recorded {
    fn play(&self, time: u64, cpu: u32, engine: &mut Engine) {
        let Self { pages, miss, kernel, user, .. } = self;
        let (sample, pages) = (&Sample { time, cpu, ..self.sample }, &Vec::from_iter(pages));
        engine.take_sample(Taken {
            sample,
            kernel,
            user,
            miss: miss.as_ref(),
            pages,
            context: None,
        });
    }
}

#[derive(Default)]
struct Tape {
    walks: Vec<Recorded>,
    copies: Vec<Recorded>,
}

/// Keeps the records on their way into the engine.
struct Tap<'a>(&'a mut Tape, &'a mut Engine);

impl Intake for Tap<'_> {
    fn take_events(&mut self, now: u64, events: impl Iterator<Item = Event>) {
        self.1.take_events(now, events);
    }

    fn take_sample(&mut self, taken: Taken) {
        let kind = if taken.miss.is_some() { &mut self.0.copies } else { &mut self.0.walks };
        kind.push(Recorded {
            pages: taken.pages.iter().copied().copied().collect(),
            miss: taken.miss.copied(),
            sample: *taken.sample,
            kernel: taken.kernel.into(),
            user: taken.user.into(),
        });
        self.1.take_sample(taken);
    }
}

pub fn report(timing: Timing) {
    profiler_agent::memory::configure_heap();
    let workshop = Workshop::compile("maze");
    let scripts = [
        format!("exec {}", real::PYTHON),
        "exec ./maze 40".into(),
        "exec ./maze 50".into(),
        "exec ./maze 60".into(),
    ];
    let workloads = scripts.map(|script| Running::start(&mut workshop.command(&script)));
    workloads.iter().for_each(|workload| workload.let_run(0.5));
    let selection = Selection::new(&workloads.each_ref().map(Running::pid), &[], false).unwrap();
    // Seldom enough that the maze has moved on between two samples.
    let (mut sampler, tables) = Sampler::load(1999, selection, None).unwrap();

    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let expendable = Expendable(runtime.handle().clone());
    let budget = Budget::new(200 * MIB, Sizes::new(CPUS, FREQUENCY).bytes()).unwrap();
    let schedule = Schedule {
        start: clock::now(),
        epoch_offset: clock::epoch_offset(),
        interval: Some(u64::from(timing.interval) * SECOND),
        end: u64::MAX,
        frequency: FREQUENCY,
        max_bytes: budget.window,
    };
    let mut engine = Engine::new(tables, schedule, budget);
    let mut errands = Errands::new(&budget, expendable.clone()).unwrap();
    let mut tape = Tape::default();
    sampler.cpus.start().unwrap();
    // Until the engine gets its answers, the kernel knows no process and copies every stack.
    while tape.copies.len() < COPIES {
        sampler.drain(&mut Tap(&mut tape, &mut engine));
        errands.sleep(clock::now() + SECOND / 200);
    }
    while tape.walks.len() < WALKS {
        let now = errands.turn(&mut engine, |engine| sampler.drain(&mut Tap(&mut tape, engine)));
        while engine.close_window(now).is_some() {}
        errands.sleep(engine.next_turn().min(now + SECOND / 10));
    }
    sampler.cpus.stop();
    workloads.iter().for_each(|workload| workload.signal(Signal::STOP));

    let sources = DebugSources { folders: vec![], debuginfod: None };
    let mut symbolizer = Symbolizer::new(expendable, sources, &budget);
    let encoder = OtlpEncoder::new(vec![], &[]);
    let (start, cpu_before) = (clock::now(), family_cpu_time(std::process::id()));
    let seconds = u64::from(timing.interval * timing.windows);
    let (mut counts, mut stacks, mut frames, mut sent) = (Counts::default(), 0, 0, 0);
    let mut numbers = 0..;
    for turn in 1..=seconds * TURNS_A_SECOND {
        let now = start + turn * SECOND / TURNS_A_SECOND;
        // In real time, so that caches cool down as they would.
        std::thread::sleep(std::time::Duration::from_nanos(now.saturating_sub(clock::now())));
        errands.turn(&mut engine, |engine| {
            engine.take_events(now, std::iter::empty());
            for number in numbers.by_ref().take((RATE / TURNS_A_SECOND) as usize) {
                let recorded = match number % COPY_EVERY {
                    0 => &tape.copies[(number / COPY_EVERY) as usize % COPIES],
                    _ => &tape.walks[number as usize % WALKS],
                };
                recorded.play(start + number * SECOND / RATE, number as u32 % CPUS as u32, engine);
            }
            now
        });
        sampler.name_kernel_frames(&mut engine);
        while let Some(window) = engine.close_window(now) {
            let profile = symbolizer.name(&window, || false);
            counts += &window.counts;
            (stacks, frames) = (stacks + profile.stack_count(), frames + profile.count_frames().0);
            let parcels = encoder.encode(&profile).into_iter().flat_map(Parcel::pack);
            sent += parcels.map(|parcel| parcel.gzip.len()).sum::<usize>();
            symbolizer.rest();
            profiler_agent::memory::release_free_heap();
        }
    }
    let used = family_cpu_time(std::process::id()) - cpu_before;

    let samples = counts.total() as f64;
    let figures = [
        ("Samples/s", samples / seconds as f64),
        ("Frames/sample", frames as f64 / samples),
        ("Distinct %", 100.0 * stacks as f64 / samples),
        ("Copied %", 100.0 * counts.copied as f64 / samples),
        ("Complete %", 100.0 * counts.of(Outcome::Complete) as f64 / samples),
        ("Sent KiB/s", sent as f64 / 1024.0 / seconds as f64),
        ("µs/sample", 1e6 * used / samples),
        ("% of a core", 100.0 * used / seconds as f64),
    ];
    print_head(&["CPUs"], &figures.map(|(title, _)| title));
    print_row(&[&CPUS.to_string()], figures.map(|(_, figure)| number(figure)));
}
