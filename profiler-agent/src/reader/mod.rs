//! The readers: unprivileged children that parse files, so that the agent need not.
//!
//! A reader is this same program. It gets descriptors over a socket, and can open nothing itself.

mod channel;
mod child;
mod mapped;
mod name_server;
mod pages;
mod rule_client;
mod rule_server;
mod sandbox;

pub use child::{Child, pids};
pub use mapped::Source;
pub use name_server::{
    Contents, Detail, KEEP_PARSED, NameReply, NameRequest, Named, NamedFunction, Wants,
};
pub use rule_client::{Opened, RuleClient};

use anyhow::Result;
use channel::Channel;
use std::os::fd::AsFd;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Role {
    Rules,
    Names,
}

/// What a reader is started with.
#[derive(Clone, Copy, clap::Args)]
pub struct Orders {
    pub role: Role,
    /// In bytes. A reader that needs more ends.
    pub max_heap: usize,
}

/// The life of a reader. It ends when the agent closes the socket on its standard input.
pub fn serve(orders: Orders) -> Result<()> {
    let channel = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?);
    crate::memory::release_code();
    pages::prepare()?;
    sandbox::enter(orders)?;
    match orders.role {
        Role::Rules => rule_server::serve(channel),
        Role::Names => name_server::serve(channel, orders.max_heap),
    }
}
