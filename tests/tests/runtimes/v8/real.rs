//! Real programs, against V8's own profiler in the same run.

use super::*;
use profiler_tests::otlp::Location;
use profiler_tests::workload::v8::{express, node, typescript};
use serde_json::Value;
use std::collections::HashMap;

/// Samples by the function that was running, which goes by its name and its file.
type Tally = HashMap<(String, String), f64>;

fn key(function: &str, file: &str) -> (String, String) {
    let function = if function.is_empty() { "<anonymous>" } else { function };
    (function.into(), file.trim_start_matches("file://").into())
}

/// The builtins that mostly do their work with no frame: inline caches, and the steps of a call.
fn is_frameless(builtin: &str) -> bool {
    ["IC", "_Call", "Baseline", "RecordWrite", "Equal", "ToBoolean"]
        .iter()
        .any(|part| builtin.contains(part))
}

/// Counts as V8 does: the collector apart, and other code for the function that called it. V8 leaves
/// out what is inlined in the top frame, and all of that frame under a builtin that has none.
fn tally_ours(profile: &Profile) -> Tally {
    let mut tally = Tally::new();
    for sample in profile.samples.iter().filter(|s| !s.has("v8::internal::Heap::CollectGarbage")) {
        let user = sample.locations.iter().filter(|location| location.frame_type != "kernel");
        let is_function =
            |location: &Location| location.frame_type == "v8js" && !location.lines[0].1.is_empty();
        let mut functions = user.enumerate().filter(|(_, location)| is_function(location));
        let line = match functions.next() {
            Some((0, top)) => top.lines.last(),
            Some((1, _)) if sample.functions().last().is_some_and(|leaf| is_frameless(leaf)) => {
                functions.next().map(|(_, caller)| &caller.lines[0])
            }
            other => other.map(|(_, location)| &location.lines[0]),
        };
        if let Some((function, file, _)) = line {
            *tally.entry(key(function, file)).or_default() += sample.times.len() as f64;
        }
    }
    tally
}

fn tally_theirs(profile: &Value) -> Tally {
    let nodes = profile["nodes"].as_array().unwrap();
    let by_id: HashMap<_, _> = nodes.iter().map(|node| (node["id"].as_u64(), node)).collect();
    let children = |node: &Value| node["children"].as_array().cloned().unwrap_or_default();
    let parents =
        nodes.iter().flat_map(|node| children(node).into_iter().map(move |id| (id.as_u64(), node)));
    let parents: HashMap<_, _> = parents.collect();
    let mut tally = Tally::new();
    for id in profile["samples"].as_array().unwrap() {
        let mut callers = std::iter::successors(Some(by_id[&id.as_u64()]), |node| {
            parents.get(&node["id"].as_u64()).copied()
        });
        if let Some(node) = callers.find(|node| node["callFrame"]["url"] != "") {
            let text = |field| node["callFrame"][field].as_str().unwrap();
            *tally.entry(key(text("functionName"), text("url"))).or_default() += 1.0;
        }
    }
    tally
}

/// Each of the ten hottest functions of either has the same share in the other, within four standard
/// errors and a quarter.
#[track_caller]
fn assert_agreement(ours: &Tally, theirs: &Tally) {
    let hottest = |tally: &Tally| {
        let mut keys: Vec<_> = tally.keys().cloned().collect();
        keys.sort_by(|one, other| tally[other].total_cmp(&tally[one]));
        keys[..10].to_vec()
    };
    let (mut keys, their_keys) = (hottest(ours), hottest(theirs));
    eprintln!(
        "{} of the ten hottest are the same",
        keys.iter().filter(|k| their_keys.contains(k)).count()
    );
    keys.extend(their_keys.iter().filter(|key| !keys.contains(key)).cloned().collect::<Vec<_>>());
    let differs = |key: &&(String, String)| {
        let [(our, our_error), (their, their_error)] = [ours, theirs].map(|tally| {
            let (count, all) =
                (tally.get(*key).copied().unwrap_or(0.0), tally.values().sum::<f64>());
            (count / all, count.sqrt() / all)
        });
        eprintln!("{:5.2}% {:5.2}% {}", 100.0 * our, 100.0 * their, key.0);
        (our - their).abs() > 4.0 * our_error.hypot(their_error) + 0.25 * our.max(their)
    };
    assert_eq!(keys.iter().filter(differs).collect::<Vec<_>>(), [] as [&(String, String); 0]);
}

fn compare(script: impl Fn(&str) -> String, runs: u32) {
    for release in RELEASES {
        let workshop = Workshop::build("");
        let script = script(&format!(
            "{} --cpu-prof --cpu-prof-interval=1100 --cpu-prof-dir=theirs",
            node(release)
        ));
        let profile =
            Profile::record_in(&workshop, &format!("for run in $(seq {runs}); do {script}; done"));
        let unnamed = profile.count(|sample| sample.has(STAND_IN));
        eprintln!("Node {release}: {:?}, {unnamed} with a stand-in", profile.counts);
        profile.assert_complete();
        let mut theirs = Tally::new();
        for file in std::fs::read_dir(workshop.path("theirs")).unwrap() {
            let json =
                serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
            tally_theirs(&json)
                .into_iter()
                .for_each(|(key, count)| *theirs.entry(key).or_default() += count);
        }
        // V8 goes by the clock on the wall, so it counts the waits in Node's own modules too.
        let [ours, theirs] = [tally_ours(&profile), theirs].map(|mut tally| {
            tally.retain(|(_, file), _| !file.starts_with("node:"));
            tally
        });
        assert_agreement(&ours, &theirs);
    }
}

#[test]
#[ignore = "slow: nine compiles"]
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
