//! Reads OTLP profiles, and checks them against the protocol's rules.

pub use opentelemetry_proto::tonic::collector::profiles::v1development::ExportProfilesServiceRequest as Request;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue, any_value};
use opentelemetry_proto::tonic::profiles::v1development::{
    Profile, ProfilesDictionary, ScopeProfiles,
};
use prost::Message;
use std::collections::{BTreeMap, HashSet};
use std::rc::Rc;

/// Function, file and line.
pub type Line = (String, String, i64);
pub type Attributes = BTreeMap<String, String>;

#[derive(Debug)]
pub struct Location {
    pub frame_type: String,
    pub address: u64,
    pub file: String,
    pub build_ids: Attributes,
    /// From the innermost inlined call outwards.
    pub lines: Vec<Line>,
}

#[derive(Debug)]
pub struct Sample {
    pub resource: Rc<Attributes>,
    pub attributes: Attributes,
    /// Leaf first.
    pub locations: Vec<Rc<Location>>,
    pub times: Vec<u64>,
    /// The sum of its values, if it has any.
    pub total: usize,
    /// The name of its profile's sample type, or "snapshot".
    pub kind: String,
    /// The trace's and the span's ID.
    pub link: Option<(Vec<u8>, Vec<u8>)>,
}

impl Sample {
    /// From the root to the leaf.
    pub fn functions(&self) -> Vec<&str> {
        let lines = self.locations.iter().flat_map(|location| &location.lines);
        lines.rev().map(|(function, ..)| function.as_str()).collect()
    }

    pub fn has(&self, function: &str) -> bool {
        self.functions().contains(&function)
    }
}

pub fn count<'a>(samples: impl IntoIterator<Item = &'a Sample>) -> u64 {
    samples.into_iter().map(|sample| sample.times.len() as u64).sum()
}

pub fn all_samples(requests: &[Request]) -> Vec<Sample> {
    requests.iter().flat_map(samples).collect()
}

/// The samples of profiles that may have come twice. Asserts that no sample is in two profiles.
pub fn count_once(requests: &[Request]) -> u64 {
    let (mut ids, mut times, mut count) = (HashSet::new(), HashSet::<&u64>::new(), 0);
    for profile in requests.iter().flat_map(profiles).filter(|p| ids.insert(&p.profile_id)) {
        let own: Vec<_> = profile.samples.iter().flat_map(|s| &s.timestamps_unix_nano).collect();
        // Two CPUs can take a sample in the same nanosecond, but hardly twice.
        assert!(own.iter().filter(|time| times.contains(*time)).count() < 2, "samples came twice");
        count += own.len() as u64;
        times.extend(own);
    }
    count
}

pub fn read_file(path: &std::path::Path) -> Request {
    Request::decode(&std::fs::read(path).unwrap()[..]).unwrap()
}

/// Those of a file, which must conform.
#[track_caller]
pub fn read_samples(path: &std::path::Path) -> Vec<Sample> {
    let request = read_file(path);
    assert_conforms(&request);
    samples(&request)
}

pub fn profiles(request: &Request) -> impl Iterator<Item = &Profile> {
    request
        .resource_profiles
        .iter()
        .flat_map(|r| &r.scope_profiles)
        .flat_map(|scope| &scope.profiles)
}

fn text(value: &Option<AnyValue>) -> String {
    match value.as_ref().and_then(|value| value.value.as_ref()) {
        Some(any_value::Value::StringValue(text)) => text.clone(),
        Some(any_value::Value::IntValue(number)) => number.to_string(),
        Some(any_value::Value::ArrayValue(list)) => {
            format!("{:?}", list.values.iter().map(|v| text(&Some(v.clone()))).collect::<Vec<_>>())
        }
        other => panic!("an attribute has the value {other:?}"),
    }
}

fn unique(pairs: impl ExactSizeIterator<Item = (String, String)>) -> Attributes {
    let count = pairs.len();
    let attributes: Attributes = pairs.collect();
    assert!(
        attributes.len() == count && !attributes.contains_key(""),
        "bad keys in {attributes:?}"
    );
    attributes
}

pub fn inline(attributes: &[KeyValue]) -> Attributes {
    unique(attributes.iter().map(|pair| (pair.key.clone(), text(&pair.value))))
}

fn indexed(dictionary: &ProfilesDictionary, indices: &[i32]) -> Attributes {
    let pairs = indices.iter().map(|index| &dictionary.attribute_table[*index as usize]);
    unique(pairs.map(|pair| {
        (dictionary.string_table[pair.key_strindex as usize].clone(), text(&pair.value))
    }))
}

fn source(scope: &ScopeProfiles) -> Option<String> {
    let mut attributes = scope.scope.iter().flat_map(|scope| &scope.attributes);
    attributes
        .find(|pair| pair.key == "profiling.instrumentation.source")
        .map(|pair| text(&pair.value))
}

/// Panics on an index that is out of range.
pub fn samples<'a>(request: &'a Request) -> Vec<Sample> {
    let dictionary = request.dictionary.as_ref().unwrap();
    let string = |index: i32| dictionary.string_table[index as usize].clone();
    let locations = dictionary.location_table.iter().map(|location| {
        let mapping = &dictionary.mapping_table[location.mapping_index as usize];
        let lines = location.lines.iter().map(|line| {
            let function = &dictionary.function_table[line.function_index as usize];
            (string(function.name_strindex), string(function.filename_strindex), line.line)
        });
        Rc::new(Location {
            frame_type: indexed(dictionary, &location.attribute_indices)
                .remove("profile.frame.type")
                .unwrap_or_default(),
            address: location.address,
            file: string(mapping.filename_strindex),
            build_ids: indexed(dictionary, &mapping.attribute_indices),
            lines: lines.collect(),
        })
    });
    let locations: Vec<_> = locations.collect();
    let mut samples = Vec::new();
    for of_resource in &request.resource_profiles {
        let resource = Rc::new(inline(&of_resource.resource.as_ref().unwrap().attributes));
        let of_scope = |scope: &'a ScopeProfiles| {
            let is_snapshot = source(scope).is_some_and(|source| source == "snapshot");
            scope.profiles.iter().flat_map(move |profile| {
                let name = string(profile.sample_type.unwrap_or_default().type_strindex);
                let kind = if is_snapshot { "snapshot".into() } else { name };
                profile.samples.iter().map(move |sample| (sample, kind.clone()))
            })
        };
        samples.extend(of_resource.scope_profiles.iter().flat_map(of_scope).map(
            |(sample, kind)| {
                let link = dictionary
                    .link_table
                    .get(sample.link_index as usize)
                    .filter(|_| sample.link_index != 0);
                let stack = &dictionary.stack_table[sample.stack_index as usize].location_indices;
                Sample {
                    resource: resource.clone(),
                    attributes: indexed(dictionary, &sample.attribute_indices),
                    locations: stack
                        .iter()
                        .map(|index| locations[*index as usize].clone())
                        .collect(),
                    times: sample.timestamps_unix_nano.clone(),
                    total: sample.values.iter().sum::<i64>() as usize,
                    kind,
                    link: link.map(|link| (link.trace_id.clone(), link.span_id.clone())),
                }
            },
        ));
    }
    samples
}

/// The table starts with its zero value, has no entry twice, and none but those that are used.
#[track_caller]
fn check_table<T: Message + Default>(name: &str, table: &[T], used: impl IntoIterator<Item = i32>) {
    assert_eq!(table[0].encoded_len(), 0, "the {name} table starts with another value");
    let distinct: HashSet<_> = table.iter().map(Message::encode_to_vec).collect();
    assert_eq!(distinct.len(), table.len(), "the {name} table has duplicates");
    let used: HashSet<_> = used.into_iter().chain([0]).collect();
    assert_eq!(
        used,
        (0..table.len() as i32).collect(),
        "the {name} table has orphans or lacks entries"
    );
}

pub fn assert_conforms(request: &Request) {
    check_resources(request);
    let tables = request.dictionary.as_ref().unwrap();
    profiles(request).for_each(|profile| check_profile(profile, tables));

    let all_samples = || profiles(request).flat_map(|profile| &profile.samples);
    let (locations, mappings) = (&tables.location_table, &tables.mapping_table);
    check_table("stack", &tables.stack_table, all_samples().map(|sample| sample.stack_index));
    check_table("link", &tables.link_table, all_samples().map(|sample| sample.link_index));
    check_table(
        "location",
        locations,
        tables.stack_table.iter().flat_map(|s| s.location_indices.clone()),
    );
    check_table("mapping", mappings, locations.iter().map(|location| location.mapping_index));
    let lines = locations.iter().flat_map(|location| &location.lines);
    check_table("function", &tables.function_table, lines.map(|line| line.function_index));
    let attributes = (all_samples().map(|sample| &sample.attribute_indices))
        .chain(locations.iter().map(|location| &location.attribute_indices))
        .chain(mappings.iter().map(|mapping| &mapping.attribute_indices));
    check_table("attribute", &tables.attribute_table, attributes.flatten().copied());
    let strings = (profiles(request)
        .flat_map(|profile| [profile.sample_type, profile.period_type]))
    .flatten()
    .flat_map(|kind| [kind.type_strindex, kind.unit_strindex])
    .chain(mappings.iter().map(|mapping| mapping.filename_strindex))
    .chain(tables.function_table.iter().flat_map(|f| [f.name_strindex, f.filename_strindex]))
    .chain(tables.attribute_table.iter().map(|attribute| attribute.key_strindex));
    check_table("string", &tables.string_table, strings);

    for location in locations.iter().skip(1) {
        let frame_type = &indexed(tables, &location.attribute_indices)["profile.frame.type"];
        assert!(
            ["native", "kernel", "go", "cpython", "jvm", "v8js"].contains(&frame_type.as_str())
        );
        assert!(location.address < 1 << 48, "a kernel address is exported");
        let mapping = &mappings[location.mapping_index as usize];
        if location.mapping_index == 0 {
            assert!(!location.lines.is_empty(), "a location has neither file nor name");
        } else {
            assert!((mapping.memory_start..mapping.memory_limit).contains(&location.address));
            let hash =
                &indexed(tables, &mapping.attribute_indices)["process.executable.build_id.htlhash"];
            assert!(
                hash.len() == 32 && hash.bytes().all(|digit| b"0123456789abcdef".contains(&digit))
            );
        }
    }
    assert!(
        tables.link_table.iter().skip(1).all(|l| (l.trace_id.len(), l.span_id.len()) == (16, 8))
    );
    assert!(tables.function_table.iter().skip(1).all(|function| function.name_strindex != 0));
}

fn check_resources(request: &Request) {
    let mut seen = HashSet::new();
    assert!(!request.resource_profiles.is_empty());
    for of_resource in &request.resource_profiles {
        let attributes = inline(&of_resource.resource.as_ref().unwrap().attributes);
        assert!(
            ["service.name", "host.name", "host.arch", "os.type"]
                .iter()
                .all(|key| attributes.contains_key(*key))
        );
        assert!(!attributes.contains_key("process.pid"));
        assert!(seen.insert(attributes), "a resource comes twice");
        let sources: Vec<_> = of_resource.scope_profiles.iter().flat_map(source).collect();
        assert!(["continuous", "snapshot", "continuous snapshot"].contains(&&*sources.join(" ")));
        assert_eq!(sources.len(), of_resource.scope_profiles.len());
        for (of_scope, source) in of_resource.scope_profiles.iter().zip(sources) {
            let scope = of_scope.scope.as_ref().unwrap();
            assert_eq!(
                (scope.name.as_str(), scope.version.as_str()),
                ("ebpf-profiler-agent", env!("CARGO_PKG_VERSION"))
            );
            for url in [&of_resource.schema_url, &of_scope.schema_url] {
                assert!(url.starts_with("https://opentelemetry.io/schemas/1."));
            }
            let tables = request.dictionary.as_ref().unwrap();
            let types = Vec::from_iter(of_scope.profiles.iter().map(|p| type_of(p, tables)));
            // Only snapshots can differ in nothing but their periods.
            let follows =
                |a: &usize, b: &usize| if source == "snapshot" { a + b == 0 } else { a < b };
            assert!(!types.is_empty() && types.is_sorted_by(follows), "{types:?}");
        }
    }
}

/// Its place among the types, in the order in which they must come.
fn type_of(profile: &Profile, tables: &ProfilesDictionary) -> usize {
    const TYPES: [[[&str; 2]; 2]; 3] = [
        [["samples", "count"], ["cpu", "nanoseconds"]],
        [["off_cpu", "nanoseconds"], ["", ""]],
        [["memory_growth", "bytes"], ["", ""]],
    ];
    let types = [profile.sample_type.unwrap(), profile.period_type.unwrap()];
    let words = types.map(|t| {
        [t.type_strindex, t.unit_strindex].map(|i| tables.string_table[i as usize].as_str())
    });
    TYPES.iter().position(|known| *known == words).unwrap_or_else(|| panic!("the type {words:?}"))
}

fn check_profile(profile: &Profile, tables: &ProfilesDictionary) {
    let is_periodic = type_of(profile, tables) == 0;
    assert_eq!(profile.period > 0, is_periodic);
    assert!(profile.duration_nano > 0 && !profile.samples.is_empty());
    assert!(profile.profile_id.len() == 16 && profile.profile_id.iter().any(|byte| *byte != 0));
    let window = profile.time_unix_nano..profile.time_unix_nano + profile.duration_nano;
    let mut identities = HashSet::new();
    for sample in &profile.samples {
        let count = sample.timestamps_unix_nano.len();
        assert!(count > 0 && sample.values.len() == if is_periodic { 0 } else { count });
        assert!(sample.values.iter().all(|value| *value > 0));
        assert!(sample.timestamps_unix_nano.iter().all(|time| window.contains(time)));
        let attributes = indexed(tables, &sample.attribute_indices);
        assert!(attributes.contains_key("thread.name"));
        assert!(
            identities.insert((sample.stack_index, attributes, sample.link_index)),
            "unmerged samples"
        );
    }
}
