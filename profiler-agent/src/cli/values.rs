//! Reads the values of flags as people type them.

use crate::limits::MIB;
use clap::error::ErrorKind;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::time::Duration;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_TIME: Duration = Duration::from_secs(3650 * 24 * 3600);

/// In MiB. Nobody means more with a bare number.
const LARGEST_BARE_SIZE: f64 = (1 << 20) as f64;

#[derive(Clone)]
pub struct PidList(pub Vec<u32>);

#[derive(Clone, Default)]
pub struct Attributes(pub Vec<(String, String)>);

/// A parser whose message does not repeat the value, which may be secret.
#[derive(Clone)]
pub struct Unechoed<T>(pub fn(&str) -> Result<T, &'static str>);

impl<T: Clone + Send + Sync + 'static> clap::builder::TypedValueParser for Unechoed<T> {
    type Value = T;

    fn parse_ref(
        &self,
        _: &clap::Command,
        flag: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<T, clap::Error> {
        let flag = flag.and_then(clap::Arg::get_long).unwrap_or_default();
        self.0(&value.to_string_lossy()).map_err(|fault| {
            clap::Error::raw(
                ErrorKind::ValueValidation,
                format!("invalid value for --{flag}: {fault}"),
            )
        })
    }
}

pub fn frequency(text: &str) -> Result<u32, &'static str> {
    let number = text.trim().to_lowercase().trim_end_matches("hz").trim().parse();
    number.ok().filter(|hertz| *hertz > 0).ok_or("the frequency must be a whole number, at least 1")
}

/// A bare number counts seconds.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let text = text.trim();
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    match seconds.or_else(|| humantime::parse_duration(text).ok()) {
        None => Err("expected a time such as 500ms, 30s or 5m"),
        Some(Duration::ZERO) => Err("the time must be more than 0"),
        Some(time) => Ok(time.min(LONGEST_TIME)),
    }
}

pub fn interval(text: &str) -> Result<Duration, &'static str> {
    Some(duration(text)?)
        .filter(|time| *time >= SHORTEST_INTERVAL)
        .ok_or("the shortest interval is 100ms")
}

/// Also takes what `pidof` and `pgrep` print.
pub fn pids(text: &str) -> Result<PidList, &'static str> {
    let words = text.split(|c: char| c == ',' || c.is_whitespace()).filter(|word| !word.is_empty());
    let pids: Option<Vec<_>> = words.map(|word| word.parse().ok()).collect();
    pids.filter(|pids| !pids.is_empty()).map(PidList).ok_or("expected a PID, such as 1234")
}

/// Also takes a whole `traceparent` header.
pub fn trace_id(text: &str) -> Result<[u8; 16], &'static str> {
    let id = text.trim().split('-').find_map(|part| hex::decode(part).ok()?.try_into().ok());
    id.ok_or("expected a trace ID of 32 hexadecimal digits")
}

pub fn folder(text: &str) -> Result<PathBuf, String> {
    let path = std::fs::canonicalize(text).map_err(|error| error.to_string())?;
    if path.is_dir() { Ok(path) } else { Err("not a folder".into()) }
}

/// In bytes. A bare number counts MiB, or bytes if it is as large as Kubernetes makes them.
pub fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = match text.trim().parse::<f64>() {
        Ok(number) if number < LARGEST_BARE_SIZE => Some((number * MIB as f64) as usize),
        _ => {
            parse_size::Config::new().with_binary().parse_size(text.trim()).ok().map(|b| b as usize)
        }
    };
    bytes
        .filter(|bytes| *bytes >= MIB)
        .ok_or("expected a size of at least 1MiB, such as 200MiB or 2GiB")
}

pub fn percent(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse().ok();
    let number = number.filter(|percent| (1e-6..=100.0).contains(percent));
    number.ok_or("expected a share of the host's CPUs, such as 0.5%. 100% is no limit")
}

/// OpenTelemetry's `key=value,key=value`, with percent-encoded values. `None` for a malformed pair.
pub fn pairs(text: &str) -> impl Iterator<Item = Option<(&str, String)>> {
    text.split(',').filter(|pair| !pair.trim().is_empty()).map(|pair| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((
            key.trim(),
            percent_encoding::percent_decode_str(value.trim()).decode_utf8_lossy().into(),
        ))
    })
}

pub fn attributes(text: &str) -> Result<Attributes, &'static str> {
    let owned = pairs(text).map(|pair| pair.map(|(key, value)| (key.to_owned(), value)));
    owned.collect::<Option<_>>().map(Attributes).ok_or("expected attributes as KEY=VALUE,KEY=VALUE")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_as_people_type_them() {
        assert_eq!(frequency("99 Hz"), Ok(99));
        assert_eq!(duration("1.5"), duration("1500ms"));
        assert_eq!(duration("1m30s"), Ok(Duration::from_secs(90)));
        assert_eq!(pids("1, 2\n3 4").unwrap().0, [1, 2, 3, 4]);
        for text in ["200", "200M", "200Mi", " 200 MiB", "200mb", "209715200"] {
            assert_eq!(size(text), Ok(200 * MIB), "{text}");
        }
        assert_eq!((size("1.5G"), percent("0.5 %")), (size("1536"), Ok(0.5)));
        assert!(size("-5").is_err() && size("lots").is_err() && percent("100m").is_err());
        assert_eq!(attributes(" a = b%2Cc ,").unwrap().0, [("a".into(), "b,c".into())]);
        assert!(duration("-1").is_err() && interval("1ms").is_err() && pids("").is_err());
    }
}
