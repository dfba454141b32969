//! Reads the query string of a request.

use crate::cli::values;
use crate::history::{CONTAINER, KEYS, PID, Query, TRACE};
use crate::profile::MEASURES;
use crate::snapshot::Target;
use std::time::Duration;

const LONGEST_CAPTURE: Duration = Duration::from_secs(600);

pub struct Parameters {
    pub query: Query,
    pub seconds: Option<Duration>,
    pub frequency: Option<u32>,
}

fn pairs(text: &str) -> form_urlencoded::Parse<'_> {
    form_urlencoded::parse(text.as_bytes())
}

pub fn token(text: &str) -> Option<String> {
    pairs(text).find(|(key, _)| key == "token").map(|(_, token)| token.into())
}

impl Parameters {
    /// `own` are the keys that the path takes besides the filter's. A misspelt one must not yield
    /// the whole host's profile.
    pub fn parse(text: &str, own: &[&str]) -> Result<Self, String> {
        let (mut query, mut seconds, mut frequency) = (Query::default(), None, None);
        for (key, value) in pairs(text).filter(|(key, value)| key != "token" && !value.is_empty()) {
            let explain = |fault| format!("{key}: {fault}");
            let length = || values::duration(&value).map_err(explain);
            let time = || {
                let date = || humantime::parse_rfc3339_weak(&value).ok();
                let date = || Some(date()?.duration_since(std::time::UNIX_EPOCH).ok()?.as_millis());
                let time = value.parse().ok().or_else(|| date()?.try_into().ok());
                time.ok_or(format!("{key}: expected milliseconds since 1970, or a time in UTC"))
            };
            match own.iter().copied().find(|own| *own == key) {
                Some("from") => query.from = Some(time()?),
                Some("to") => query.to = Some(time()?),
                Some("last") => query.last = Some(length()?.as_millis() as u64),
                Some("seconds") => seconds = Some(length()?),
                Some("frequency") => frequency = Some(values::frequency(&value).map_err(explain)?),
                Some("type") => {
                    let names = MEASURES.each_ref().map(|measure| measure.name).join(", ");
                    let measure = MEASURES.iter().find(|measure| measure.name == value);
                    query.measure = Some(measure.ok_or(format!("type: expected one of {names}"))?);
                }
                _ => {
                    let known = || [own, &KEYS].concat().join(", ");
                    let index = KEYS.iter().position(|label| *label == key);
                    let index = index.ok_or_else(|| format!("{key:?} is none of {}", known()))?;
                    query.filter.0[index] = Some(match index {
                        TRACE => hex::encode(values::trace_id(&value).map_err(explain)?),
                        _ => value.to_string(),
                    });
                }
            }
        }
        if seconds > Some(LONGEST_CAPTURE) {
            return Err(format!("seconds: at most {}", LONGEST_CAPTURE.as_secs()));
        }
        if query.from.zip(query.to).is_some_and(|(from, to)| to < from) {
            return Err("from is later than to".into());
        }
        Ok(Self { query, seconds, frequency })
    }

    pub fn snapshot_target(&self) -> Result<Target, &'static str> {
        let given = self.query.filter.0.iter().enumerate();
        match Vec::from_iter(given.filter_map(|(key, value)| Some((key, value.as_ref()?))))[..] {
            [(PID, pid)] => pid.parse().map(Target::Process).or(Err("pid: expected a number")),
            [(CONTAINER, name)] => Ok(Target::Container(name.clone())),
            [(TRACE, id)] => values::trace_id(id).map(Target::Trace),
            _ => Err("a snapshot is of exactly one pid, container or trace"),
        }
    }
}
