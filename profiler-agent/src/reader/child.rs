//! A running reader, as the agent sees it. Dropping it ends the process.

use super::{Channel, Role};
use crate::expendable::Expendable;
use clap::ValueEnum;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

pub struct Child {
    pub channel: Channel,
    process: Option<std::process::Child>,
    expendable: Expendable,
}

impl Child {
    /// With no timeout, the channel never blocks.
    pub fn start(
        role: Role,
        timeout: Option<Duration>,
        expendable: &Expendable,
    ) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_nonblocking(timeout.is_none())?;
        ours.set_read_timeout(timeout)?;
        ours.set_write_timeout(timeout)?;
        let verbose = log::log_enabled!(log::Level::Debug);
        let process = Command::new("/proc/self/exe")
            .arg0("profiler-agent")
            .arg("reader")
            .args(role.to_possible_value().as_ref().map(|role| role.get_name()))
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(if verbose { Stdio::inherit() } else { Stdio::null() })
            .process_group(0)
            .spawn()?;
        let channel = Channel::to_reader(ours.into());
        Ok(Self { channel, process: Some(process), expendable: expendable.clone() })
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().ok();
            // One that hangs in a file system may take its time to die.
            self.expendable.spawn(move || drop(process.wait()));
        }
    }
}
