//! Decides who sees profiles. They show what every user of the host is doing, and both other users
//! and foreign web pages can reach a port on loopback.

use super::Options;
use anyhow::{Context, Result, ensure};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HOST, HeaderName, ORIGIN};
use hyper::http::uri::{Authority, Uri};
use rustix::rand::{GetRandomFlags, getrandom};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use subtle::ConstantTimeEq;

const MAX_TOKEN: usize = 1024;

#[derive(Debug, PartialEq)]
pub enum Refusal {
    Host,
    Origin,
    Token,
}

pub struct Guard {
    pub token: Option<String>,
    /// In lower case.
    hosts: Vec<String>,
}

pub fn random_token() -> io::Result<String> {
    let mut bytes = [0; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(hex::encode(bytes))
}

/// Makes the file if it is missing.
fn token_from(path: &Path) -> Result<String> {
    if path.try_exists().is_ok_and(|exists| !exists) {
        let (token, file) =
            (random_token()?, File::options().write(true).create_new(true).mode(0o600).open(path));
        let written = file.and_then(|mut file| writeln!(file, "{token}"));
        written.with_context(|| format!("cannot write a token to {path:?}"))?;
    }
    read_token(path)
}

pub fn read_token(path: &Path) -> Result<String> {
    let mut text = String::new();
    let read =
        File::open(path).and_then(|f| f.take(2 * MAX_TOKEN as u64).read_to_string(&mut text));
    read.with_context(|| format!("cannot read a token from {path:?}"))?;
    let token = text.trim();
    ensure!(
        (1..=MAX_TOKEN).contains(&token.len()) && token.chars().all(|c| c.is_ascii_graphic()),
        "{path:?} must hold a token: one word of up to {MAX_TOKEN} ASCII characters"
    );
    Ok(token.into())
}

impl Guard {
    pub fn new(options: &Options) -> Result<Self> {
        let token = match &options.token_file {
            Some(path) => Some(token_from(path)?),
            None if options.no_token => None,
            None => Some(random_token()?),
        };
        let own_name = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
        let hosts = options.allowed_hosts.iter().cloned().chain([own_name, "localhost".into()]);
        Ok(Self { token, hosts: hosts.collect() })
    }

    /// `local` is the address that was connected to, and `token` the one in the URL.
    pub fn check(
        &self,
        headers: &HeaderMap,
        local: IpAddr,
        token: Option<&str>,
    ) -> Result<(), Refusal> {
        let text = |name: HeaderName| headers.get(name).map(|v| v.to_str().unwrap_or_default());
        // A page that has bound its own name to this address still sends that name.
        let host = text(HOST).and_then(|host| host.parse::<Authority>().ok());
        let host = host.filter(|host| self.knows(host.host(), local)).ok_or(Refusal::Host)?;
        if let Some(origin) = text(ORIGIN)
            && origin.parse::<Uri>().ok().as_ref().and_then(Uri::authority) != Some(&host)
        {
            return Err(Refusal::Origin);
        }
        let Some(wanted) = &self.token else { return Ok(()) };
        let bearer = text(AUTHORIZATION).and_then(|value| value.split_once(' '));
        let bearer = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let mut given = token.into_iter().chain(bearer.map(|(_, token)| token));
        let is_right = |given: &str| given.trim().as_bytes().ct_eq(wanted.as_bytes()).into();
        if given.any(is_right) { Ok(()) } else { Err(Refusal::Token) }
    }

    fn knows(&self, host: &str, local: IpAddr) -> bool {
        let is_own = |address: IpAddr| address.is_loopback() || address == local.to_canonical();
        self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
            || host.trim_matches(['[', ']']).parse().is_ok_and(is_own)
    }
}
