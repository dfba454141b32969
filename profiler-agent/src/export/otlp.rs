//! Encodes a profile as an OTLP export request.

use super::COUNT;
use super::dictionary::{DenseNumbering, Numbering, Strings};
use crate::binary::base_name;
use crate::profile::{Link, Resource, SampleRow, SampleType, Thread};
use crate::symbolize::{Module, Profile};
use indexmap::IndexMap;
pub use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::{
    AnyValue, ArrayValue, InstrumentationScope, KeyValue, any_value,
};
use opentelemetry_proto::tonic::profiles::v1development as proto;
use opentelemetry_proto::tonic::resource::v1 as resource;
use std::borrow::Cow;

const SCOPE: &str = "ebpf-profiler-agent";
const SCHEMA_URL: &str = "https://opentelemetry.io/schemas/1.44.0";
/// The resource attributes that tell profiled programs apart.
const OWN_KEYS: [&str; 4] =
    ["service.name", "container.id", "process.executable.name", "process.executable.path"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum SampleAttribute {
    /// process.pid
    Pid,
    /// thread.id
    Tid,
    /// cpu.logical_number
    Cpu,
}

impl SampleAttribute {
    pub const KEYS: [&str; 3] = ["process.pid", "thread.id", "cpu.logical_number"];

    /// In the order of the keys, the values of the attributes that were chosen.
    pub fn values(chosen: &[Self], thread: &Thread, sample: &SampleRow) -> [Option<u32>; 3] {
        [(Self::Pid, thread.pid), (Self::Tid, thread.tid), (Self::Cpu, sample.cpu.into())]
            .map(|(attribute, value)| chosen.contains(&attribute).then_some(value))
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Value<'a> {
    Text(Cow<'a, str>),
    Number(u32),
}

impl From<Value<'_>> for AnyValue {
    fn from(value: Value) -> Self {
        let value = match value {
            Value::Text(text) => any_value::Value::StringValue(text.into()),
            Value::Number(number) => any_value::Value::IntValue(number.into()),
        };
        Self { value: Some(value) }
    }
}

fn key_value(key: &str, text: &str) -> KeyValue {
    let mut value = AnyValue::from(Value::Text(text.into()));
    // The one attribute that the conventions make a list.
    if key == "container.image.tags" {
        let list = ArrayValue { values: vec![value] };
        value = AnyValue { value: Some(any_value::Value::ArrayValue(list)) };
    }
    KeyValue { key: key.into(), value: Some(value), ..KeyValue::default() }
}

#[derive(Clone)]
pub struct OtlpEncoder {
    /// What all resources have.
    host: Vec<KeyValue>,
    pub(super) attributes: Vec<SampleAttribute>,
}

/// A sample, by all that tells it from others.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    resource: i32,
    sample_type: SampleType,
    /// 0 if the type has none.
    period: u32,
    stack: u32,
    thread_name: i32,
    context: u32,
    numbers: [Option<u32>; 3],
    time: u64,
    value: u64,
}

impl Row {
    fn source(&self) -> &'static str {
        if self.sample_type == SampleType::Snapshot { "snapshot" } else { "continuous" }
    }
}

impl OtlpEncoder {
    /// `given` resource attributes win over the host's, and the last of a name counts.
    pub fn new(attributes: Vec<SampleAttribute>, given: &[(String, String)]) -> Self {
        let system = rustix::system::uname();
        // A container's image has none.
        let paths = ["/etc/machine-id", "/proc/1/root/etc/machine-id"].into_iter();
        let mut ids = paths.filter_map(|path| std::fs::read_to_string(path).ok());
        let id = ids.find(|id| !id.is_empty()).unwrap_or_default();
        let host = [
            ("host.name", &*system.nodename().to_string_lossy()),
            ("host.id", id.trim()),
            ("host.arch", crate::arch::NAME),
            ("os.type", "linux"),
            ("os.version", &system.release().to_string_lossy()),
        ];
        let given = given.iter().map(|(key, value)| (key.as_str(), value.as_str()));
        let given = given.filter(|(key, _)| !OWN_KEYS.contains(key));
        let all: IndexMap<_, _> = host.into_iter().chain(given).collect();
        let known = all.into_iter().filter(|(_, value)| !value.is_empty());
        Self { host: known.map(|(key, value)| key_value(key, value)).collect(), attributes }
    }

    /// `None` if the profile has no samples.
    pub fn encode(&self, profile: &Profile) -> Option<Request> {
        let (mut resources, mut thread_names) = (Numbering::default(), Numbering::default());
        let threads = profile.window.threads.iter();
        let threads: Vec<_> = threads
            .map(|t| (resources.number(&t.owner.resource), thread_names.number(t.name()), t))
            .collect();
        let row = |sample: &SampleRow| {
            let (resource, thread_name, thread) = threads[sample.thread as usize];
            let numbers = SampleAttribute::values(&self.attributes, thread, sample);
            Row {
                resource,
                sample_type: sample.sample_type,
                period: if sample.sample_type.is_periodic() { sample.value as u32 } else { 0 },
                stack: profile.stack_number(sample),
                thread_name,
                context: sample.context,
                numbers,
                time: sample.time,
                value: sample.value,
            }
        };
        let mut rows: Vec<_> = profile.window.samples.iter().map(row).collect();
        rows.sort_unstable();

        let resources: Vec<_> = resources.into_keys().collect();
        let thread_names: Vec<_> = thread_names.into_keys().collect();
        (!rows.is_empty())
            .then(|| Builder::new(self, profile, &thread_names).request(&rows, &resources))
    }

    fn resource(&self, resource: &Resource) -> resource::Resource {
        let executable = resource.executable.as_deref();
        let (service, container) = (Some(resource.service.as_str()), resource.container.as_deref());
        let own =
            OWN_KEYS.into_iter().zip([service, container, executable.map(base_name), executable]);
        let own = own.filter_map(|(key, value)| Some(key_value(key, value?)));
        let of_cgroup = resource.attributes.iter().map(|(key, value)| key_value(key, value));
        let mut attributes: Vec<_> = own.chain(of_cgroup).collect();
        for shared in &self.host {
            if attributes.iter().all(|own| own.key != shared.key) {
                attributes.push(shared.clone());
            }
        }
        resource::Resource { attributes, ..<_>::default() }
    }
}

/// One request. Its tables only get what its samples refer to.
struct Builder<'a> {
    encoder: &'a OtlpEncoder,
    profile: &'a Profile<'a>,
    thread_names: &'a [Cow<'a, str>],
    strings: Strings<'a>,
    attributes: Numbering<(&'a str, Value<'a>)>,
    links: Numbering<Link>,
    stacks: DenseNumbering,
}

impl<'a> Builder<'a> {
    fn new(encoder: &'a OtlpEncoder, profile: &'a Profile, thread_names: &'a [Cow<str>]) -> Self {
        let (strings, attributes, links) = Default::default();
        let stacks = DenseNumbering::new(profile.stack_count());
        Self { encoder, profile, thread_names, strings, attributes, links, stacks }
    }

    fn request(mut self, rows: &[Row], resources: &[&Resource]) -> Request {
        let of_resource = |rows: &[Row]| proto::ResourceProfiles {
            resource: Some(self.encoder.resource(resources[rows[0].resource as usize - 1])),
            scope_profiles: (rows.chunk_by(|a, b| a.source() == b.source()))
                .map(|rows| self.scope(rows))
                .collect(),
            schema_url: SCHEMA_URL.into(),
        };
        let resource_profiles =
            rows.chunk_by(|a, b| a.resource == b.resource).map(of_resource).collect();
        Request { resource_profiles, dictionary: Some(self.dictionary()) }
    }

    fn scope(&mut self, rows: &[Row]) -> proto::ScopeProfiles {
        let profiles = rows.chunk_by(|a, b| (a.sample_type, a.period) == (b.sample_type, b.period));
        proto::ScopeProfiles {
            scope: Some(InstrumentationScope {
                name: SCOPE.into(),
                version: env!("CARGO_PKG_VERSION").into(),
                attributes: vec![key_value("profiling.instrumentation.source", rows[0].source())],
                ..InstrumentationScope::default()
            }),
            profiles: profiles.map(|rows| self.profile(rows)).collect(),
            schema_url: SCHEMA_URL.into(),
        }
    }

    fn profile(&mut self, rows: &[Row]) -> proto::Profile {
        let span = self.profile.window.unix_span();
        let Row { sample_type, period, .. } = rows[0];
        let measured = sample_type.measure().value_type;
        // Parca wants a period's type even where Pyroscope wants no period.
        let types = if period > 0 { [COUNT, measured] } else { [measured, ("", "")] };
        let [sample_type, period_type] = types.map(|kind| Some(self.value_type(kind)));
        let same = rows.chunk_by(|a, b| Row { time: b.time, value: b.value, ..*a } == *b);
        proto::Profile {
            sample_type,
            period_type,
            period: period.into(),
            time_unix_nano: span.start,
            duration_nano: span.end - span.start,
            profile_id: profile_id(),
            samples: same.map(|rows| self.sample(rows)).collect(),
            ..proto::Profile::default()
        }
    }

    fn value_type(&mut self, (name, unit): (&'static str, &'static str)) -> proto::ValueType {
        proto::ValueType {
            type_strindex: self.strings.index(name),
            unit_strindex: self.strings.index(unit),
        }
    }

    fn sample(&mut self, rows: &[Row]) -> proto::Sample {
        let Row { stack, thread_name, numbers, context, period, .. } = rows[0];
        let context = self.profile.window.context(context);
        let name = Value::Text(Cow::Borrowed(&self.thread_names[thread_name as usize - 1]));
        let numbers = SampleAttribute::KEYS.into_iter().zip(numbers);
        let numbers = numbers.filter_map(|(key, number)| Some((key, Value::Number(number?))));
        let labels = context.labels.iter().map(|(key, text)| (&**key, Value::Text(text.into())));
        let attributes = [("thread.name", name)].into_iter().chain(numbers).chain(labels);
        let values = rows.iter().filter(|_| period == 0).map(|row| row.value as i64);
        proto::Sample {
            stack_index: if stack == 0 { 0 } else { self.stacks.number(stack) },
            attribute_indices: attributes.map(|pair| self.attributes.number(pair)).collect(),
            timestamps_unix_nano: rows
                .iter()
                .map(|row| self.profile.window.unix_time(row.time))
                .collect(),
            link_index: context.link.map_or(0, |link| self.links.number(link)),
            values: values.collect(),
        }
    }

    fn dictionary(mut self) -> proto::ProfilesDictionary {
        let profile = self.profile;
        let mut locations = DenseNumbering::new(profile.locations.len());
        let stack_table = table(&self.stacks.keys, |stack| proto::Stack {
            location_indices: profile.stack(*stack).iter().map(|l| locations.number(*l)).collect(),
        });

        let mut modules = DenseNumbering::new(profile.modules.len());
        let mut functions = Numbering::default();
        let location_table = table(&locations.keys, |location| {
            let location = &profile.locations[*location as usize];
            let line = |line: &crate::symbolize::Line| {
                let function = profile.names.function(line.function);
                let function_index = functions.number((function.name, function.file));
                proto::Line { function_index, line: line.line.into(), column: 0 }
            };
            let frame_type = Value::Text(location.frame_type.name().into());
            proto::Location {
                mapping_index: location.module.map_or(0, |module| modules.number(module)),
                address: location.address,
                lines: profile.lines(location).iter().map(line).collect(),
                attribute_indices: vec![self.attributes.number(("profile.frame.type", frame_type))],
            }
        });
        let function_table = table(functions.into_keys(), |(name, file)| proto::Function {
            name_strindex: self.strings.index(profile.names.text(name)),
            filename_strindex: self.strings.index(profile.names.text(file)),
            ..proto::Function::default()
        });
        let mapping_table =
            table(modules.keys, |module| self.mapping(&profile.modules[module as usize]));
        let attribute_table =
            table(self.attributes.into_keys(), |(key, value)| proto::KeyValueAndUnit {
                key_strindex: self.strings.index(key),
                value: Some(value.into()),
                unit_strindex: 0,
            });
        proto::ProfilesDictionary {
            mapping_table,
            location_table,
            function_table,
            link_table: table(self.links.into_keys(), |Link { trace, span }| proto::Link {
                trace_id: trace.into(),
                span_id: span.into(),
            }),
            string_table: self.strings.into_table(),
            attribute_table,
            stack_table,
        }
    }

    fn mapping(&mut self, module: &Module<'a>) -> proto::Mapping {
        let ids = [
            ("process.executable.build_id.htlhash", Some(hex::encode(module.htlhash))),
            ("process.executable.build_id.gnu", module.gnu_build_id.map(hex::encode)),
            ("process.executable.build_id.go", module.go_build_id.map(Into::into)),
        ];
        let ids = ids.into_iter().filter_map(|(key, id)| Some((key, Value::Text(id?.into()))));
        proto::Mapping {
            memory_start: module.segment.address,
            memory_limit: module.segment.address.saturating_add(module.segment.size),
            file_offset: module.segment.offset,
            filename_strindex: self.strings.index(module.path),
            attribute_indices: ids.map(|id| self.attributes.number(id)).collect(),
        }
    }
}

/// Each table starts with its zero value.
pub fn table<K, T: Default>(
    keys: impl IntoIterator<Item = K>,
    entry: impl FnMut(K) -> T,
) -> Vec<T> {
    [T::default()].into_iter().chain(keys.into_iter().map(entry)).collect()
}

/// Unique across hosts, and never all zero.
fn profile_id() -> Vec<u8> {
    let mut id = fastrand::u128(1..).to_ne_bytes();
    rustix::rand::getrandom(&mut id, rustix::rand::GetRandomFlags::NONBLOCK).ok();
    id.into()
}
