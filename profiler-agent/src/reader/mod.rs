//! The readers: unprivileged children that parse files, so that the agent need not.
//!
//! A reader is this same program. It gets descriptors over a socket, and can open nothing itself.

mod channel;
mod child;
mod mapped;
mod name_server;
mod rule_client;
mod rule_server;
mod sandbox;

pub use child::Child;
pub use mapped::Source;
pub use name_server::{Detail, NameReply, NameRequest, Named, NamedFunction, Wants};
pub use rule_client::{Opened, RuleClient};

use anyhow::Result;
use channel::Channel;
use std::os::fd::AsFd;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Role {
    Rules,
    Names,
}

/// The life of a reader. It ends when the agent closes the socket on its standard input.
pub fn serve(role: Role) -> Result<()> {
    let channel = Channel::new(std::io::stdin().as_fd().try_clone_to_owned()?);
    let pages = mapped::FilePages::open()?;
    sandbox::enter(role)?;
    match role {
        Role::Rules => rule_server::serve(channel, pages),
        Role::Names => name_server::serve(channel, pages),
    }
}
