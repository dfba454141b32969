//! What each path answers.

use super::guard::Refusal;
use super::parameters::{self, Parameters};
use super::{Page, SAMPLES_HEADER, viewer};
use crate::clock::{self, MILLISECOND};
use crate::export::{PprofWriter, svg};
use crate::history::{GRAPH_NODES, Query, Store};
use crate::profile::SampleType;
use crate::snapshot::{self, Order, Target};
use crate::status::{Answer, answer, plain};
use hyper::body::Bytes;
use hyper::header::{CONTENT_DISPOSITION, HeaderValue, WWW_AUTHENTICATE};
use hyper::http::request::Parts;
use hyper::{Method, StatusCode};
use std::io;
use std::net::IpAddr;
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, oneshot};
use tokio::time::timeout;

const DEFAULT_CAPTURE: Duration = Duration::from_secs(30);
const QUERY_PATIENCE: Duration = Duration::from_secs(20);
/// How long the last window of a capture may take to be named.
const NAMING_PATIENCE: Duration = Duration::from_secs(60);

const HTML: &str = "text/html; charset=utf-8";
const JSON: &str = "application/json";
const BINARY: &str = "application/octet-stream";

type Encoder = fn(&Store, &Query, &mut Vec<u8>) -> io::Result<()>;

/// The content type of a path that reads the history, and what writes its answer.
fn encoder(path: &str) -> Option<(&'static str, Encoder)> {
    Some(match path.strip_prefix("/api/")? {
        "overview" => (JSON, |store, query, to| json(&store.overview(query), to)),
        "graph" => (JSON, |store, query, to| json(&store.graph(query, GRAPH_NODES), to)),
        "profile.html" => (HTML, |store, query, to| {
            viewer::write(&viewer::Content::Graph(&store.graph(query, GRAPH_NODES)), to)
        }),
        "profile.svg" => {
            ("image/svg+xml", |store, query, to| svg::write(&store.graph(query, svg::NODES), to))
        }
        "profile.pb.gz" => (BINARY, |store, query, to| {
            PprofWriter::write_graph(&store.graph(query, GRAPH_NODES), to)
        }),
        _ => return None,
    })
}

fn json(value: &impl serde::Serialize, to: &mut Vec<u8>) -> io::Result<()> {
    Ok(serde_json::to_writer(to, value)?)
}

/// Gives its turn to the next request when it has been sent.
struct Body {
    bytes: Vec<u8>,
    _turn: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Body {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

type Failure = (StatusCode, String);

fn unavailable(cause: impl ToString) -> Failure {
    (StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

fn bad_request(cause: impl ToString) -> Failure {
    (StatusCode::BAD_REQUEST, cause.to_string())
}

impl Page {
    /// The answer to a request that is not let in.
    pub fn refusal(&self, request: &Parts, local: IpAddr) -> Option<Answer> {
        let token = parameters::token(request.uri.query().unwrap_or_default());
        Some(match self.guard.check(&request.headers, local, token.as_deref()).err()? {
            Refusal::Host => plain(
                StatusCode::FORBIDDEN,
                "the Host header names another host: if it is this one, add it to --allowed-hosts",
            ),
            Refusal::Origin => plain(StatusCode::FORBIDDEN, "requests of other pages are refused"),
            Refusal::Token => {
                let text = "give the token as ?token=TOKEN or as Authorization: Bearer TOKEN";
                let mut refusal = match request.uri.path() {
                    "/" => answer(StatusCode::UNAUTHORIZED, HTML, viewer::LOCKED),
                    _ => plain(StatusCode::UNAUTHORIZED, text),
                };
                refusal.headers_mut().insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
                refusal
            }
        })
    }

    pub async fn answer(&self, request: &Parts) -> Answer {
        let (path, parameters) = (request.uri.path(), request.uri.query().unwrap_or_default());
        let parse = |own| Parameters::parse(parameters, own).map_err(bad_request);
        let route = async {
            if path == "/api/snapshot" {
                if request.method != Method::POST {
                    return Err((StatusCode::METHOD_NOT_ALLOWED, "a snapshot takes a POST".into()));
                }
                return self.snapshot(parse(&["seconds", "frequency"])?).await;
            }
            if ![Method::GET, Method::HEAD].contains(&request.method) {
                return Err((StatusCode::METHOD_NOT_ALLOWED, "only GET is served".into()));
            }
            match (path, encoder(path)) {
                ("/debug/pprof/profile", _) => {
                    let Parameters { query, seconds, .. } = parse(&["seconds", "type"])?;
                    self.capture(query, seconds.unwrap_or(DEFAULT_CAPTURE), None).await
                }
                _ if self.history.is_none() => {
                    let text = "the page needs --history: try /debug/pprof/profile";
                    Err((StatusCode::NOT_FOUND, text.into()))
                }
                ("/", _) => self.viewer(),
                (_, Some(encoder)) => {
                    let query = parse(&["from", "to", "last", "type"])?.query;
                    let answer = timeout(QUERY_PATIENCE, self.query(query, encoder)).await;
                    answer.map_err(|_| unavailable("too many queries at once"))?
                }
                _ => Err((StatusCode::NOT_FOUND, "try / or /debug/pprof/profile".into())),
            }
        };
        route.await.unwrap_or_else(|(status, text)| {
            let mut failure = plain(status, &text);
            // With this, `go tool pprof` shows the text.
            failure.headers_mut().insert("x-go-pprof", 1.into());
            failure
        })
    }

    fn split_window(&self) {
        self.split_window.get().inspect(|split| split());
    }

    fn viewer(&self) -> Result<Answer, Failure> {
        self.split_window();
        let mut page = Vec::new();
        viewer::write(&viewer::Content::Live, &mut page).map_err(unavailable)?;
        Ok(answer(StatusCode::OK, HTML, page))
    }

    async fn query(
        &self,
        query: Query,
        (kind, encode): (&'static str, Encoder),
    ) -> Result<Answer, Failure> {
        let _turn = self.query_turns.clone().acquire_owned().await.map_err(unavailable)?;
        let read = move |store: &Store| {
            let mut bytes = Vec::new();
            encode(store, &query, &mut bytes).map(|()| Body { bytes, _turn })
        };
        let body = async { self.history.as_ref()?.read(read).await }.await;
        let body = body.ok_or_else(|| unavailable("the history has failed"))?;
        Ok(found(kind, body.map_err(unavailable)?))
    }

    async fn snapshot(&self, parameters: Parameters) -> Result<Answer, Failure> {
        let target = parameters.snapshot_target().map_err(bad_request)?;
        let seconds = parameters.seconds.unwrap_or(snapshot::DEFAULT_LENGTH);
        let frequency = parameters.frequency.unwrap_or(snapshot::DEFAULT_FREQUENCY);
        snapshot::check(&target, frequency, seconds).map_err(bad_request)?;
        let query = Query { measure: Some(SampleType::Snapshot.measure()), ..Query::default() };
        self.capture(query, seconds, Some((target, frequency))).await
    }

    async fn start_snapshot(
        &self,
        (target, frequency): (Target, u32),
        end: u64,
    ) -> Result<(), Failure> {
        let (started, outcome) = oneshot::channel();
        let order = self.order_snapshot.get().ok_or_else(|| unavailable("not sampling"))?;
        order(Order { target, frequency, end, started });
        match outcome.await {
            Ok(outcome) => outcome.map_err(|error| unavailable(format!("{error:#}"))),
            Err(_) => {
                Err((StatusCode::TOO_MANY_REQUESTS, "another snapshot is being taken".into()))
            }
        }
    }

    /// `snapshot` is the target and the frequency of one to take meanwhile.
    async fn capture(
        &self,
        query: Query,
        seconds: Duration,
        snapshot: Option<(Target, u32)>,
    ) -> Result<Answer, Failure> {
        let turn = self.capture_turns.clone().try_acquire_owned();
        let busy = (StatusCode::TOO_MANY_REQUESTS, "too many profiles are being taken".into());
        let _turn = turn.or(Err(busy))?;
        let (start, length) = (clock::now(), seconds.as_nanos() as u64);
        let unix_start = start.saturating_add_signed(clock::epoch_offset());
        let measure = query.measure.unwrap_or(SampleType::Cpu.measure());
        let mut outcome = self.captures.start(start..start + length, query.filter, measure);
        if measure.includes(SampleType::OffCpu) {
            // Waits are only cut at the edges of windows.
            self.split_window();
        }
        if let Some(snapshot) = snapshot {
            self.start_snapshot(snapshot, start + length).await?;
        }
        let outcome = match timeout(seconds + Duration::from_nanos(MILLISECOND), &mut outcome).await
        {
            Ok(early) => early,
            Err(_) => {
                self.split_window();
                let late = timeout(NAMING_PATIENCE, outcome).await;
                late.map_err(|_| unavailable("the samples were not named in time"))?
            }
        };
        let text = "the profile outgrew its memory: ask for fewer seconds, or add a filter";
        let writer = outcome.map_err(unavailable)?.ok_or(bad_request(text))?;
        let samples = writer.samples;
        let finish = move || writer.finish(unix_start..unix_start + length);
        let bytes = tokio::task::spawn_blocking(finish).await.map_err(unavailable)?;
        let mut found = found(BINARY, Body { bytes: bytes.map_err(unavailable)?, _turn });
        found.headers_mut().insert(SAMPLES_HEADER, samples.into());
        Ok(found)
    }
}

fn found(kind: &'static str, body: Body) -> Answer {
    let mut found = answer(StatusCode::OK, kind, Bytes::from_owner(body));
    if kind != JSON {
        found.headers_mut().insert(CONTENT_DISPOSITION, HeaderValue::from_static("attachment"));
    }
    found
}
