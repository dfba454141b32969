//! An export request as it waits: encoded and compressed, once for all its tries.

use crate::export::{Request, count_samples, halve};
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use prost::Message;
use prost::bytes::Bytes;
use std::io::{self, Read, Write};

/// The Collector's default limit is 4 MiB.
const MAX_SIZE: usize = (4 << 20) - 1024;
/// Higher levels take twice the time to save a twentieth.
const GZIP_LEVEL: u32 = 2;

#[derive(Clone)]
pub struct Parcel {
    pub samples: u64,
    pub gzip: Bytes,
}

impl Parcel {
    /// As many as it takes to stay under the size limit.
    pub fn pack(request: Request) -> Vec<Self> {
        if request.encoded_len() > MAX_SIZE
            && let Some(halves) = halve(&request)
        {
            drop(request);
            return halves.into_iter().flat_map(Self::pack).collect();
        }
        let (samples, encoded) = (count_samples(&request), request.encode_to_vec());
        drop(request);
        let mut gzip = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
        let gzip = gzip.write_all(&encoded).and_then(|()| gzip.finish());
        let gzip = gzip.expect("a vector takes all that is written").into_boxed_slice();
        vec![Self { samples, gzip: gzip.into() }]
    }

    /// Once it is inflated, as the end of a gzip stream tells.
    pub fn size(&self) -> usize {
        self.gzip.last_chunk().map_or(0, |size| u32::from_le_bytes(*size) as usize)
    }

    /// Fails if the checksum is wrong.
    pub fn inflate(&self) -> io::Result<Bytes> {
        let mut encoded = Vec::new();
        let mut decoder = GzDecoder::new(&self.gzip[..]).take(4 * MAX_SIZE as u64);
        decoder.read_to_end(&mut encoded)?;
        if decoder.limit() == 0 {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(encoded.into())
        }
    }

    pub fn halves(&self) -> Option<Vec<Self>> {
        let request = Request::decode(self.inflate().ok()?).ok()?;
        Some(halve(&request)?.into_iter().flat_map(Self::pack).collect())
    }
}
