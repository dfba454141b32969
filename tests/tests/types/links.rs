//! The spans and labels that threads publish, and what their processes say of themselves.

use profiler_tests::exporter::Exporter;
use profiler_tests::otlp::{self, Sample};
use profiler_tests::process::{Running, Signal};
use profiler_tests::receiver::Receiver;
use profiler_tests::wait_for;
use profiler_tests::workload::{CC, Workshop};

const LABEL: &str = "process.context.label.";

pub fn spans_in_one_file() -> String {
    format!("{CC} -rdynamic $SRC/spans.c $SRC/span_library.c -o spans")
}

/// Exports a program until there are so many CPU samples from after its first linked one.
fn watch(workshop: &Workshop, command: &str, count: u64) -> Vec<Sample> {
    let receiver = Receiver::start(0);
    let exporter = Exporter::start(&format!("--otlp-endpoint {}", receiver.url()));
    let program = Running::start(&mut workshop.command(&format!("exec {command}")));
    let since_found = || {
        let mut samples = otlp::all_samples(&receiver.requests());
        let linked = samples.iter().filter(|sample| sample.link.is_some());
        let first = *linked.flat_map(|sample| &sample.times).min()?;
        samples.iter_mut().for_each(|sample| sample.times.retain(|time| *time >= first));
        Some(samples).filter(|all| otlp::count(all.iter().filter(|s| s.kind == "samples")) >= count)
    };
    let samples = wait_for("linked samples", || {
        exporter.let_export(200.0);
        assert!(program.cpu_time() < 20.0, "{command} has no links");
        since_found()
    });
    receiver.requests().iter().for_each(otlp::assert_conforms);
    samples
}

fn link(id: u8) -> Option<(Vec<u8>, Vec<u8>)> {
    Some((vec![id; 16], vec![id; 8]))
}

#[track_caller]
fn assert_links(model: &str, samples: &[Sample]) {
    let (mut inside, mut right) = (0, 0);
    for id in 1..=4 {
        let own = Vec::from_iter(samples.iter().filter(|s| s.has(&format!("span_{id}"))));
        assert!(
            own.iter().all(|s| s.link.is_none() || s.link == link(id)),
            "{model}: a wrong link"
        );
        let routes = own.iter().filter_map(|s| s.attributes.get(&format!("{LABEL}http.route")));
        assert_eq!(
            Vec::from_iter(std::collections::BTreeSet::from_iter(routes)),
            [&format!("/{id}")]
        );
        inside += otlp::count(own.iter().copied());
        right += otlp::count(own.into_iter().filter(|sample| sample.link.is_some()));
    }
    println!("{model}: {right} of {inside} samples have their link");
    assert!(inside >= 200 && right * 100 >= inside * 99, "{model}: {right} of {inside}");
    for outside in ["between_spans", "in_invalid_span", "never_in_a_span"] {
        let links = Vec::from_iter(samples.iter().filter(|s| s.has(outside)).map(|s| &s.link));
        assert!(!links.is_empty() && links.iter().all(|link| link.is_none()), "{model}: {outside}");
    }
}

#[test]
fn samples_have_the_link_of_their_span_with_each_model_of_thread_local_storage() {
    let workshop = Workshop::build(&format!(
        "{}; library='-O2 -shared -fPIC $SRC/span_library.c'
        build() {{ eval $1 $library $2 -o $3.so; }}
        build gcc -mtls-dialect=gnu2 descriptor; build gcc -mtls-dialect=gnu general; build gcc -ftls-model=initial-exec initial
        build musl-gcc -mtls-dialect=gnu2 musl; build gcc '-mtls-dialect=gnu2 -Wl,-Bsymbolic' bound
        {CC} $SRC/spans.c -o loads; musl-gcc -O2 $SRC/spans.c -o musl_loads",
        spans_in_one_file()
    ));
    // With no room left near the thread pointer, a descriptor leads through the vector of blocks.
    let crowded = "env GLIBC_TUNABLES=glibc.rtld.optional_static_tls=0";
    for (model, command) in [
        ("local-exec", "./spans"),
        ("initial-exec", "./loads ./initial.so"),
        ("general-dynamic", "./loads ./general.so"),
        ("a static descriptor", "env LD_PRELOAD=./descriptor.so ./loads ./descriptor.so"),
        ("a bound descriptor", "./loads ./bound.so"),
        ("a dynamic descriptor", &format!("{crowded} ./loads ./descriptor.so")),
        ("musl", "./musl_loads ./musl.so"),
    ] {
        assert_links(model, &watch(&workshop, command, 500));
    }
}

#[test]
fn a_process_names_its_own_resource_and_may_change_it() {
    let workshop = Workshop::build(&spans_in_one_file());
    let program = Running::start(&mut workshop.command("OTEL_SERVICE_NAME=old exec ./spans"));
    program.wait_for("ready");
    let receiver = Receiver::start(0);
    let options =
        format!("--profile cpu,off-cpu --pid {} --otlp-endpoint {}", program.pid(), receiver.url());
    let _exporter = Exporter::start(&options);
    for version in ["1", "2"] {
        let has_version =
            |s: &Sample| s.resource.get("service.version").is_some_and(|v| v == version);
        let is_linked_wait = |s: &Sample| s.kind == "off_cpu" && s.link.is_some() && has_version(s);
        wait_for(version, || {
            otlp::samples(receiver.requests().last()?).into_iter().find(is_linked_wait)
        });
        program.signal(Signal::USR1);
    }
    for Sample { resource, .. } in otlp::all_samples(&receiver.requests()) {
        assert!(resource["service.name"] == "checkout" && resource["host.name"] != "elsewhere");
        assert!(!resource.keys().any(|key| key.contains("command") || key.contains("threadlocal")));
    }
}

#[test]
fn labels_of_goroutines_become_attributes_within_their_bounds() {
    // Labels were a map until 1.24.
    for release in ["go1.21.13", "go1.27.5"] {
        let build = format!(
            r#"cd $SRC/go; GOTOOLCHAIN={release} $GO build -buildvcs=false -ldflags='-s -w' -o "$OLDPWD/labels" ./labels"#
        );
        let mut samples = watch(&Workshop::build(&build), "./labels", 500);
        samples.retain(|sample| {
            !sample.times.is_empty() && sample.has("main.spin") && !sample.has("runtime.Gosched")
        });
        let labels = |sample: &Sample| -> Vec<_> {
            let own = sample
                .attributes
                .iter()
                .filter_map(|(key, value)| Some((key.strip_prefix(LABEL)?, value)));
            own.map(|(key, value)| format!("{key}={value}")).collect()
        };
        let assert_all = |function, is_right: &dyn Fn(&Sample) -> bool| {
            let own = Vec::from_iter(samples.iter().filter(|sample| sample.has(function)));
            let wrong = Vec::from_iter(own.iter().filter(|s| !is_right(s)).map(|s| labels(s)));
            assert!(!own.is_empty() && wrong.is_empty(), "{release} {function}: {wrong:?}");
        };
        assert_all("main.buys", &|s| {
            labels(s) == ["handler=buy".into(), format!("long={}", "x".repeat(64))]
        });
        assert_all("main.traced", &|s| s.link == link(5) && labels(s).is_empty());
        assert_all("main.bare", &|s| s.link.is_none() && labels(s).is_empty());
        let is_pair = |label: &String| label[3..].split_once('=').is_some_and(|(a, b)| a == b);
        assert_all("main.crowded", &|s| {
            (1..=8).contains(&labels(s).len()) && labels(s).iter().all(is_pair)
        });
    }
}
