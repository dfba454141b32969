//! The limits on memory and CPU time.

use profiler_tests::agent::{Counts, agent, start};
use profiler_tests::otlp::{self, Sample, all_samples};
use profiler_tests::process::{Running, Signal, family, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::usage::{self, MIB, Others};
use profiler_tests::wait_for;
use profiler_tests::workload::{CC, Workshop, distinct_plugins, plugin};
use std::collections::HashSet;

/// A daemon with the default memory limit.
struct Watched {
    agent: Running,
    receiver: Receiver,
    others: Others,
}

impl Watched {
    fn start(options: &str) -> Self {
        let (receiver, others) = (Receiver::start(0), Others::now());
        let mut command = agent(&["run", "--log-level=debug", "--otlp-endpoint", &receiver.url()]);
        Self { agent: start(command.args(options.split(' '))), receiver, others }
    }

    /// Returns the most that it held while a script ran, in MiB.
    fn during(&self, workshop: &Workshop, script: &str) -> f64 {
        let work = Running::start(
            &mut workshop.command(&format!("({script}) >/dev/null || echo failed; echo over")),
        );
        let mut most = 0.0;
        wait_for("the workload", || {
            most = self.held().max(most);
            work.stdout().contains("over").then_some(())
        });
        assert_eq!(work.stdout(), "over\n", "{}", work.stderr());
        most
    }

    fn held(&self) -> f64 {
        let (held, peak) = usage::memory(self.agent.pid(), &self.others);
        assert!(peak as f64 / MIB < 200.0, "the peak is {peak} bytes");
        held as f64 / MIB
    }

    /// What the descriptors of agent and readers lead to.
    fn files(&self) -> Vec<String> {
        let folders = family(self.agent.pid()).into_iter().map(|pid| format!("/proc/{pid}/fd"));
        let links = folders.filter_map(|folder| std::fs::read_dir(folder).ok()).flatten().flatten();
        links.filter_map(|link| Some(link.path().read_link().ok()?.to_str()?.into())).collect()
    }

    /// Asserts that each sample arrived.
    fn finish(self) -> (Vec<Sample>, String) {
        self.held();
        let log = self.agent.stop(Signal::TERM).stderr;
        let (counts, samples) = (Counts::all_in(&log), all_samples(&self.receiver.requests()));
        assert!(counts.iter().all(|counts| counts.lost == 0) && !log.contains("dropping"), "{log}");
        assert_eq!(otlp::count(&samples), counts.iter().map(|counts| counts.samples).sum::<u64>());
        (samples, log)
    }
}

#[test]
#[ignore = "slow: half a minute of new binaries"]
fn five_thousand_binaries_are_named_and_let_go() {
    let workshop =
        Workshop::build(&format!("{CC} $SRC/host.c -o host; {}", distinct_plugins(5000)));
    let watched = Watched::start("--frequency=999 --cpu-limit=100 --interval=1s");
    let most = watched.during(&workshop, "seq -f ./%g.so 5000 | xargs -P2 -n2500 ./host keep 4");
    let named = watched.receiver.count() + 2;
    wait_for("the names", || watched.agent.stderr().matches("exporting").nth(named).map(drop));
    run(&mut workshop.command("rm *.so"));
    wait_for("deleted files to be let go", || {
        let files = watched.files();
        (files.len() < 150 && !files.iter().any(|file| file.ends_with(".so (deleted)")))
            .then_some(())
    });
    let (samples, _) = watched.finish();
    let with_lines = samples.iter().flat_map(|sample| &sample.locations);
    let with_lines =
        with_lines.filter(|l| l.lines.iter().any(|line| line.0 == "work" && line.2 > 0));
    let files = with_lines.map(|location| &location.file).collect::<HashSet<_>>().len();
    eprintln!("{files} binaries with lines, in {most:.1} MiB");
    assert!(files > 4900);
}

#[test]
#[ignore = "slow: half a minute of new processes"]
fn memory_and_descriptors_level_off_under_100_000_short_processes() {
    let workshop = Workshop::build(&format!("{CC} -static $SRC/brood.c -o brood"));
    let watched = Watched::start("--frequency=99 --interval=1s");
    let [first, second] = [0; 2].map(|_| {
        (watched.during(&workshop, "./brood 25000 & ./brood 25000; wait"), watched.files().len())
    });
    eprintln!("MiB and descriptors after each half: {first:.1?}, {second:.1?}");
    assert!(second.0 < first.0 + 12.0 && second.1 < first.1 + 50);
    assert!(otlp::count(&watched.finish().0) > 200);
}

#[test]
fn fifty_thousand_distinct_stacks_in_one_interval() {
    let workshop = Workshop::compile("maze");
    let watched = Watched::start("--frequency=1999 --cpu-limit=100 --interval=1h");
    let most = watched.during(&workshop, "./maze 60 16000 & ./maze 60 16000; wait");
    let (samples, _) = watched.finish();
    let path = |sample: &Sample| sample.locations.iter().map(|l| l.address).collect::<Vec<_>>();
    let distinct = samples.iter().map(path).collect::<HashSet<_>>().len();
    eprintln!("{distinct} distinct stacks, in {most:.1} MiB");
    assert!(distinct > 50_000);
}

#[test]
#[ignore = "slow: writes a gigabyte"]
fn a_gigabyte_of_dwarf_costs_at_most_its_own_lines() {
    // Two million small units, and then a few thousand of the size that C++ gives.
    for more in ["", "g++ -g -fPIC -c $SRC/templates.cc"] {
        let workshop = Workshop::build(&format!(
            "{CC} -g $SRC/host.c -o host; {more}
            {} -g $(ls | grep '[.]o$') -lstdc++; objcopy --dump-section .debug_info=info work.so
            while [ $(stat -c %s info) -lt 4000000 ]; do cat info info >twice; mv twice info; done
            for i in $(seq $((1073741824 / $(stat -c %s info) + 1))); do cat info; done >huge
            objcopy --update-section .debug_info=huge work.so; rm huge",
            plugin("work", 64)
        ));
        let watched = Watched::start("--frequency=99 --cpu-limit=100 --interval=500ms");
        let most = watched.during(&workshop, "./host keep 2000 ./work.so");
        wait_for("the names", || {
            (watched.held() > 0.0 && watched.receiver.count() > 3).then_some(())
        });
        let (samples, log) = watched.finish();
        let in_file: Vec<_> = samples.iter().filter(|sample| sample.has("work")).collect();
        assert!(otlp::count(in_file.iter().copied()) > 150, "{log}");
        let lines = in_file[0].locations.iter().flat_map(|location| &location.lines);
        let has_line = |function| lines.clone().any(|line| line.0 == function && line.2 > 0);
        eprintln!("with lines: {}, in {most:.1} MiB", has_line("work"));
        assert!(has_line("main"));
    }
}

/// In percent of the host: so many milliseconds a second.
fn share(milliseconds: f64) -> f64 {
    milliseconds / 10.0 / aya::util::online_cpus().unwrap().len() as f64
}

#[test]
fn past_the_cpu_limit_lines_go_and_then_the_frequency_and_both_return() {
    // One file has its own DWARF, and the other a debug file.
    let workshop = Workshop::build(&format!(
        "{CC} $SRC/maze.c -o maze; {CC} -g $SRC/host.c -o host; {} -g
        objcopy --only-keep-debug work.so work.debug; objcopy -g --add-gnu-debuglink=work.debug work.so",
        plugin("work", 64)
    ));
    let watched =
        Watched::start(&format!("--frequency=4999 --interval=1s --cpu-limit={}", share(60.0)));
    let workload = Running::start(&mut workshop.command("exec ./maze 900"));
    watched.agent.wait_for("sampling at 4999 Hz, without lines");
    wait_for("a lower frequency", || {
        watched.agent.stderr().matches("without lines").nth(1).map(drop)
    });
    let late = Running::start(&mut workshop.command("exec ./host keep 1000000 ./work.so"));
    let late_lines = || {
        let before = watched.receiver.count();
        late.signal(Signal::CONT);
        late.let_run(0.3);
        late.signal(Signal::STOP);
        let sample = wait_for("its samples", || {
            all_samples(&watched.receiver.requests()[before..]).into_iter().find(|s| s.has("work"))
        });
        let lines = sample.locations.iter().flat_map(|location| &location.lines);
        ["main", "work"].map(|function| lines.clone().any(|l| l.0 == function && l.2 > 0))
    };
    assert_eq!(late_lines(), [false; 2]);
    workload.let_run(3.0);
    workload.signal(Signal::STOP);
    let used = workload.cpu_time();
    watched.agent.wait_for("sampling at 4999 Hz, with lines");
    assert_eq!(late_lines(), [true; 2]);

    let requests = watched.receiver.requests();
    let period = |request| otlp::profiles(request).next().unwrap().period as f64 / 1e9;
    let time = |request| {
        let samples = otlp::samples(request);
        let own = samples.iter().filter(|sample| sample.resource["service.name"] == "maze");
        otlp::count(own) as f64 * period(request)
    };
    assert!(requests.iter().any(|request| period(request) > 2.0 / 4999.0));
    let told: f64 = requests.iter().map(time).sum();
    assert!((told / used - 1.0).abs() < 0.1, "{told} s of {used}");
}
