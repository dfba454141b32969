//! Encodes a profile in pprof's format.

use super::SampleAttribute;
use super::dictionary::{DenseNumbering, Numbering, Strings};
use crate::symbolize::Profile;
use prost::Message;
use std::collections::BTreeMap;

/// The parts of `profile.proto` that are used.
pub mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "3")]
        pub mappings: Vec<Mapping>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(uint64, tag = "9")]
        pub time: u64,
        #[prost(uint64, tag = "10")]
        pub duration: u64,
        #[prost(message, optional, tag = "11")]
        pub period_type: Option<ValueType>,
        #[prost(uint64, tag = "12")]
        pub period: u64,
    }

    #[derive(Clone, Copy, Message)]
    pub struct ValueType {
        #[prost(int32, tag = "1")]
        pub name: i32,
        #[prost(int32, tag = "2")]
        pub unit: i32,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(int32, repeated, tag = "1")]
        pub locations: Vec<i32>,
        #[prost(uint64, repeated, tag = "2")]
        pub values: Vec<u64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Message)]
    pub struct Label {
        #[prost(int32, tag = "1")]
        pub key: i32,
        #[prost(int32, tag = "2")]
        pub text: i32,
    }

    #[derive(Message)]
    pub struct Mapping {
        #[prost(int32, tag = "1")]
        pub id: i32,
        #[prost(uint64, tag = "2")]
        pub start: u64,
        #[prost(uint64, tag = "3")]
        pub limit: u64,
        #[prost(uint64, tag = "4")]
        pub offset: u64,
        #[prost(int32, tag = "5")]
        pub file: i32,
        #[prost(int32, tag = "6")]
        pub build_id: i32,
        #[prost(bool, tag = "7")]
        pub has_functions: bool,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(int32, tag = "1")]
        pub id: i32,
        #[prost(int32, tag = "2")]
        pub mapping: i32,
        #[prost(uint64, tag = "3")]
        pub address: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(int32, tag = "1")]
        pub function: i32,
        #[prost(uint32, tag = "2")]
        pub line: u32,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(int32, tag = "1")]
        pub id: i32,
        #[prost(int32, tag = "2")]
        pub name: i32,
        #[prost(int32, tag = "4")]
        pub file: i32,
    }
}

/// Not compressed.
pub fn encode(profile: &Profile, chosen: &[SampleAttribute]) -> Vec<u8> {
    let mut strings = Strings::default();
    let mut locations = DenseNumbering::new(profile.locations.len());
    let samples = count_samples(profile, chosen, &mut strings).into_iter();
    let samples = samples.map(|((stack, labels), count)| proto::Sample {
        locations: profile
            .stack(stack)
            .iter()
            .map(|location| locations.number(*location))
            .collect(),
        values: vec![count, count * profile.window.period()],
        labels,
    });
    let samples = samples.collect();

    let mut functions = Numbering::default();
    let locations = (1..).zip(locations.keys).map(|(id, location)| {
        let location = &profile.locations[location as usize];
        let mut line = |name: std::borrow::Cow<str>, file, line| {
            let function =
                functions.number((strings.index(name.into_owned()), strings.index(file)));
            proto::Line { function, line }
        };
        let mut places = profile.lines(location).iter().map(|line| {
            (profile.names.text(profile.names.function(line.function).file), line.line)
        });
        let lines = profile.function_names(location).into_iter().map(|name| {
            let (file, number) = places.next().unwrap_or_default();
            line(name, file, number)
        });
        let mapping = location.module.map_or(0, |module| module as i32 + 1);
        proto::Location { id, mapping, address: location.address, lines: lines.collect() }
    });
    let locations = locations.collect();

    let mappings = (1..).zip(&profile.modules).map(|(id, module)| proto::Mapping {
        id,
        start: module.segment.address,
        limit: module.segment.address.saturating_add(module.segment.size),
        offset: module.segment.offset,
        file: strings.index(module.path),
        build_id: strings.index(module.gnu_build_id.map(hex::encode).unwrap_or_default()),
        has_functions: true,
    });
    let mappings = mappings.collect();
    let [count, cpu] = [("samples", "count"), ("cpu", "nanoseconds")].map(|(name, unit)| {
        proto::ValueType { name: strings.index(name), unit: strings.index(unit) }
    });
    let functions = (1..).zip(functions.into_keys());
    proto::Profile {
        sample_types: vec![count, cpu],
        samples,
        mappings,
        locations,
        functions: functions.map(|(id, (name, file))| proto::Function { id, name, file }).collect(),
        strings: strings.into_table(),
        time: profile.window.unix_span().start,
        duration: profile.window.end - profile.window.start,
        period_type: Some(cpu),
        period: profile.window.period(),
    }
    .encode_to_vec()
}

/// By stack and labels.
fn count_samples<'a>(
    profile: &'a Profile,
    chosen: &[SampleAttribute],
    strings: &mut Strings<'a>,
) -> BTreeMap<(u32, Vec<proto::Label>), u64> {
    let mut counts = BTreeMap::new();
    for sample in &profile.window.samples {
        let thread = &profile.window.threads[sample.thread as usize];
        let resource = &thread.owner.resource;
        let texts = [
            ("service.name", Some(resource.service.as_str().into())),
            ("container.id", resource.container.as_deref().map(Into::into)),
            ("process.name", Some(thread.process_name())),
            ("thread.name", Some(thread.name())),
        ];
        // pprof drops a numeric label that is 0.
        let numbers =
            SampleAttribute::values(chosen, thread, sample).into_iter().zip(SampleAttribute::KEYS);
        let numbers =
            numbers.map(|(number, key)| (key, number.map(|number| number.to_string().into())));
        let label = |(key, text): (&'static str, Option<std::borrow::Cow<'a, str>>)| {
            Some(proto::Label { text: strings.index(text?), key: strings.index(key) })
        };
        let labels = texts.into_iter().chain(numbers).filter_map(label).collect();
        *counts.entry((profile.stack_number(sample), labels)).or_default() += 1;
    }
    counts
}
