//! Delivers profiles over OTLP/gRPC. A receiver that is slow or down never holds up the sampling.

use super::{Endpoint, OtlpEncoder, Sink, printable};
use crate::symbolize::Profile;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use prost::Message;
use prost::bytes::{BufMut, Bytes};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use tokio::sync::Notify;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::codegen::http::uri::PathAndQuery;
use tonic::transport::Channel;
use tonic::{Code, Status};

const METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
const USER_AGENT: &str = concat!("profiler-agent/", env!("CARGO_PKG_VERSION"), " (Rust)");
/// The Collector's default limit is 4 MiB.
const MAX_REQUEST: usize = (4 << 20) - 1024;
const MAX_QUEUED_BYTES: usize = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct Queue {
    requests: Mutex<VecDeque<Bytes>>,
    filled: Notify,
}

impl Queue {
    fn requests(&self) -> MutexGuard<'_, VecDeque<Bytes>> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct OtlpSink {
    encoder: OtlpEncoder,
    queue: Arc<Queue>,
    overflowing: bool,
}

impl Sink for OtlpSink {
    fn take(&mut self, profile: &Profile) -> anyhow::Result<()> {
        log::debug!("exporting {}", profile.window.counts);
        let encoded =
            self.encoder.encode(profile, MAX_REQUEST).into_iter().map(|r| r.encode_to_vec().into());
        let encoded: Vec<Bytes> = encoded.collect();
        let mut requests = self.queue.requests();
        let overflowed_before = std::mem::take(&mut self.overflowing);
        while requests.iter().map(Bytes::len).sum::<usize>() > MAX_QUEUED_BYTES {
            requests.pop_front();
            self.overflowing = true;
        }
        if self.overflowing && !overflowed_before {
            log::warn!("the export queue is full: dropping the oldest profiles");
        }
        requests.extend(encoded);
        self.queue.filled.notify_one();
        Ok(())
    }
}

pub struct Delivery {
    endpoint: Endpoint,
    client: tonic::client::Grpc<Channel>,
    queue: Arc<Queue>,
    /// The request being sent.
    current: Option<Bytes>,
    /// The last failure, which is not logged again.
    failure: Option<Code>,
}

impl Delivery {
    /// Needs a tokio runtime. Connects when there is something to send.
    pub fn new(endpoint: Endpoint, encoder: OtlpEncoder) -> anyhow::Result<(Self, OtlpSink)> {
        let channel = Channel::builder(endpoint.0.clone()).user_agent(USER_AGENT)?;
        let client = tonic::client::Grpc::new(channel.connect_timeout(TIMEOUT).connect_lazy())
            .send_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Gzip);
        let queue = Arc::<Queue>::default();
        let sink = OtlpSink { encoder, queue: queue.clone(), overflowing: false };
        Ok((Self { endpoint, client, queue, current: None, failure: None }, sink))
    }

    /// Sends what is queued until `end` is ready, and then for `grace` at most.
    pub async fn run<T>(mut self, end: impl Future<Output = T>, grace: Duration) -> T {
        let ending = tokio::sync::watch::Sender::new(false);
        let mut ended = ending.subscribe();
        let mut sending = std::pin::pin!(async {
            let mut pause = FIRST_PAUSE;
            loop {
                let last_try = *ended.borrow_and_update();
                let emptied = self.send_all().await;
                if last_try {
                    break;
                }
                pause = if emptied { FIRST_PAUSE } else { (pause * 2).min(LONGEST_PAUSE) };
                tokio::select! {
                    () = self.queue.filled.notified(), if emptied => {}
                    () = tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)), if !emptied => {}
                    _ = ended.changed() => {}
                }
            }
        });
        let result = tokio::select! {
            result = end => result,
            () = &mut sending => unreachable!("sending only ends when it is told to"),
        };
        ending.send_replace(true);
        tokio::time::timeout(grace, sending).await.ok();
        result
    }

    /// Returns false if a request has to be tried again later.
    async fn send_all(&mut self) -> bool {
        while let Some(request) = self.current.clone().or_else(|| self.queue.requests().pop_front())
        {
            self.current = Some(request.clone());
            let timed_out = |_| Err(Status::deadline_exceeded("no answer"));
            let result =
                tokio::time::timeout(TIMEOUT, self.send(request)).await.unwrap_or_else(timed_out);
            let failure = result.as_ref().err().map(Status::code);
            let is_news = std::mem::replace(&mut self.failure, failure) != failure;
            let endpoint = &self.endpoint;
            match result {
                Ok(response) => {
                    if is_news {
                        log::info!("exporting to {endpoint} works again");
                    }
                    let partly = response.partial_success.unwrap_or_default();
                    if partly.rejected_profiles > 0 || !partly.error_message.is_empty() {
                        let (count, message) =
                            (partly.rejected_profiles, printable(&partly.error_message));
                        log::warn!("{endpoint} rejected {count} profiles: {message}");
                    }
                }
                Err(status) => {
                    let retry = is_retryable(&status);
                    if is_news {
                        let then = if retry { "will try again" } else { "dropping profiles" };
                        log::warn!(
                            "cannot export to {endpoint}: {} ({then})",
                            printable(&cause(&status))
                        );
                    }
                    if retry {
                        return false;
                    }
                }
            }
            self.current = None;
        }
        true
    }

    async fn send(&mut self, body: Bytes) -> Result<ExportProfilesServiceResponse, Status> {
        self.client.ready().await.map_err(|error| Status::from_error(error.into()))?;
        let mut request = tonic::Request::new(body);
        let version = tonic::metadata::MetadataValue::from_static("1");
        request.metadata_mut().insert("otlp-profiles-development-version", version);
        request.set_timeout(TIMEOUT);
        Ok(self
            .client
            .unary(request, PathAndQuery::from_static(METHOD), Encoded)
            .await?
            .into_inner())
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        let left = self.queue.requests().len() + usize::from(self.current.is_some());
        if left > 0 {
            log::warn!("{left} export requests were not delivered to {}", self.endpoint);
        }
    }
}

fn is_retryable(status: &Status) -> bool {
    use Code::{Aborted, Cancelled, DataLoss, DeadlineExceeded, OutOfRange, Unavailable};
    // A status with a source is a broken connection, and no answer of the receiver's.
    std::error::Error::source(status).is_some()
        || matches!(
            status.code(),
            Aborted | Cancelled | DataLoss | DeadlineExceeded | OutOfRange | Unavailable
        )
}

fn cause(status: &Status) -> String {
    let causes = std::iter::successors(std::error::Error::source(status), |error| error.source());
    causes
        .last()
        .map_or_else(|| format!("{:?}: {}", status.code(), status.message()), ToString::to_string)
}

/// Sends requests that are already encoded, as which they take far less room in the queue.
struct Encoded;

impl Codec for Encoded {
    type Encode = Bytes;
    type Decode = ExportProfilesServiceResponse;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Encoded {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, request: Bytes, to: &mut EncodeBuf) -> Result<(), Status> {
        to.put(request);
        Ok(())
    }
}

impl Decoder for Encoded {
    type Item = ExportProfilesServiceResponse;
    type Error = Status;

    fn decode(&mut self, from: &mut DecodeBuf) -> Result<Option<Self::Item>, Status> {
        Message::decode(from).map(Some).map_err(|error| Status::internal(error.to_string()))
    }
}
