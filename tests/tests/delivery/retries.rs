//! What the agent does with each answer of a receiver.

use profiler_tests::exporter::{Exporter, PROTOCOLS, busy};
use profiler_tests::otlp::{self, all_samples};
use profiler_tests::process::Running;
use profiler_tests::receiver::{Answer, Call, Receiver};
use profiler_tests::usage::{self, MIB, Others};
use profiler_tests::wait_for;
use profiler_tests::workload::Workshop;
use std::time::{Duration, SystemTime};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

fn export_to(receiver: &Receiver, protocol: &str, options: &str) -> Exporter {
    Exporter::start(&format!(
        "--otlp-endpoint {} --otlp-protocol {protocol} {options}",
        receiver.url()
    ))
}

fn throttle(code: Code, delay: Duration) -> Answer {
    Answer::Grpc(Status::with_error_details(
        code,
        "slow down",
        ErrorDetails::with_retry_info(Some(delay)),
    ))
}

fn samples_in(calls: &[Call]) -> f64 {
    calls.iter().map(|call| otlp::count(&otlp::samples(&call.request()))).sum::<u64>() as f64
}

/// Gives each answer once, with an acceptance after it. Returns those pairs of calls.
fn give_in_turn(protocol: &str, answers: Vec<Answer>) -> (Vec<[Call; 2]>, Exporter, Receiver) {
    let count = answers.len();
    let mut answers = answers.into_iter().flat_map(|answer| [answer, Answer::Accept]);
    let receiver = Receiver::answering(0, move |_| answers.next().unwrap_or(Answer::Accept));
    let exporter = export_to(&receiver, protocol, "");
    let calls = wait_for("all answers", || Some(receiver.calls()).filter(|c| c.len() > 2 * count));
    (calls.as_chunks().0[..count].to_vec(), exporter, receiver)
}

#[test]
fn exactly_the_retryable_answers_are_retried() {
    let _busy = busy();
    let grpc = (1..=16).filter(|code| *code != 8).map(|code| {
        (Answer::Grpc(Status::new(code.into(), "no")), [1, 4, 10, 11, 14, 15].contains(&code))
    });
    let grpc = grpc.chain([(throttle(Code::ResourceExhausted, Duration::ZERO), true)]);
    let http = [301, 400, 401, 403, 404, 405, 408, 415, 429, 500, 501, 502, 503, 504, 505]
        .map(|code| (Answer::Http(code, String::new()), [429, 502, 503, 504].contains(&code)));
    for (protocol, cases) in PROTOCOLS.into_iter().zip([grpc.collect(), Vec::from(http)]) {
        let (answers, expected): (_, Vec<_>) = cases.into_iter().unzip();
        let (pairs, exporter, receiver) = give_in_turn(protocol, answers);
        let retried: Vec<_> =
            pairs.iter().map(|[first, next]| first.message == next.message).collect();
        assert_eq!(retried, expected, "{protocol}");
        let refused = pairs.into_iter().filter(|[first, next]| first.message != next.message);
        let refused = samples_in(&refused.map(|[first, _]| first).collect::<Vec<_>>());
        let metrics = exporter.status.metrics();
        assert_eq!([metrics.dropped("refused"), metrics.dropped("")], [refused; 2]);
        let taken = exporter.stop().0;
        assert_eq!(otlp::count_once(&receiver.requests()) + refused as u64, taken);
    }
}

#[test]
fn the_delay_of_a_receiver_is_kept() {
    let (_busy, delay) = (busy(), Duration::from_millis(1500));
    let grpc = [Code::Unavailable, Code::ResourceExhausted].map(|code| throttle(code, delay));
    let (mut pairs, ..) = give_in_turn("grpc", grpc.into());
    pairs.extend(give_in_turn("http", vec![Answer::Http(429, "2".into())]).0);
    let mut dates = [Duration::from_secs(3)].into_iter();
    let receiver = Receiver::answering(0, move |_| match dates.next() {
        Some(delay) => Answer::Http(503, httpdate::fmt_http_date(SystemTime::now() + delay)),
        None => Answer::Accept,
    });
    let _exporter = export_to(&receiver, "http", "");
    pairs.push(wait_for("the retry", || receiver.calls().first_chunk().cloned()));
    for [first, next] in pairs {
        assert!(first.message == next.message && next.time - first.time >= delay);
    }
}

#[test]
fn partial_success_is_counted_and_not_retried() {
    let _busy = busy();
    for protocol in PROTOCOLS {
        let (pairs, exporter, _receiver) =
            give_in_turn(protocol, vec![Answer::Partly(1, "too\nold".into())]);
        assert_ne!(pairs[0][0].message, pairs[0][1].message);
        assert_eq!(exporter.status.metrics().sum("export_rejected_profiles"), 1.0);
        assert!(exporter.stop().1.contains("rejected 1 profiles: too\u{fffd}old"));
    }
}

fn mazes() -> (Running, Workshop) {
    let workshop = Workshop::compile("maze");
    (Running::start(&mut workshop.command("./maze 900 & ./maze 900; wait")), workshop)
}

#[test]
fn requests_are_split_until_the_receiver_takes_them() {
    let _mazes = mazes();
    for protocol in PROTOCOLS {
        let too_large = |call: &Call| match call.is_grpc() {
            true => Answer::Grpc(Status::resource_exhausted("too large")),
            false => Answer::Http(413, String::new()),
        };
        let limited = move |call: &Call| {
            if call.message.len() > 30_000 { too_large(call) } else { Answer::Accept }
        };
        let receiver = Receiver::answering(0, limited);
        let exporter = export_to(&receiver, protocol, "");
        exporter.let_export(500.0);
        let (taken, requests) = (exporter.stop().0, receiver.requests());
        assert!(receiver.calls().len() > requests.len());
        requests.iter().for_each(otlp::assert_conforms);
        assert_eq!(otlp::count_once(&requests), taken);
        let samples = all_samples(&requests);
        let deep =
            samples.iter().filter(|s| s.has("main") && s.has("bottom") && s.locations.len() > 900);
        assert!(otlp::count(deep) > taken / 2);

        // A quota must not be taken for a size limit, down to the last sample.
        let receiver = Receiver::answering(0, too_large);
        let exporter = export_to(&receiver, protocol, "");
        let metrics = exporter.status.wait_for("drops", |m| m.dropped("refused") > 1000.0);
        assert!((receiver.calls().len() as f64) < metrics.dropped("") / 4.0);
    }
}

#[test]
fn a_receiver_that_never_answers_costs_a_deadline_each_time() {
    let _busy = busy();
    for protocol in PROTOCOLS {
        let mut silences = [Answer::Never, Answer::Never].into_iter();
        let receiver = Receiver::answering(0, move |_| silences.next().unwrap_or(Answer::Accept));
        let exporter = export_to(&receiver, protocol, "--otlp-timeout 1s");
        exporter.let_export(1000.0);
        assert_eq!(receiver.calls()[0].message, receiver.calls()[2].message);
        let (taken, log) = exporter.stop();
        assert!(log.contains("will try again"), "{log}");
        assert_eq!(otlp::count_once(&receiver.requests()), taken);
    }
}

#[test]
fn a_full_queue_drops_the_oldest_and_sampling_goes_on() {
    let (_mazes, others) = (mazes(), Others::now());
    let receiver = Receiver::answering(0, |_| Answer::Never);
    let options = format!(
        "run --frequency 4999 --cpu-limit 100% --interval 1s --memory-limit 96 --listen 0 --otlp-endpoint {}",
        receiver.url()
    );
    let agent = profiler_tests::agent::start(&mut profiler_tests::agent::agent(&Vec::from_iter(
        options.split(' '),
    )));
    let status = profiler_tests::status::Status::of(&agent);
    let full = status.wait_for("a full queue", |metrics| metrics.dropped("queue_full") > 0.0);
    let later = status
        .wait_for("more samples", |m| m.sum("samples_taken") > 1.5 * full.sum("samples_taken"));
    assert!(later.sum("queue_bytes") < 1.1 * full.sum("queue_bytes"), "{later:?}");
    assert!((usage::memory(agent.pid(), &others).0 as f64) < 96.0 * MIB);
    assert_eq!(status.get("/healthz").0, 200);
}
