//! How profiles reach a receiver, and what the agent tells of that.

mod retries;
mod spool;
mod status;
mod transports;
