//! An OTLP/gRPC receiver on loopback that keeps what it gets.

use crate::otlp::Request;
use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceResponse;
use opentelemetry_proto::tonic::collector::profiles::v1development::profiles_service_server::{
    ProfilesService, ProfilesServiceServer,
};
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

#[derive(Clone, Default)]
struct Inbox(Arc<Mutex<Vec<(MetadataMap, Request)>>>);

#[tonic::async_trait]
impl ProfilesService for Inbox {
    async fn export(
        &self,
        request: tonic::Request<Request>,
    ) -> Result<tonic::Response<ExportProfilesServiceResponse>, tonic::Status> {
        let (headers, _, request) = request.into_parts();
        self.0.lock().unwrap().push((headers, request));
        Ok(ExportProfilesServiceResponse::default().into())
    }
}

pub struct Receiver {
    pub port: u16,
    inbox: Inbox,
    _stop: oneshot::Sender<()>,
}

impl Receiver {
    /// Port 0 takes a free one.
    pub fn start(port: u16) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let incoming =
            runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], port).into()) }).unwrap();
        let port = incoming.local_addr().unwrap().port();
        let (inbox, (stop, stopped)) = (Inbox::default(), oneshot::channel());
        let service =
            ProfilesServiceServer::new(inbox.clone()).accept_compressed(CompressionEncoding::Gzip);
        let serve = Server::builder().serve_with_incoming_shutdown(service, incoming, async {
            stopped.await.ok();
        });
        std::thread::spawn(move || runtime.block_on(serve));
        Self { port, inbox, _stop: stop }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> Vec<Request> {
        self.inbox.0.lock().unwrap().iter().map(|(_, request)| request.clone()).collect()
    }

    pub fn count(&self) -> usize {
        self.inbox.0.lock().unwrap().len()
    }

    pub fn first_headers(&self) -> MetadataMap {
        self.inbox.0.lock().unwrap()[0].0.clone()
    }
}
