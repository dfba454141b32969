//! Encoders for profiles.

mod dictionary;
mod file;
mod folded;
mod halve;
mod otlp;
mod pprof;
pub mod svg;
mod top;

pub use file::Output;
pub use halve::{count_samples, halve};
pub use otlp::{OtlpEncoder, Request, SampleAttribute};
pub use pprof::{PprofWriter, proto as pprof_messages};
pub use top::TopPrinter;

use crate::symbolize::Profile;

/// The value type of the samples that a clock takes.
const COUNT: (&str, &str) = ("samples", "count");

/// Where profiles go.
pub trait Sink: Send {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()>;
}

impl Sink for Vec<Box<dyn Sink>> {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        self.iter_mut().try_for_each(|sink| sink.take(profile))
    }
}

impl OtlpEncoder {
    pub fn sample_attributes(&self) -> &[SampleAttribute] {
        &self.attributes
    }
}

/// Names come from profiled programs, and must not steer a terminal or break a line.
pub fn printable(text: &str) -> String {
    let is_control =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    text.replace(is_control, "\u{fffd}")
}
