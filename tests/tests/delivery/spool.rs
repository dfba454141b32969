//! The queue on disk.

use profiler_tests::exporter::{Exporter, busy};
use profiler_tests::otlp;
use profiler_tests::process::{Running, Signal, free_port, run};
use profiler_tests::receiver::Receiver;
use profiler_tests::workload::Workshop;

fn spooling(folder: &Workshop, port: u16, options: &str) -> Exporter {
    let options = format!("--spool-dir spool --otlp-endpoint 127.0.0.1:{port} {options}");
    Exporter::start_with(&options, |agent| agent.current_dir(folder.path("")))
}

/// Oldest first, with their samples.
fn files(folder: &Workshop) -> Vec<(String, u64)> {
    let names = run(&mut folder.command("ls spool/otlp-v1/*.otlp.gz"));
    let samples = |name: &str| name.rsplit(['-', '.']).nth(2).unwrap().parse().unwrap();
    names.lines().map(|name| (name.into(), samples(name))).collect()
}

#[test]
fn the_spool_outlives_kill_9_and_a_damaged_file_costs_only_itself() {
    let ((workload, folder), port) = (busy(), free_port());
    run(&mut folder.command("mkdir -m 777 spool"));
    let first = spooling(&folder, port, "");
    first.status.wait_for("profiles to wait", |metrics| metrics.sum("queue_requests") >= 8.0);
    let second = format!("$TEST_AGENT run --spool-dir spool --otlp-endpoint 127.0.0.1:{port}");
    let second = Running::start(&mut folder.command(&second)).finish();
    assert!(second.stderr.contains("another agent is using it"), "{}", second.stderr);
    first.agent.stop(Signal::KILL);
    drop(workload);

    assert_eq!(
        run(&mut folder.command("stat -c %a spool/otlp-v1 spool/otlp-v1/* | uniq")),
        "700\n600\n"
    );
    let files = files(&folder);
    let [whole, emptied, cut, changed] = [0, 1, 3, 5].map(|index| &files[index].0);
    run(&mut folder.command(&format!(
        "zcat {whole} >first.otlp; : >{emptied}; truncate -s -9 {cut}
        printf 'not what it was' | dd of={changed} bs=1 seek=200 conv=notrunc"
    )));
    let receiver = Receiver::start(port);
    let restarted = spooling(&folder, port, "");
    let metrics = restarted.status.wait_for("an empty queue", |m| m.sum("queue_requests") == 0.0);
    let (spooled, damaged) =
        (files.iter().map(|file| file.1).sum::<u64>(), files[1].1 + files[3].1 + files[5].1);
    assert_eq!(
        [metrics.sum("samples_recovered"), metrics.dropped("damaged")],
        [spooled as f64, damaged as f64]
    );
    let taken = restarted.stop().0;
    assert_eq!(otlp::count_once(&receiver.requests()), spooled - damaged + taken);
    assert_eq!(receiver.requests()[0], otlp::read_file(&folder.path("first.otlp")));
    assert_eq!(run(&mut folder.command("find spool -name '*.gz'")), "");
}

#[test]
fn a_full_disk_costs_no_samples() {
    let ((_workload, folder), port) = (busy(), free_port());
    run(&mut folder.command("mkdir spool; mount -t tmpfs -o size=16k none spool"));
    let exporter = spooling(&folder, port, "");
    exporter.status.wait_for("a full disk", |metrics| metrics.sum("spool_write_errors") >= 3.0);
    let receiver = Receiver::start(port);
    let (taken, log) = exporter.stop();
    run(&mut folder.command("umount spool"));
    assert_eq!(otlp::count_once(&receiver.requests()), taken);
    assert_eq!(log.matches("No space left").count(), 1, "{log}");
}

#[test]
fn the_spool_keeps_to_its_size() {
    let folder = Workshop::compile("maze");
    let _mazes = Running::start(&mut folder.command("./maze 900 & ./maze 900; wait"));
    let exporter = spooling(&folder, free_port(), "--spool-size 1MiB");
    exporter.status.wait_for("a full spool", |metrics| metrics.dropped("queue_full") > 1000.0);
    assert!(exporter.stop().1.contains("stay in the spool"));
    let size = |(name, _): &(String, u64)| folder.path(name).metadata().unwrap().len();
    assert!((1 << 19..=1 << 20).contains(&files(&folder).iter().map(size).sum::<u64>()));
}
