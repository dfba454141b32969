//! OTLP over HTTP, with protobuf.

use super::settings::Compression;
use super::transport::{Call, MAX_RESPONSE, NO_PROFILES, Outcome, Verdict, accepted, broken};
use http_body_util::{BodyExt, Limited};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderValue, RETRY_AFTER};
use hyper::{Method, Request};
use prost::Message;
use std::time::{Duration, SystemTime};

const PROTOBUF: &str = "application/x-protobuf";

pub async fn send(Call { client, settings, mut headers, body }: Call<'_>) -> Outcome {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(PROTOBUF));
    if settings.compression == Compression::Gzip {
        headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
    }
    let mut request = Request::new(body.into());
    *request.method_mut() = Method::POST;
    *request.uri_mut() = settings.endpoint.uri.clone();
    *request.headers_mut() = headers;
    let (head, body) = match client.request(request).await {
        Ok(response) => response.into_parts(),
        Err(error) => return broken(&error, &settings.endpoint),
    };
    // The status decides, even if the rest breaks off.
    let body = Limited::new(body, MAX_RESPONSE).collect().await.unwrap_or_default().to_bytes();
    let header = |name| head.headers.get(name).and_then(|v| v.to_str().ok()).unwrap_or_default();

    let is_page = header(CONTENT_TYPE).starts_with("text/html");
    let message = match tonic_types::Status::decode(body.clone()) {
        Ok(status) if header(CONTENT_TYPE) == PROTOBUF => status.message,
        _ if is_page => String::new(),
        _ => String::from_utf8_lossy(&body).trim().into(),
    };
    let text = if message.is_empty() {
        head.status.to_string()
    } else {
        format!("{}: {message}", head.status)
    };
    match head.status.as_u16() {
        200..300 if is_page => {
            (Verdict::Refused, "this is a web page, and no OTLP receiver".into())
        }
        200..300 => accepted(Message::decode(body).unwrap_or_default()),
        429 | 502..=504 => (Verdict::Retry(delay(header(RETRY_AFTER)).unwrap_or_default()), text),
        413 => (Verdict::TooLarge, text),
        // What servers tell a client that does not speak TLS to them.
        400 if !settings.endpoint.tls && header(CONTENT_TYPE) != PROTOBUF => {
            (Verdict::Refused, format!("{text}. It may want TLS (https://)"))
        }
        404 => (Verdict::Refused, format!("{NO_PROFILES} ({text})")),
        _ => (Verdict::Refused, text),
    }
}

/// Seconds, or a date.
fn delay(retry_after: &str) -> Option<Duration> {
    let until_date =
        || httpdate::parse_http_date(retry_after).ok()?.duration_since(SystemTime::now()).ok();
    retry_after.trim().parse().ok().map(Duration::from_secs).or_else(until_date)
}
