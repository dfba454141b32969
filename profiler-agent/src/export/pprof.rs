//! Encodes profiles in pprof's format.

use super::dictionary::{Numbering, Strings};
use super::{COUNT, SampleAttribute};
use crate::clock::MILLISECOND;
use crate::history::{Graph, Kind};
use crate::profile::{Context, Measure, SampleRow, Thread};
use crate::symbolize::{Location, Module, Profile};
use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexMap;
use prost::Message;
use std::io::{self, BufWriter, Write};
use std::ops::Range;

/// What a table's entry takes, besides its text.
const ENTRY_BYTES: usize = 80;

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
        #[prost(int32, tag = "14")]
        pub default_sample_type: i32,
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

    #[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
    pub struct Label {
        #[prost(int32, tag = "1")]
        pub key: i32,
        #[prost(int32, tag = "2")]
        pub text: i32,
    }

    #[derive(PartialEq, Eq, Hash, Message)]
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

    #[derive(PartialEq, Eq, Hash, Message)]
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

    #[derive(PartialEq, Eq, Hash, Message)]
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

/// Compresses samples as they come, and writes the tables that they refer to last.
pub struct PprofWriter<W: Write> {
    to: BufWriter<GzEncoder<W>>,
    strings: Strings<'static>,
    /// Entries get their IDs when they are written.
    mappings: Numbering<proto::Mapping>,
    locations: Numbering<proto::Location>,
    /// Each a name and a file.
    functions: Numbering<(i32, i32)>,
    measures: Vec<&'static Measure>,
    period: u64,
    /// How many were added from profiles.
    pub samples: u64,
}

impl<W: Write> PprofWriter<W> {
    /// Each measure is a sample type of the file, and viewers open the first.
    pub fn new(to: W, measures: Vec<&'static Measure>) -> Self {
        let (strings, mappings, locations, functions, period, samples) = Default::default();
        let to = BufWriter::new(GzEncoder::new(to, Compression::new(2)));
        Self { to, strings, mappings, locations, functions, measures, period, samples }
    }

    pub fn add_profile(
        &mut self,
        profile: &Profile,
        attributes: &[SampleAttribute],
        mut wanted: impl FnMut(&SampleRow) -> bool,
    ) -> io::Result<()> {
        let window = profile.window;
        let mut sums = IndexMap::<_, [u64; 2], RandomState>::default();
        for sample in window.samples.iter().filter(|sample| wanted(sample)) {
            let measure = self.measures.iter().position(|known| known.includes(sample.sample_type));
            let Some(measure) = measure else { continue };
            if self.measures[measure].is_periodic() {
                self.period = sample.value;
            }
            let thread = &window.threads[sample.thread as usize];
            let numbers = SampleAttribute::values(attributes, thread, sample);
            let stack = profile.stack_number(sample);
            let [count, sum] =
                sums.entry((measure, sample.thread, numbers, sample.context, stack)).or_default();
            (*count, *sum, self.samples) = (*count + 1, *sum + sample.value, self.samples + 1);
        }
        let mut thread_labels = vec![None; window.threads.len()];
        let mut numbers = vec![None; profile.locations.len()];
        for ((measure, thread, values, context, stack), sums) in sums {
            let thread = thread as usize;
            let labels = &mut thread_labels[thread];
            let mut labels =
                labels.get_or_insert_with(|| self.labels(&window.threads[thread])).clone();
            // pprof drops a numeric label that is 0.
            for (key, value) in SampleAttribute::KEYS.into_iter().zip(values) {
                labels.extend(value.map(|value| self.label(key, &value.to_string())));
            }
            self.add_context(window.context(context), &mut labels);
            let number = |index: &u32| {
                let location = &profile.locations[*index as usize];
                *numbers[*index as usize].get_or_insert_with(|| self.location(profile, location))
            };
            let locations = profile.stack(stack).iter().map(number).collect();
            self.add(proto::Sample { locations, values: self.values(measure, sums), labels })?;
        }
        Ok(())
    }

    /// A sample's values, from its count and sum in one of the measures.
    fn values(&self, measure: usize, sums: [u64; 2]) -> Vec<u64> {
        let columns = self.measures.iter().enumerate().flat_map(|(index, known)| {
            let sums = if index == measure { sums } else { [0; 2] };
            sums.into_iter().skip(usize::from(!known.is_periodic()))
        });
        columns.collect()
    }

    fn add_context(&mut self, context: &Context, labels: &mut Vec<proto::Label>) {
        if let Some(link) = context.link {
            labels.push(self.label("trace_id", &hex::encode(link.trace)));
            labels.push(self.label("span_id", &hex::encode(link.span)));
        }
        labels.extend(context.labels.iter().map(|(key, text)| self.label(key, text)));
    }

    /// With functions, but no lines or addresses.
    pub fn write_graph(graph: &Graph, to: W) -> io::Result<()> {
        let (mut writer, tree) = (Self::new(to, vec![graph.measure]), &graph.tree);
        writer.period = graph.period;
        let functions = tree.functions().map(|function| match function.kind {
            Kind::Process => Err(writer.label("process.name", function.name)),
            _ => {
                let file = writer.text(function.module);
                let mapping = proto::Mapping { file, has_functions: true, ..<_>::default() };
                let mapping = writer.mappings.number(mapping);
                let lines = vec![writer.line(function.name, "", 0)];
                Ok(writer.locations.number(proto::Location { mapping, lines, ..<_>::default() }))
            }
        });
        let functions: Vec<_> = functions.collect();
        for (node, time) in (0..).zip(&graph.weights) {
            if *time > 0 && tree.is_stack(node) {
                let stack = || tree.stack(node).map(|function| functions[function as usize]);
                writer.add(proto::Sample {
                    locations: stack().flatten().collect(),
                    values: writer.values(0, [time / graph.period, *time]),
                    labels: stack().filter_map(Result::err).collect(),
                })?;
            }
        }
        writer.finish(graph.from * MILLISECOND..graph.to * MILLISECOND).map(drop)
    }

    /// Messages that follow each other read as one.
    fn add(&mut self, sample: proto::Sample) -> io::Result<()> {
        let part = proto::Profile { samples: vec![sample], ..<_>::default() };
        self.to.write_all(&part.encode_to_vec())
    }

    fn text(&mut self, text: &str) -> i32 {
        self.strings.index(text.to_owned())
    }

    fn label(&mut self, key: &str, text: &str) -> proto::Label {
        proto::Label { key: self.text(key), text: self.text(text) }
    }

    fn labels(&mut self, thread: &Thread) -> Vec<proto::Label> {
        let (resource, names) = (&thread.owner.resource, [thread.process_name(), thread.name()]);
        let own = [
            ("service.name", &*resource.service),
            ("process.name", &names[0]),
            ("thread.name", &names[1]),
        ];
        let container = resource.container.as_deref().map(|id| ("container.id", id));
        let others = resource.attributes.iter().map(|(key, text)| (&**key, &**text));
        let all = own.into_iter().chain(container).chain(others);
        all.map(|(key, text)| self.label(key, text)).collect()
    }

    fn line(&mut self, name: &str, file: &str, line: u32) -> proto::Line {
        let function = (self.text(name), self.text(file));
        proto::Line { function: self.functions.number(function), line }
    }

    fn location(&mut self, profile: &Profile, location: &Location) -> i32 {
        let mut places = profile.lines(location).iter().map(|line| {
            (profile.names.text(profile.names.function(line.function).file), line.line)
        });
        let lines = profile.function_names(location).into_iter().map(|name| {
            let (file, number) = places.next().unwrap_or_default();
            self.line(&name, file, number)
        });
        let lines = lines.collect();
        let mapping =
            location.module.map_or(0, |index| self.mapping(&profile.modules[index as usize]));
        self.locations.number(proto::Location { id: 0, mapping, address: location.address, lines })
    }

    fn mapping(&mut self, module: &Module) -> i32 {
        let mapping = proto::Mapping {
            id: 0,
            start: module.segment.address,
            limit: module.segment.address.saturating_add(module.segment.size),
            offset: module.segment.offset,
            file: self.text(module.path),
            build_id: self.text(&module.gnu_build_id.map(hex::encode).unwrap_or_default()),
            has_functions: true,
        };
        self.mappings.number(mapping)
    }

    /// The span is in nanoseconds since 1970.
    pub fn finish(mut self, span: Range<u64>) -> io::Result<W> {
        let measures = std::mem::take(&mut self.measures);
        let mut value_type =
            |(name, unit)| proto::ValueType { name: self.text(name), unit: self.text(unit) };
        let first = value_type(measures[0].value_type);
        let columns = measures.iter().flat_map(|measure| {
            measure.is_periodic().then_some(COUNT).into_iter().chain([measure.value_type])
        });
        let sample_types = columns.map(value_type).collect();
        let mappings = (1..).zip(self.mappings.into_keys());
        let locations = (1..).zip(self.locations.into_keys());
        let functions = (1..).zip(self.functions.into_keys());
        let tables = proto::Profile {
            sample_types,
            samples: Vec::new(),
            mappings: mappings.map(|(id, mapping)| proto::Mapping { id, ..mapping }).collect(),
            locations: locations.map(|(id, location)| proto::Location { id, ..location }).collect(),
            functions: functions
                .map(|(id, (name, file))| proto::Function { id, name, file })
                .collect(),
            strings: self.strings.into_table(),
            time: span.start,
            duration: span.end - span.start,
            period_type: Some(first),
            period: self.period,
            default_sample_type: if measures.len() > 1 { first.name } else { 0 },
        };
        self.to.write_all(&tables.encode_to_vec())?;
        self.to.into_inner()?.finish()
    }
}

impl PprofWriter<Vec<u8>> {
    /// Roughly what it holds.
    pub fn bytes(&self) -> usize {
        let entries = self.mappings.count() + self.locations.count() + self.functions.count();
        self.to.get_ref().get_ref().len() + self.strings.bytes() + ENTRY_BYTES * entries
    }
}
