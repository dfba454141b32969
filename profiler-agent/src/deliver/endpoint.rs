//! The address of an OTLP receiver, as people type it.

use hyper::Uri;
use std::fmt;

const GRPC_PORT: u16 = 4317;
const HTTP_PORT: u16 = 4318;
const HTTP_PATH: &str = "/v1development/profiles";

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    Grpc,
    #[value(name = "http/protobuf", alias = "http")]
    Http,
}

/// What was typed. It may hold a secret, which no message repeats.
#[derive(Clone)]
pub struct Address {
    tls: Option<bool>,
    host: String,
    port: Option<u16>,
    path: String,
    query: String,
    /// Whether the path is the whole one, and no base.
    pub exact: bool,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let text = text.trim().trim_matches(['"', '\'']);
        let (scheme, rest) = text.split_once("://").unwrap_or(("", text));
        let tls = match &*scheme.to_lowercase() {
            "" | "grpc" | "dns" => None,
            "http" => Some(false),
            "https" | "grpcs" => Some(true),
            _ => return Err("the scheme must be http:// or https://"),
        };
        let rest = if scheme == "dns" { rest.trim_start_matches('/') } else { rest };
        let authority = rest.split(['/', '?']).next().unwrap_or_default();
        if authority.contains('@') {
            return Err("the URL must not hold a user or password: use --otlp-headers");
        } else if authority.matches(':').count() > 1 && !authority.starts_with('[') {
            return Err("an IPv6 address needs brackets, as in [::1]:4317");
        }
        let uri = Uri::try_from(format!("http://{rest}"));
        let uri = uri.map_err(|_| "not a URL like http://HOST:PORT")?;
        let host = uri.host().filter(|host| !host.is_empty()).ok_or("the URL has no host")?;
        let port = uri.port_u16().filter(|port| *port > 0);
        if port.is_none() && authority != host {
            return Err("the port must be a number from 1 to 65535");
        }
        let query = uri.query().map_or(String::new(), |query| format!("?{query}"));
        Ok(Self { tls, host: host.into(), port, path: uri.path().into(), query, exact: false })
    }

    /// `prefers_tls` decides when there is no scheme.
    pub fn resolve(
        self,
        protocol: Option<Protocol>,
        prefers_tls: bool,
    ) -> Result<Endpoint, &'static str> {
        let base = self.path.trim_end_matches('/');
        let looks_like_http = self.port == Some(HTTP_PORT) || !base.is_empty();
        let protocol =
            protocol.unwrap_or(if looks_like_http { Protocol::Http } else { Protocol::Grpc });
        let path = match protocol {
            Protocol::Grpc if base.is_empty() && self.query.is_empty() => String::new(),
            Protocol::Grpc => return Err("a gRPC endpoint has no path: use https://HOST:PORT"),
            Protocol::Http if self.exact => self.path.clone(),
            Protocol::Http if base.ends_with("/profiles") => base.into(),
            Protocol::Http => format!("{base}{HTTP_PATH}"),
        };
        let port = self.port.unwrap_or(match (self.tls, protocol) {
            (Some(true), _) => 443,
            (Some(false), _) => 80,
            (None, Protocol::Grpc) => GRPC_PORT,
            (None, Protocol::Http) => HTTP_PORT,
        });
        let tls = self.tls.unwrap_or(prefers_tls || port == 443);
        let scheme = if tls { "https" } else { "http" };
        // The `Host` header should not have a port that was not typed.
        let port = if self.port.is_none() && self.tls.is_some() {
            String::new()
        } else {
            format!(":{port}")
        };
        let uri = format!("{scheme}://{}{port}{path}{}", self.host, self.query).parse();
        Ok(Endpoint { uri: uri.map_err(|_| "not a URL like http://HOST:PORT")?, protocol, tls })
    }
}

pub struct Endpoint {
    pub uri: Uri,
    pub protocol: Protocol,
    pub tls: bool,
}

/// Without the query.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let text = self.uri.to_string();
        f.write_str(text.split('?').next().unwrap_or_default().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_work_and_others_name_their_fault() {
        use Protocol::{Grpc, Http};
        let resolve = |text, protocol| Address::parse(text)?.resolve(protocol, false);
        for (text, given, protocol, url) in [
            ("otel", None, Grpc, "http://otel:4317"),
            (" HTTP://otel:4317/ ", None, Grpc, "http://otel:4317"),
            ("dns:///otel:443", None, Grpc, "https://otel:443"),
            ("'https://otel'", None, Grpc, "https://otel"),
            ("[::1]:55", None, Grpc, "http://[::1]:55"),
            ("otel:4318", Some(Grpc), Grpc, "http://otel:4318"),
            ("otel:4318/", None, Http, "http://otel:4318/v1development/profiles"),
            ("otel", Some(Http), Http, "http://otel:4318/v1development/profiles"),
            ("https://otel/otlp/?key=x", None, Http, "https://otel/otlp/v1development/profiles"),
            ("otel:9/v1development/profiles/", None, Http, "http://otel:9/v1development/profiles"),
        ] {
            let endpoint = resolve(text, given).unwrap();
            assert_eq!((endpoint.protocol, &*endpoint.to_string()), (protocol, url));
        }
        for (text, fault) in [
            ("ftp://otel", "scheme"),
            ("http://otel:99999", "port"),
            ("http://otel:x", "port"),
            ("http://:4317", "host"),
            ("::1:4317", "brackets"),
            ("https://me:secret@otel", "password"),
            ("otel:4317/v1/profiles", "path"),
            ("not a url", "not a URL"),
        ] {
            assert!(resolve(text, Some(Grpc)).err().unwrap().contains(fault), "{text}");
        }
    }
}
