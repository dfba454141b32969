//! The sample types and links in files, in split requests and on the page.

use crate::memory::MIB;
use crate::{assert_near, record, workloads};
use profiler_tests::agent::{agent, start};
use profiler_tests::browser::Browser;
use profiler_tests::otlp::{self, Request};
use profiler_tests::process::{Running, run};
use profiler_tests::status::{LISTEN, Status};
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;

const ALL: &str = "--profile memory,off-cpu,cpu --frequency 500";
const WORK: &str = "./waits long 500; ./waits computes 300; ./grows small";

#[test]
fn each_format_has_each_type_in_its_unit() {
    let workshop = Workshop::build(&workloads());
    let output = |option| format!("$TEST_AGENT record {ALL} {option} -- ");
    let nested = ["-o a.folded", "-o a.svg", "-o a.pb.gz", ""].map(output).concat();
    let table =
        Running::start(&mut workshop.command(&format!("{nested} sh -c '{WORK}'"))).finish().stderr;
    let read = |name| std::fs::read_to_string(workshop.path(name)).unwrap();
    let folded = |name, function| -> f64 {
        let text = read(name);
        let lines = text.lines().filter(|line| line.contains(&format!(";main;{function}")));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    };
    assert_near("samples", folded("a.folded", "computes"), 150.0, 0.35);
    assert_near("nanoseconds", folded("a.off-cpu.folded", "hibernates"), 500e6, 0.2);
    assert_near("bytes", folded("a.memory.folded", "large"), 96.0 * MIB, 0.1);
    for (name, words) in [
        ("a.svg", " s of CPU time"),
        ("a.off-cpu.svg", " s of off-CPU time"),
        ("a.memory.svg", " MiB of memory growth"),
    ] {
        assert!(read(name).contains(words), "{name}");
    }
    let pprof = |options: &str, function: &str| -> f64 {
        let top = run(&mut workshop.command(&format!("$GO tool pprof -top {options} a.pb.gz")));
        let row = top.lines().find(|line| line.ends_with(&format!(" {function}"))).expect(&top);
        row.split_whitespace()
            .nth(3)
            .unwrap()
            .trim_end_matches(char::is_alphabetic)
            .parse()
            .unwrap()
    };
    assert_near("the default", pprof("-unit=ms", "computes"), 300.0, 0.35);
    assert_near("off_cpu", pprof("-unit=ms -sample_index=off_cpu", "hibernates"), 500.0, 0.2);
    assert_near("memory_growth", pprof("-unit=MB -sample_index=memory_growth", "large"), 96.0, 0.1);
    assert!(
        table.contains(" MiB  grows            large\n") && table.contains("nanosleep\n"),
        "{table}"
    );
    check_types(&Browser::start(), &format!("file://{}", workshop.path("profile.html").display()));
}

/// A function's total in the page's table, in milliseconds or MiB.
#[track_caller]
fn shown(browser: &Browser, function: &str) -> f64 {
    let text =
        browser.text(&format!("#functions tr:has(button[title^='{function}\\a ']) td:last-child"));
    let [number, unit, ..] = text.split(' ').collect::<Vec<_>>()[..] else { return 0.0 };
    number.parse::<f64>().unwrap() * if unit == "s" { 1000.0 } else { 1.0 }
}

fn check_types(browser: &Browser, url: &str) {
    browser.open(url);
    wait_for("the samples", || browser.text("#filters").contains("grows").then_some(()));
    assert_eq!(browser.texts("#types button:not([hidden])"), ["CPU", "Off-CPU", "Wall", "Memory"]);
    browser.click("select[name=process] option[value=waits]");
    let running = shown(browser, "computes");
    browser.click("#types [name=off-cpu]");
    assert_near("asleep", shown(browser, "hibernates"), 500.0, 0.2);
    let waiting = shown(browser, "computes");
    browser.click("#types [name=wall]");
    assert_near("wall time", shown(browser, "computes"), running + waiting, 0.02);
    assert!(
        browser.text("#summary").contains(" of wall time in ")
            && shown(browser, "hibernates") > 490.0
    );
    browser.click("select[name=process] option[value='']");
    browser.click("#types [name=memory]");
    browser.open(&browser.url());
    assert_near("grown", shown(browser, "large"), 96.0, 0.1);
    assert!(browser.text("#summary").contains(" MiB/s on average."));
}

#[test]
fn the_page_shows_each_type_and_filters_by_trace() {
    let workshop = Workshop::build(&workloads());
    let mut command = agent(&[
        "run",
        LISTEN,
        "--interval=500ms",
        "--cpu-limit=100",
        "--exclude=executable=*chrom*",
    ]);
    let agent = start(command.args(ALL.split(' ')));
    run(&mut workshop.command(WORK));
    let (status, trace) = (Status::of(&agent), "02".repeat(16));
    let program = Running::start(&mut workshop.command("exec ./spans"));
    let samples = || status.json(&agent, "graph", &format!("trace={trace}"))["samples"].as_u64();
    wait_for("the trace", || (samples() > Some(50)).then_some(()));
    let pprof = |query: &str, view: &str| {
        let url = format!(
            "http://{}/debug/pprof/profile?token={}&{query}",
            status.0,
            Status::token(&agent)
        );
        run(workshop
            .command(&format!("$GO tool pprof -symbolize=none {view} '{url}'"))
            .env("PPROF_TMPDIR", "."))
    };
    let tags = pprof(&format!("seconds=1&trace={trace}"), "-tags");
    assert!(tags.contains(&trace) && tags.contains("/2") && !tags.contains("/1"), "{tags}");
    let top = pprof("seconds=1&type=off-cpu&process=spans", "-top -unit=ms");
    assert!(top.contains("Type: off_cpu") && top.contains("sigwait"), "{top}");
    drop(program);

    let browser = Browser::start();
    check_types(&browser, &Status::link(&agent));
    browser.click("#types [name=cpu]");
    assert!(shown(&browser, "span_1") > 0.0 && browser.texts("#traces option").len() == 4);
    browser.press("#trace", &trace);
    assert!(shown(&browser, "span_2") > 0.0 && shown(&browser, "span_1") == 0.0);
}

#[test]
fn halves_of_a_request_keep_values_and_links_with_their_samples() {
    let workshop = Workshop::build(&workloads());
    record(&workshop, &format!("{ALL} -- sh -c '{WORK}; timeout 1 ./spans || true'"));
    let whole = otlp::read_file(&workshop.path("a.otlp"));
    let sums = |requests: &[Request]| {
        let mut sums = std::collections::BTreeMap::<_, (usize, usize)>::new();
        for sample in otlp::all_samples(requests) {
            let sum =
                sums.entry((sample.functions().join(";"), sample.kind, sample.link)).or_default();
            *sum = (sum.0 + sample.times.len(), sum.1 + sample.total);
        }
        sums
    };
    let halve = |request: &Request| profiler_agent::export::halve(request).unwrap();
    let quarters = Vec::from_iter(halve(&whole).iter().flat_map(halve));
    quarters.iter().for_each(otlp::assert_conforms);
    assert!(sums(&quarters).keys().any(|(_, _, link)| link.is_some()));
    assert!(sums(&quarters) == sums(&[whole]));
}
