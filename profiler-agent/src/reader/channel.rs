//! Messages between the agent and a reader: a length, postcard, and perhaps one descriptor.

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

const MAX_MESSAGE: usize = 32 << 20;
const READ_SIZE: usize = 32 << 10;

pub struct Channel {
    socket: OwnedFd,
    /// Received bytes are `buffer[start..end]`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    files: VecDeque<File>,
    takes_files: bool,
}

impl Channel {
    /// The reader's end.
    pub fn new(socket: OwnedFd) -> Self {
        Self {
            socket,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            files: VecDeque::new(),
            takes_files: true,
        }
    }

    /// The agent's end.
    pub fn to_reader(socket: OwnedFd) -> Self {
        Self { takes_files: false, ..Self::new(socket) }
    }

    pub fn send(&self, message: &impl Serialize, file: Option<&File>) -> io::Result<()> {
        let mut bytes = vec![0; 4];
        postcard::to_extend(message, &mut bytes).map_err(io::Error::other)?;
        let length = (bytes.len() - 4) as u32;
        bytes[..4].copy_from_slice(&length.to_ne_bytes());

        let descriptors: Vec<_> = file.map(AsFd::as_fd).into_iter().collect();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(&descriptors));
        }
        let mut rest = &bytes[..];
        while !rest.is_empty() {
            let send = || {
                rustix::net::sendmsg(
                    &self.socket,
                    &[IoSlice::new(rest)],
                    &mut control,
                    SendFlags::NOSIGNAL,
                )
            };
            rest = &rest[rustix::io::retry_on_intr(send)?..];
            control.clear();
        }
        Ok(())
    }

    /// Waits as the socket does. If it would block, a later call goes on with the same message.
    pub fn receive<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        loop {
            let mut wanted = READ_SIZE;
            if let Some((length, rest)) = self.buffer[self.start..self.end].split_first_chunk() {
                let length = u32::from_ne_bytes(*length) as usize;
                if let Some(bytes) = rest.get(..length) {
                    self.start += 4 + length;
                    return postcard::from_bytes(bytes).map_err(io::Error::other);
                } else if length > MAX_MESSAGE {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                wanted = wanted.max(4 + length);
            }
            self.read(wanted)?;
        }
    }

    /// Reads into a buffer of this size, which is more than it holds.
    fn read(&mut self, size: usize) -> io::Result<()> {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.buffer.resize(size, 0);
        self.buffer.shrink_to_fit();

        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control =
            RecvAncillaryBuffer::new(if self.takes_files { &mut space } else { &mut [] });
        let into = &mut [IoSliceMut::new(&mut self.buffer[self.end..])];
        let receive =
            || rustix::net::recvmsg(&self.socket, into, &mut control, RecvFlags::CMSG_CLOEXEC);
        match rustix::io::retry_on_intr(receive)?.bytes {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            count => self.end += count,
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.files.extend(descriptors.map(File::from));
            }
        }
        Ok(())
    }

    /// The file that came with the last message.
    pub fn take_file(&mut self) -> io::Result<File> {
        self.files.pop_front().ok_or_else(|| io::Error::other("a descriptor is missing"))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
