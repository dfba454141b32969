//! Serves health and metrics over HTTP.

use super::{Ledger, metrics};
use crate::clock::{self, SECOND};
use anyhow::{Context, Result};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::task::JoinHandle;

const DEFAULT_PORT: u16 = 7878;
/// The sampling thread takes a turn each second.
const STALL: u64 = 10 * SECOND;
/// Any user of the host can connect. One more connection ends the oldest.
const MAX_CONNECTIONS: usize = 32;
const MAX_REQUEST: usize = 16 << 10;

#[derive(Clone, Copy)]
pub enum Listen {
    Off,
    On(SocketAddr),
}

impl Listen {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let address = match text.trim().trim_start_matches("http://").trim_end_matches('/') {
            "off" | "none" => return Ok(Self::Off),
            port if port.parse::<u16>().is_ok() => format!("127.0.0.1:{port}"),
            port if port.starts_with(':') => format!("0.0.0.0{port}"),
            address => address.into(),
        };
        let addresses = address.to_socket_addrs().into_iter().flatten();
        let address = addresses.min_by_key(SocketAddr::is_ipv6);
        address
            .map(Self::On)
            .ok_or("expected an address such as 127.0.0.1:7878 or [::]:7878, or off")
    }
}

/// Serves in the background. Only an address that the user gave has to be free.
pub async fn serve(given: Option<Listen>, ledger: Arc<Ledger>) -> Result<()> {
    let Listen::On(address) =
        given.unwrap_or(Listen::On((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()))
    else {
        return Ok(());
    };
    match TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}")) {
        Ok(listener) => {
            log::info!("serving health and metrics on http://{}", listener.local_addr()?);
            tokio::spawn(accept(listener, ledger));
        }
        Err(error) if given.is_some() => return Err(error),
        Err(error) => log::warn!("going on without health and metrics: {error:#}"),
    }
    Ok(())
}

async fn accept(listener: TcpListener, ledger: Arc<Ledger>) {
    let mut connections = VecDeque::<JoinHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Descriptors have run out.
            tokio::time::sleep(Duration::from_secs(1)).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        if connections.len() >= MAX_CONNECTIONS {
            connections.pop_front().inspect(|oldest| oldest.abort());
        }
        let ledger = ledger.clone();
        let service = hyper::service::service_fn(move |request: Request<_>| {
            std::future::ready(Ok::<_, Infallible>(answer(request.uri().path(), &ledger)))
        });
        let mut http = http1::Builder::new();
        let connection =
            http.max_buf_size(MAX_REQUEST).serve_connection(TokioIo::new(stream), service);
        connections.push_back(tokio::spawn(connection));
    }
}

fn answer(path: &str, ledger: &Ledger) -> Response<String> {
    let totals = ledger.totals();
    let stalled = totals.last_turn.is_some_and(|turn| turn + STALL < clock::now());
    let (status, text) = match path {
        "/metrics" => (StatusCode::OK, metrics::render(&totals)),
        "/healthz" | "/readyz" if stalled => {
            (StatusCode::SERVICE_UNAVAILABLE, "sampling has stalled\n".into())
        }
        "/readyz" if totals.last_turn.is_none() => {
            (StatusCode::SERVICE_UNAVAILABLE, "not sampling\n".into())
        }
        "/healthz" | "/readyz" => (StatusCode::OK, "ok\n".into()),
        _ => (StatusCode::NOT_FOUND, "try /healthz, /readyz or /metrics\n".into()),
    };
    let mut response = Response::new(text);
    *response.status_mut() = status;
    let plain_text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, plain_text);
    response
}
