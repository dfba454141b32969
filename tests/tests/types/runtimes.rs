//! The frames of language runtimes in the types that tracepoints take.

use crate::{assert_near, record, total};
use profiler_tests::workload::{Workshop, jvm, v8};

#[test]
fn waits_and_growth_stand_under_the_functions_of_each_runtime() {
    let workshop = Workshop::build(jvm::PREPARE);
    for (command, class) in [
        ("/usr/bin/python3 $SRC/cpython/hoard.py".into(), ""),
        (jvm::java(21) + " shop.Hoard", "shop.Hoard."),
        (v8::node(24) + " $SRC/v8/hoard.js", ""),
    ] {
        let (samples, _) =
            record(&workshop, &format!("--profile off-cpu,memory --frequency 499 -- {command}"));
        let [waits, grows] = ["waits", "grows"].map(|function| format!("{class}{function}"));
        assert_near(&command, total(&samples, "off_cpu", &[&waits, "[blocked]"]), 500e6, 0.1);
        assert_near(
            &command,
            total(&samples, "memory_growth", &[&grows]),
            f64::from(128 << 20),
            0.1,
        );
    }
}
