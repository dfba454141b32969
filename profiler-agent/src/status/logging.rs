//! The log on standard error: a line for each event, as text or JSON.

use crate::export::printable;
use foldhash::HashMap;
use log::{Level, LevelFilter, Metadata, Record};
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

/// In this time, one place in the code gives each warning once, and only a few different ones.
const QUIET_TIME: Duration = Duration::from_secs(60);
const MAX_DIFFERENT: usize = 5;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

#[derive(Default)]
struct Repeats {
    given: Vec<(Instant, String)>,
    left_out: u64,
}

impl Repeats {
    /// The text to log, if any.
    fn admit(&mut self, text: String, now: Instant) -> Option<String> {
        self.given.retain(|(time, _)| now - *time < QUIET_TIME);
        if self.given.len() >= MAX_DIFFERENT || self.given.iter().any(|(_, given)| *given == text) {
            self.left_out += 1;
            return None;
        }
        self.given.push((now, text.clone()));
        Some(match std::mem::take(&mut self.left_out) {
            0 => text,
            count => format!("{text} (and {count} like it, left out)"),
        })
    }
}

/// A file and a line.
type Place = (Option<&'static str>, Option<u32>);

struct Logger {
    format: Format,
    warnings: Mutex<HashMap<Place, Repeats>>,
}

pub fn start(level: LevelFilter, format: Format) {
    log::set_boxed_logger(Box::new(Logger { format, warnings: Mutex::default() })).ok();
    log::set_max_level(level);
}

impl log::Log for Logger {
    /// Libraries log headers, which hold secrets.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target().starts_with("profiler_")
    }

    fn log(&self, record: &Record) {
        let mut text = self.enabled(record.metadata()).then(|| record.args().to_string());
        if record.level() == Level::Warn {
            let mut warnings = crate::lock(&self.warnings);
            let repeats = warnings.entry((record.file_static(), record.line())).or_default();
            text = text.and_then(|text| repeats.admit(text, Instant::now()));
        }
        text.inspect(|text| write(self.format, record.level(), text));
    }

    fn flush(&self) {}
}

/// Writes a line, whatever the log level is.
pub fn write(format: Format, level: Level, text: &str) {
    let (name, text) = (level.as_str().to_lowercase(), printable(text));
    let line = match (format, level) {
        (Format::Text, Level::Info) => format!("profiler-agent: {text}\n"),
        (Format::Text, _) => format!("profiler-agent: {name}: {text}\n"),
        (Format::Json, _) => {
            let time = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
            format!("{}\n", serde_json::json!({"time": time, "level": name, "message": text}))
        }
    };
    std::io::stderr().write_all(line.as_bytes()).ok();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn repeats_are_left_out_and_counted() {
        let (mut repeats, start) = (Repeats::default(), Instant::now());
        let texts = ["a", "a", "b", "c", "d", "e", "f"];
        let logged: Vec<_> =
            texts.iter().filter_map(|t| repeats.admit(t.to_string(), start)).collect();
        assert_eq!(logged, ["a", "b (and 1 like it, left out)", "c", "d", "e"]);
        let later = repeats.admit("a".into(), start + QUIET_TIME);
        assert_eq!(later.unwrap(), "a (and 1 like it, left out)");
    }
}
