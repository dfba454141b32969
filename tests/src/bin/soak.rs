//! One agent under process churn and fault after fault, on this machine's kernel. Fails if it grows,
//! miscounts, or does not get back to right stacks.

use clap::Parser;
use profiler_common::tables::Tables;
use profiler_tests::exporter::Exporter;
use profiler_tests::otlp;
use profiler_tests::process::{Running, Signal, family, run, send_signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::usage::{self, MIB};
use profiler_tests::wait_for;
use profiler_tests::workload::{CC, Workshop, is_whole_split};
use rustix::mm::{MapFlags, ProtFlags};
use std::os::fd::AsFd;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// Each turn runs a file that no process has run before, and deletes it.
const CHURN: &str = "while :; do n=$((n + 1)); { cat split; echo $n; } >brief-$n; chmod +x brief-$n
    ./brief-$n 10 >/dev/null; rm brief-$n; for i in 1 2 3 4 5; do /bin/true; done; sleep 0.2; done";
const FIGURES: [&str; 4] = ["MiB", "descriptors", "processes in map", "stretches in map"];
/// What the last third may have above the one before: a share of it, and so much for each figure.
const SLACK: (f64, [f64; 4]) = (0.1, [1.0, 20.0, 20.0, 200.0]);

#[derive(Parser)]
#[command(bin_name = "cargo xtask soak")]
struct Options {
    /// The agent remembers files for 10 minutes, so it only levels off after those
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    duration: Duration,
}

struct Soak {
    exporter: Exporter,
    receiver: Receiver,
    workshop: Workshop,
}

fn main() {
    let Options { duration } = Options::parse();
    let workshop = Workshop::build(&format!(
        "{CC} -static $SRC/split.c -o split; {CC} $SRC/hinder.c -o hinder"
    ));
    let receiver = Receiver::start(0);
    let exporter = Exporter::start(&format!("--otlp-endpoint={} --interval=2s", receiver.url()));
    let _churn = Running::start(&mut workshop.command(CHURN));
    let soak = Soak { exporter, receiver, workshop };

    let (start, mut rounds) = (Instant::now(), Vec::new());
    println!("minute\t{}\ttaken\tdropped", FIGURES.join("\t"));
    while start.elapsed() < duration {
        soak.recover_from(Soak::kill_readers);
        soak.recover_from(Soak::take_descriptors);
        soak.recover_from(Soak::stop);
        sleep(Duration::from_secs(20));
        let (figures, metrics) = (soak.figures(), soak.exporter.status.metrics());
        let [taken, dropped] = ["samples_taken", "samples_dropped"].map(|name| metrics.sum(name));
        let row = figures.map(|figure| format!("{figure:.0}")).join("\t");
        println!("{:.1}\t{row}\t{taken}\t{dropped}", start.elapsed().as_secs_f64() / 60.0);
        rounds.push(figures);
    }

    let metrics = soak.exporter.status.metrics();
    for kind in ["reader_killed", "no_descriptors", "stalled", "side_band_lost"] {
        println!("{kind}: {}", metrics.setbacks(kind));
        assert!(metrics.setbacks(kind) >= rounds.len() as f64);
    }
    assert!(metrics.dropped("ring_full") > 0.0);
    assert_eq!(metrics.dropped("ring_full"), metrics.sum("samples_dropped"));
    let (in_windows, _) = soak.exporter.stop();
    assert_eq!(otlp::count_once(&soak.receiver.requests()), in_windows);
    println!("all {in_windows} samples that reached the agent arrived, each once");
    assert_flat(&rounds);
}

fn assert_flat(rounds: &[[f64; 4]]) {
    let third = rounds.len() / 3;
    assert!(third > 0, "too short to tell whether the agent grows");
    for (index, name) in FIGURES.iter().enumerate() {
        let highest = |rounds: &[[f64; 4]]| rounds.iter().map(|r| r[index]).fold(0.0, f64::max);
        let thirds: Vec<_> = rounds.rchunks(third).map(highest).collect();
        assert!(
            thirds[0] <= thirds[1] * (1.0 + SLACK.0) + SLACK.1[index],
            "{name} grew: {thirds:?}"
        );
    }
}

impl Soak {
    /// A program that starts during the fault must get whole stacks again, and never a wrong one.
    fn recover_from(&self, fault: fn(&Self, &dyn Fn())) {
        let (name, mut seen) =
            (format!("victim-{}", fastrand::u32(..)), self.receiver.calls().len());
        let script =
            format!("{{ cat split; echo {name}; }} >{name}; chmod +x {name}; exec ./{name}");
        let victim = std::cell::OnceCell::new();
        fault(self, &|| {
            victim.get_or_init(|| Running::start(&mut self.workshop.command(&script))).let_run(0.2)
        });
        wait_for("a window with only whole stacks", || {
            let call = self.receiver.calls().get(seen)?.clone();
            seen += 1;
            let mut samples = otlp::samples(&call.request());
            samples.retain(|sample| sample.resource["service.name"] == name);
            let is_whole =
                |sample: &otlp::Sample| is_whole_split(&sample.functions()).expect("a wrong stack");
            let broken = samples.iter().filter(|sample| !is_whole(sample)).count();
            (broken == 0 && otlp::count(&samples) > 100).then_some(())
        });
        std::fs::remove_file(self.workshop.path(&name)).unwrap();
    }

    fn kill_readers(&self, work: &dyn Fn()) {
        for _ in 0..20 {
            for reader in family(self.exporter.agent.pid()).into_iter().skip(1) {
                send_signal(reader, Signal::KILL).ok();
            }
            work();
        }
    }

    fn take_descriptors(&self, work: &dyn Fn()) {
        let pid = self.exporter.agent.pid();
        let limit = |count: &str| {
            run(&mut self.workshop.command(&format!("./hinder descriptors {pid} {count}")))
        };
        limit("1");
        (0..15).for_each(|_| work());
        limit("$(ulimit -Hn)");
    }

    /// Both of its rings overflow meanwhile.
    fn stop(&self, work: &dyn Fn()) {
        self.exporter.agent.signal(Signal::STOP);
        run(&mut self.workshop.command("./hinder maps 20000"));
        sleep(Duration::from_secs(58));
        (0..10).for_each(|_| work());
        self.exporter.agent.signal(Signal::CONT);
    }

    fn figures(&self) -> [f64; 4] {
        let pid = self.exporter.agent.pid();
        let count = |pid| Some(std::fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count());
        let descriptors: usize = family(pid).into_iter().filter_map(count).sum();
        let (memory, (processes, stretches)) =
            (self.exporter.status.metrics().sum("memory_bytes"), map_entries(pid));
        [memory / MIB, descriptors as f64, processes as f64, stretches as f64]
    }
}

/// The processes and the stretches of rules in an agent's kernel tables.
fn map_entries(pid: u32) -> (usize, usize) {
    let is_tables = |map: &aya::maps::MapInfo| map.name() == b"TABLES";
    let map = usage::maps_of(pid).find(is_tables).unwrap().fd().unwrap();
    let (size, nowhere) = (size_of::<Tables>(), std::ptr::null_mut());
    // SAFETY: the map's one value is `Tables`, of which any bytes are valid. It is unmapped after use.
    unsafe {
        let start =
            rustix::mm::mmap(nowhere, size, ProtFlags::READ, MapFlags::SHARED, map.as_fd(), 0)
                .unwrap();
        let tables = &*start.cast::<Tables>();
        let processes = tables.tokens.iter().flatten().filter(|token| token.get() != 0).count();
        let stretches = tables.stretches.iter().flatten().filter(|s| s.key.get() != 0).count();
        rustix::mm::munmap(start, size).unwrap();
        (processes, stretches)
    }
}
