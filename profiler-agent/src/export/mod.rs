//! Encoders for profiles, and their delivery.

mod dictionary;
mod endpoint;
mod file;
mod folded;
mod grpc;
mod otlp;
mod pprof;
mod top;

pub use endpoint::Endpoint;
pub use file::Output;
pub use grpc::{Delivery, OtlpSink};
pub use otlp::{OtlpEncoder, SampleAttribute};
pub use pprof::proto as pprof_messages;
pub use top::TopPrinter;

use crate::symbolize::Profile;

/// Where profiles go.
pub trait Sink: Send {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()>;
}

/// Names come from profiled programs, and must not steer a terminal or break a line.
fn printable(text: &str) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_control, "\u{fffd}")
}
