//! OTLP over gRPC.

use super::settings::Compression;
use super::transport::{Call, MAX_RESPONSE, NO_PROFILES, Outcome, Verdict, accepted, broken};
use hyper::http::uri::PathAndQuery;
use prost::bytes::Bytes;
use std::error::Error;
use tonic::codec::CompressionEncoding::Gzip;
use tonic::metadata::MetadataMap;
use tonic::{Code, Request};
use tonic_types::StatusExt;

const METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";

pub async fn send(Call { client, settings, headers, body }: Call<'_>) -> Outcome {
    let compressed = settings.compression == Compression::Gzip;
    let length = (body.len() as u32).to_be_bytes();
    let framed = Bytes::from([&[compressed.into()][..], &length, &body].concat());
    // tonic would compress the message again for each try, so it gets an empty one to swap out.
    let service = tower::service_fn(|mut request: hyper::Request<_>| {
        request.headers_mut().extend(headers.clone());
        client.request(request.map(|_| framed.clone().into()))
    });
    let mut grpc = tonic::client::Grpc::with_origin(service, settings.endpoint.uri.clone())
        .accept_compressed(Gzip)
        .max_decoding_message_size(MAX_RESPONSE);
    if compressed {
        grpc = grpc.send_compressed(Gzip);
    }
    let mut request = Request::from_parts(MetadataMap::new(), <_>::default(), ());
    request.set_timeout(settings.timeout);
    let (method, codec) = (PathAndQuery::from_static(METHOD), tonic_prost::ProstCodec::default());
    let status = match grpc.unary(request, method, codec).await {
        Ok(response) => return accepted(response.into_inner()),
        Err(status) => status,
    };
    // A status with a source is no answer of the receiver's.
    if let Some(error) = status.source() {
        return broken(error, &settings.endpoint);
    }

    let delay = status.get_details_retry_info().map(|info| info.retry_delay.unwrap_or_default());
    let mut text = format!("{:?}: {}", status.code(), status.message());
    let verdict = match (status.code(), delay) {
        (Code::Cancelled | Code::DeadlineExceeded | Code::Aborted, _)
        | (Code::OutOfRange | Code::Unavailable | Code::DataLoss, _)
        | (Code::ResourceExhausted, Some(_)) => Verdict::Retry(delay.unwrap_or_default()),
        (Code::ResourceExhausted, None) => Verdict::TooLarge,
        (Code::Unimplemented, _) => {
            text =
                format!("{NO_PROFILES}, and an HTTP port --otlp-protocol http/protobuf ({text})");
            Verdict::Refused
        }
        _ => Verdict::Refused,
    };
    (verdict, text)
}
