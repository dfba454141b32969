//! OpenTelemetry's process context: a message in a mapping with a well-known name.

use crate::limits::Setback;
use crate::runtime::Memory;
use bytemuck::{Pod, Zeroable};
use opentelemetry_proto::tonic::common::v1::any_value::Value;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use opentelemetry_proto::tonic::resource::v1::Resource;
use prost::Message;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::Arc;

const NAMES: [&[u8]; 3] = [b"[anon_shmem:OTEL_CTX]", b"[anon:OTEL_CTX]", b"/memfd:OTEL_CTX"];
const VERSION: u32 = 2;
const MAX_SIZE: u32 = 64 << 10;
const TRIES: usize = 3;
const MAX_ATTRIBUTES: usize = 32;
const MAX_TEXT: usize = 255;
/// The agent knows these better, or they are not to leave the host.
const IGNORED: [&str; 4] = ["host.", "os.", "container.", "process."];

#[repr(C)]
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
struct Header {
    signature: [u8; 8],
    version: u32,
    size: u32,
    /// 0 while the message is being changed.
    time: u64,
    message: u64,
}

#[derive(Message)]
struct ProcessContext {
    #[prost(message, optional, tag = "1")]
    resource: Option<Resource>,
    #[prost(message, repeated, tag = "2")]
    attributes: Vec<KeyValue>,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Published {
    pub(super) address: u64,
    time: u64,
    pub service: Option<String>,
    /// The others of its resource.
    pub attributes: Vec<(String, String)>,
    pub(super) has_thread_contexts: bool,
    /// A name that cannot be used is empty.
    pub(super) keys: Vec<String>,
}

/// The address of the mapping, if there is one. `None` if the task is gone.
pub fn find(task: u32) -> Option<Option<u64>> {
    let mut maps = BufReader::new(Setback::check(File::open(format!("/proc/{task}/maps"))).ok()?);
    let mut line = Vec::new();
    while maps.read_until(b'\n', &mut line).ok()? > 0 {
        let name = line.splitn(6, |byte| *byte == b' ').nth(5).unwrap_or_default();
        if NAMES.iter().any(|known| name.trim_ascii_start().starts_with(known)) {
            let start = str::from_utf8(line.split(|byte| *byte == b'-').next()?).ok()?;
            return Some(u64::from_str_radix(start, 16).ok());
        }
        line.clear();
    }
    Some(None)
}

fn text(value: &AnyValue) -> Option<String> {
    let text = match value.value.as_ref()? {
        Value::StringValue(text) => text[..text.floor_char_boundary(MAX_TEXT)].into(),
        Value::BoolValue(value) => value.to_string(),
        Value::IntValue(value) => value.to_string(),
        Value::DoubleValue(value) => format!("{value:?}"),
        _ => return None,
    };
    Some(text).filter(|text| !text.is_empty())
}

impl Published {
    pub fn read(memory: &Memory, address: u64, known: Option<&Arc<Self>>) -> Option<Arc<Self>> {
        let read_header = || {
            memory.forget();
            memory.read::<Header>(address).filter(|header| {
                (&header.signature, header.version) == (b"OTEL_CTX", VERSION)
                    && header.size <= MAX_SIZE
                    && header.time != 0
            })
        };
        (0..TRIES).find_map(|_| {
            let header = read_header()?;
            if let Some(same) = known.filter(|known| known.time == header.time) {
                return Some(same.clone());
            }
            let bytes = memory.bytes(header.message, header.size as usize)?;
            read_header().filter(|again| *again == header)?;
            let message = ProcessContext::decode(&bytes[..]).ok()?;
            Some(Arc::new(Self::of(message, address, header.time)))
        })
    }

    fn of(message: ProcessContext, address: u64, time: u64) -> Self {
        let is_taken = |key: &str| {
            let is_ignored = IGNORED.iter().any(|start| key.starts_with(start));
            (1..=MAX_TEXT).contains(&key.len())
                && (!is_ignored || key.starts_with("process.runtime."))
        };
        let pairs = message.resource.into_iter().flat_map(|resource| resource.attributes);
        let pairs = pairs.filter(|pair| is_taken(&pair.key));
        let mut own: BTreeMap<_, _> =
            pairs.filter_map(|pair| Some((pair.key, text(&pair.value?)?))).collect();
        let value = |key: &str| {
            message.attributes.iter().rfind(|pair| pair.key == key)?.value.as_ref()?.value.as_ref()
        };
        let keys = match value("threadlocal.attribute_key_map") {
            Some(Value::ArrayValue(list)) => &list.values[..list.values.len().min(256)],
            _ => &[],
        };
        let schema = value("threadlocal.schema_version");
        Self {
            address,
            time,
            service: own.remove("service.name"),
            attributes: own.into_iter().take(MAX_ATTRIBUTES).collect(),
            has_thread_contexts: matches!(schema, Some(Value::StringValue(s)) if s.starts_with("tls")),
            keys: keys.iter().map(|key| text(key).unwrap_or_default()).collect(),
        }
    }

    pub fn bytes(&self) -> usize {
        let texts = self.attributes.iter().flat_map(|(key, text)| [key, text]).chain(&self.keys);
        texts.map(|text| 2 * size_of::<String>() + text.len()).sum()
    }
}
