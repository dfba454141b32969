//! Hosts that are locked down or misbehave, in guests.

mod conditions;
mod faults;
mod settings;

use profiler_tests::workload::{CC, Workshop};

/// `split` is static, so that each of its frames has a name.
fn programs() -> Workshop {
    Workshop::build(&format!(
        "{CC} -static $SRC/split.c -o split; {CC} -static $SRC/hinder.c -o hinder"
    ))
}
