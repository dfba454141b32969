//! Serves profiles: the viewer, its data and downloads, `/debug/pprof/profile` and snapshots.

mod capture;
mod guard;
mod options;
mod parameters;
mod routes;
pub mod viewer;

pub use guard::read_token;
pub use options::Options;
pub use parameters::token as token_in;

use crate::export::{SampleAttribute, Sink};
use crate::history::{History, Keeper};
use crate::limits::Budget;
use crate::snapshot::Order;
use anyhow::{Result, ensure};
use capture::Captures;
use guard::Guard;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use tokio::sync::Semaphore;

/// Each holds memory until its answer has been sent.
const MAX_QUERIES: usize = 2;
const MAX_CAPTURES: usize = 4;

/// Tells how many samples a capture or a snapshot has.
pub const SAMPLES_HEADER: &str = "x-samples";

pub struct Page {
    guard: Guard,
    token_file: Option<PathBuf>,
    history: Option<History>,
    /// Until the start.
    keeper: Mutex<Option<Keeper>>,
    captures: Captures,
    query_turns: Arc<Semaphore>,
    capture_turns: Arc<Semaphore>,
    /// Ends the open window, so that its samples need not be waited for.
    split_window: OnceLock<Box<dyn Fn() + Send + Sync>>,
    order_snapshot: OnceLock<Box<dyn Fn(Order) + Send + Sync>>,
}

impl Page {
    /// `None` if no profiles are to be served, which then costs nothing.
    pub fn new(
        options: &Options,
        listens: bool,
        exports: bool,
        attributes: &[SampleAttribute],
        budget: &mut Budget,
    ) -> Result<Option<Self>> {
        let is_asked_for = options.history.is_some_and(|length| !length.is_zero());
        ensure!(listens || !is_asked_for, "--history needs a --listen address to be seen on");
        let length = options.history(exports);
        let has_access = options.token_file.is_some() || options.no_token;
        if !listens || length.is_none() && !has_access {
            return Ok(None);
        }
        let bytes = budget.take_page_share(exports);
        let (history, keeper) = length.map(|length| History::new(length, bytes)).unzip();
        Ok(Some(Self {
            guard: Guard::new(options)?,
            token_file: options.token_file.clone(),
            history,
            keeper: keeper.into(),
            captures: Captures::new(attributes.into(), bytes / MAX_CAPTURES),
            query_turns: Arc::new(Semaphore::new(MAX_QUERIES)),
            capture_turns: Arc::new(Semaphore::new(MAX_CAPTURES)),
            split_window: OnceLock::new(),
            order_snapshot: OnceLock::new(),
        }))
    }

    pub fn sinks(&self) -> Vec<Box<dyn Sink>> {
        let history = self.history.clone().map(|history| Box::new(history) as _);
        history.into_iter().chain([Box::new(self.captures.clone()) as _]).collect()
    }

    /// Call this once the capabilities have been dropped: a thread keeps those that it starts with.
    pub fn start(&self, split_window: impl Fn() + Send + Sync + 'static) -> std::io::Result<()> {
        self.split_window.get_or_init(|| Box::new(split_window));
        crate::lock(&self.keeper).take().map_or(Ok(()), Keeper::start)
    }

    pub fn offer_snapshots(&self, order: impl Fn(Order) + Send + Sync + 'static) {
        self.order_snapshot.get_or_init(|| Box::new(order));
    }

    /// A line that says where the profiles are. A token from a file stays out of it.
    pub fn invitation(&self, address: SocketAddr) -> String {
        let address = reachable(address);
        let access = match (&self.token_file, &self.guard.token) {
            (Some(path), _) => format!(" with the token in {path:?}"),
            (None, Some(token)) => format!("?token={token}"),
            (None, None) => " for all who can connect".into(),
        };
        match self.history {
            Some(_) => format!("the flame graph is at http://{address}/{access}"),
            None => format!("profiles are at http://{address}/debug/pprof/profile{access}"),
        }
    }
}

/// Where this host reaches a server that listens on an address.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    match address {
        _ if !address.ip().is_unspecified() => {}
        SocketAddr::V4(_) => address.set_ip(Ipv4Addr::LOCALHOST.into()),
        SocketAddr::V6(_) => address.set_ip(Ipv6Addr::LOCALHOST.into()),
    }
    address
}
