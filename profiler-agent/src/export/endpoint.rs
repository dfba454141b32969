//! The address of an OTLP receiver, as people type it.

use std::fmt;
use std::str::FromStr;
use tonic::transport::Uri;

const GRPC_PORT: u16 = 4317;

#[derive(Clone, Debug, PartialEq)]
pub struct Endpoint(pub Uri);

impl FromStr for Endpoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let (scheme, rest) =
            text.split_once("://").map_or((None, text), |(s, rest)| (Some(s), rest));
        match scheme.map(str::to_lowercase).as_deref() {
            None | Some("http" | "grpc") => {}
            Some("https") => return Err("TLS is not supported: use http://HOST:PORT".into()),
            Some(other) => return Err(format!("unknown scheme {other:?}: use http://HOST:PORT")),
        }
        let uri = Uri::try_from(format!("http://{rest}"))
            .map_err(|_| "not a URL like http://HOST:PORT")?;
        let authority =
            uri.authority().filter(|a| !a.host().is_empty()).ok_or("the URL has no host")?;
        let host = authority.host();
        if authority.as_str().contains('@') {
            return Err("the URL must not hold a user or password".into());
        } else if uri
            .path_and_query()
            .is_some_and(|path| !path.as_str().trim_matches('/').is_empty())
        {
            return Err("a gRPC endpoint has no path: use http://HOST:PORT".into());
        }
        let port = match authority.port_u16() {
            Some(port @ 1..) => port,
            None if authority.as_str() == host
                && scheme.is_some_and(|s| s.eq_ignore_ascii_case("http")) =>
            {
                80
            }
            None if authority.as_str() == host => GRPC_PORT,
            _ => return Err("the port must be a number from 1 to 65535".into()),
        };
        format!("http://{host}:{port}").parse().map(Self).map_err(|error| format!("{error}"))
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.0.to_string().trim_end_matches('/'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn usual_spellings_work_and_others_name_their_fault() {
        let parse = |text: &str| text.parse::<Endpoint>().map(|endpoint| endpoint.to_string());
        for text in ["otel:4317", "otel", " HTTP://otel:4317/ ", "grpc://otel"] {
            assert_eq!(parse(text).unwrap(), "http://otel:4317");
        }
        assert_eq!(parse("[::1]:55").unwrap(), "http://[::1]:55");
        for (text, fault) in [
            ("https://otel", "TLS"),
            ("ftp://otel", "scheme"),
            ("http://otel:99999", "port"),
            ("http://otel:x", "port"),
            ("http://:4317", "host"),
            ("otel:4318/v1/profiles", "path"),
            ("not a url", "not a URL"),
        ] {
            assert!(parse(text).unwrap_err().contains(fault), "{text}");
        }
    }
}
