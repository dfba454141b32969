//! A receiver on loopback for OTLP over gRPC and HTTP. It answers as told, and keeps what it gets.

use crate::otlp::Request;
use axum::body::{Body, Bytes};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Full};
use opentelemetry_proto::tonic::collector::profiles::v1development::{
    ExportProfilesPartialSuccess, ExportProfilesServiceResponse,
};
use prost::Message;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::oneshot;

#[derive(Clone)]
pub struct Call {
    pub time: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub bytes_sent: usize,
    /// Unframed and inflated.
    pub message: Bytes,
    pub accepted: bool,
}

impl Call {
    fn new(head: Parts, body: Bytes) -> Self {
        let mut call = Self {
            time: Instant::now(),
            path: head.uri.path().into(),
            headers: head.headers,
            bytes_sent: body.len(),
            message: body,
            accepted: false,
        };
        let mut compressed = call.header("content-encoding") == Some("gzip");
        if call.is_grpc() {
            let frame = call.message.split_to(5);
            assert_eq!(frame[1..], (call.message.len() as u32).to_be_bytes());
            compressed = frame[0] == 1 && call.header("grpc-encoding") == Some("gzip");
        }
        if compressed {
            let mut inflated = Vec::new();
            flate2::read::GzDecoder::new(&call.message[..]).read_to_end(&mut inflated).unwrap();
            call.message = inflated.into();
        }
        call
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    pub fn is_grpc(&self) -> bool {
        self.header("content-type").is_some_and(|kind| kind.starts_with("application/grpc"))
    }

    pub fn request(&self) -> Request {
        Request::decode(self.message.clone()).unwrap()
    }
}

pub enum Answer {
    Accept,
    /// With so many profiles rejected, and a message.
    Partly(i64, String),
    Grpc(tonic::Status),
    /// With a `Retry-After` header, unless it is empty.
    Http(u16, String),
    Never,
}

impl Answer {
    async fn into_response(self, is_grpc: bool) -> Response {
        let partial_success = match self {
            Self::Accept => None,
            Self::Partly(rejected_profiles, message) => {
                Some(ExportProfilesPartialSuccess { rejected_profiles, error_message: message })
            }
            Self::Grpc(status) => return status.into_http(),
            Self::Http(code, delay) => {
                let delay = (!delay.is_empty()).then_some([("retry-after", delay)]);
                return (StatusCode::from_u16(code).unwrap(), delay, ()).into_response();
            }
            Self::Never => std::future::pending().await,
        };
        let message = ExportProfilesServiceResponse { partial_success }.encode_to_vec();
        if !is_grpc {
            return ([("content-type", "application/x-protobuf")], message).into_response();
        }
        let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
        let mut trailers = HeaderMap::new();
        trailers.insert("grpc-status", 0.into());
        let body = Full::<Bytes>::from(framed).with_trailers(async { Some(Ok(trailers)) });
        ([("content-type", "application/grpc")], Body::new(body)).into_response()
    }
}

pub struct Receiver {
    pub port: u16,
    calls: Arc<Mutex<Vec<Call>>>,
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    /// Port 0 takes a free one.
    pub fn start(port: u16) -> Self {
        Self::answering(port, |_| Answer::Accept)
    }

    pub fn answering(port: u16, answer: impl FnMut(&Call) -> Answer + Send + 'static) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind(("127.0.0.1", port)));
        let listener = listener.unwrap();
        let port = listener.local_addr().unwrap().port();
        let (calls, answer) = (Arc::<Mutex<Vec<_>>>::default(), Arc::new(Mutex::new(answer)));
        let kept = calls.clone();
        let take = move |head: Parts, body: Bytes| {
            let mut call = Call::new(head, body);
            let (answer, is_grpc) = (answer.lock().unwrap()(&call), call.is_grpc());
            call.accepted = matches!(answer, Answer::Accept | Answer::Partly(..));
            kept.lock().unwrap().push(call);
            answer.into_response(is_grpc)
        };
        let routes =
            axum::Router::new().fallback(take).layer(axum::extract::DefaultBodyLimit::disable());
        runtime.spawn(async { axum::serve(listener, routes).await });
        let (stop, stopped) = oneshot::channel();
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { port, calls, _stop: stop }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    /// Those that it accepted.
    pub fn requests(&self) -> Vec<Request> {
        self.calls().iter().filter(|call| call.accepted).map(Call::request).collect()
    }

    /// How many calls it accepted.
    pub fn count(&self) -> usize {
        self.calls.lock().unwrap().iter().filter(|call| call.accepted).count()
    }
}
