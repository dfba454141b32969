//! Real programs, against V8's own profiler in the same run.

use super::*;
use profiler_tests::marks::assert_same_hottest;
use profiler_tests::otlp::Location;
use profiler_tests::workload::v8::{express, node, typescript};
use serde_json::Value;
use std::collections::HashMap;

/// V8's profiler cannot see what Maglev has inlined. With the last two, it names builtins.
const FLAGS: &str = "--cpu-prof --cpu-prof-interval=1100 --cpu-prof-dir=theirs --no-maglev-inlining \
    --no-prof-browser-mode --no-short-builtin-calls";

/// Samples by the function that was running.
type Tally = HashMap<String, u64>;

/// V8 goes by the clock on the wall, and so counts the waits in Node's own modules too.
fn add(tally: &mut Tally, function: &str, file: &str, samples: usize) {
    let function = if function.is_empty() { "<anonymous>" } else { function };
    if !file.starts_with("node:") {
        let key = format!("{function} {}", file.rsplit('/').next().unwrap());
        *tally.entry(key).or_default() += samples as u64;
    }
}

/// Whether a builtin often works with no frame: inline caches, the steps of a call, and the fast paths
/// of operators. V8 then skips the function that called it, so neither profiler's samples count.
fn may_be_frameless(builtin: &str) -> bool {
    let parts = "IC Load Store Call Baseline RecordWrite Equal ToBoolean StringAdd NumberToString";
    parts.split(' ').any(|part| builtin.contains(part))
        && !builtin.ends_with("Handler")
        && !builtin.contains("CallApi")
}

/// Counts as V8 does: the collector apart, and other code for the function that called it. Before
/// Node 26, V8 leaves out what is inlined in the leaf.
fn tally_ours(profile: &Profile, release: u32) -> Tally {
    let mut tally = Tally::new();
    for sample in profile.samples.iter().filter(|s| !s.has("v8::internal::Heap::CollectGarbage")) {
        let user = sample.locations.iter().filter(|location| location.frame_type != "kernel");
        let builtin =
            |(name, ..): &Line| name.strip_prefix("Builtins_").is_some_and(may_be_frameless);
        let is_function =
            |location: &Location| location.frame_type == "v8js" && !location.lines[0].1.is_empty();
        let sure = user.take_while(|location| !location.lines.iter().any(builtin));
        if let Some((depth, top)) = sure.enumerate().find(|(_, location)| is_function(location)) {
            let inlined = if depth == 0 && release < 26 { top.lines.len() - 1 } else { 0 };
            add(&mut tally, &top.lines[inlined].0, &top.lines[inlined].1, sample.times.len());
        }
    }
    tally
}

fn tally_theirs(profile: &Value, tally: &mut Tally) {
    let nodes = profile["nodes"].as_array().unwrap();

    let children = |node: &Value| node["children"].as_array().cloned().unwrap_or_default();
    let parents =
        nodes.iter().flat_map(|node| children(node).into_iter().map(move |id| (id.as_u64(), node)));
    let parents: HashMap<_, _> = parents.collect();
    // Its list of samples also has one for each deoptimization.
    for leaf in nodes {
        let text = |node: &Value, field| node["callFrame"][field].as_str().unwrap().to_owned();
        let mut callers =
            std::iter::successors(Some(leaf), |node| parents.get(&node["id"].as_u64()).copied())
                .map(|node| (text(node, "functionName"), text(node, "url")));
        let top = callers.find(|(function, file)| !file.is_empty() || may_be_frameless(function));
        if let Some((function, file)) = top.filter(|(_, file)| !file.is_empty()) {
            add(tally, &function, &file, leaf["hitCount"].as_u64().unwrap() as usize);
        }
    }
}

fn compare(script: impl Fn(&str) -> String, runs: u32) {
    for release in RELEASES {
        let workshop = Workshop::build("");
        let script = script(&format!("{} {FLAGS}", node(release)));
        let profile =
            Profile::record_in(&workshop, &format!("for run in $(seq {runs}); do {script}; done"));
        let unnamed = profile.count(|sample| sample.has(STAND_IN));
        eprintln!("Node {release}: {:?}, {unnamed} with a stand-in", profile.counts);
        profile.assert_complete();
        let mut theirs = Tally::new();
        for file in std::fs::read_dir(workshop.path("theirs")).unwrap() {
            let json =
                serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
            tally_theirs(&json, &mut theirs);
        }
        assert_same_hottest(&tally_ours(&profile, release), &theirs);
    }
}

#[test]
#[ignore = "slow: twelve compiles"]
fn the_typescript_compiler_agrees_with_cpu_prof() {
    compare(typescript, 3);
}

#[test]
#[ignore = "slow: serves for half a minute"]
fn an_express_server_agrees_with_cpu_prof() {
    compare(|node| express(node, 8), 1);
}

#[test]
fn an_express_server_has_whole_stacks() {
    let profile = Profile::record(&express(&node(24), 2));
    profile.assert_complete();
    profile.assert_most(
        10,
        1.0,
        |s| s.has("renderRow") && !s.has(STAND_IN),
        |s| s.has("listProducts") && s.has("_start"),
    );
}
