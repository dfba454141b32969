//! Splits an OTLP request in two, each with a dictionary of its own.

use super::dictionary::Numbering;
use super::otlp::{Request, table};
use opentelemetry_proto::tonic::profiles::v1development::{Profile, ProfilesDictionary};
use sha2::{Digest, Sha256};
use std::ops::Range;

fn profiles(request: &Request) -> impl Iterator<Item = &Profile> {
    let scopes = request.resource_profiles.iter().flat_map(|resource| &resource.scope_profiles);
    scopes.flat_map(|scope| &scope.profiles)
}

pub fn count_samples(request: &Request) -> u64 {
    let samples = profiles(request).flat_map(|profile| &profile.samples);
    samples.map(|sample| sample.timestamps_unix_nano.len() as u64).sum()
}

/// `None` if it has only one sample. The same request always gives the same halves.
pub fn halve(request: &Request) -> Option<[Request; 2]> {
    let count = Some(count_samples(request) as usize).filter(|count| *count > 1)?;
    Some([part(request, 0..count / 2)?, part(request, count / 2..count)?])
}

/// With these of the request's timestamps.
fn part(whole: &Request, wanted: Range<usize>) -> Option<Request> {
    let mut resource_profiles = whole.resource_profiles.clone();
    let (mut used, mut position) = (Used::default(), 0);
    for resource in &mut resource_profiles {
        for scope in &mut resource.scope_profiles {
            scope.profiles.retain_mut(|profile| {
                let mut is_whole = true;
                profile.samples.retain_mut(|sample| {
                    let count = sample.timestamps_unix_nano.len();
                    let [start, end] =
                        [wanted.start, wanted.end].map(|edge| edge.saturating_sub(position));
                    position += count;
                    keep(&mut sample.timestamps_unix_nano, start..end);
                    keep(&mut sample.values, start..end);
                    is_whole &= sample.timestamps_unix_nano.len() == count;
                    !sample.timestamps_unix_nano.is_empty()
                });
                if !is_whole {
                    // A receiver that drops repeated IDs must keep both parts.
                    let id = Sha256::new_with_prefix(&profile.profile_id);
                    profile.profile_id =
                        id.chain_update(wanted.start.to_le_bytes()).finalize()[..16].into();
                }
                !profile.samples.is_empty()
            });
            scope.profiles.iter_mut().for_each(|profile| used.by_profile(profile));
        }
        resource.scope_profiles.retain(|scope| !scope.profiles.is_empty());
    }
    resource_profiles.retain(|resource| !resource.scope_profiles.is_empty());
    Some(Request {
        resource_profiles,
        dictionary: Some(used.dictionary(whole.dictionary.as_ref()?)),
    })
}

fn keep<T>(items: &mut Vec<T>, Range { start, end }: Range<usize>) {
    items.truncate(end);
    items.drain(..start.min(items.len()));
}

/// The entries of one table that are referred to.
#[derive(Default)]
struct Entries(Numbering<i32>);

impl Entries {
    fn renumber<'a>(&mut self, indices: impl IntoIterator<Item = &'a mut i32>) {
        for index in indices.into_iter().filter(|index| **index != 0) {
            *index = self.0.number(*index);
        }
    }

    /// `visit` renumbers what each entry refers to.
    fn copy<T: Clone + Default>(self, from: &[T], mut visit: impl FnMut(&mut T)) -> Vec<T> {
        table(self.0.into_keys(), |index| {
            let mut entry = from.get(index as usize).cloned().unwrap_or_default();
            visit(&mut entry);
            entry
        })
    }
}

#[derive(Default)]
struct Used {
    stacks: Entries,
    links: Entries,
    attributes: Entries,
    strings: Entries,
}

impl Used {
    fn by_profile(&mut self, profile: &mut Profile) {
        for kind in profile.sample_type.iter_mut().chain(&mut profile.period_type) {
            self.strings.renumber([&mut kind.type_strindex, &mut kind.unit_strindex]);
        }
        for sample in &mut profile.samples {
            self.stacks.renumber([&mut sample.stack_index]);
            self.links.renumber([&mut sample.link_index]);
            self.attributes.renumber(&mut sample.attribute_indices);
        }
    }

    fn dictionary(self, whole: &ProfilesDictionary) -> ProfilesDictionary {
        let Self { stacks, links, mut attributes, mut strings } = self;
        let [mut locations, mut functions, mut mappings] = <[Entries; 3]>::default();
        ProfilesDictionary {
            stack_table: stacks.copy(&whole.stack_table, |stack| {
                locations.renumber(&mut stack.location_indices);
            }),
            location_table: locations.copy(&whole.location_table, |location| {
                mappings.renumber([&mut location.mapping_index]);
                functions.renumber(location.lines.iter_mut().map(|line| &mut line.function_index));
                attributes.renumber(&mut location.attribute_indices);
            }),
            function_table: functions.copy(&whole.function_table, |function| {
                strings.renumber([&mut function.name_strindex, &mut function.filename_strindex]);
            }),
            mapping_table: mappings.copy(&whole.mapping_table, |mapping| {
                strings.renumber([&mut mapping.filename_strindex]);
                attributes.renumber(&mut mapping.attribute_indices);
            }),
            attribute_table: attributes.copy(&whole.attribute_table, |attribute| {
                strings.renumber([&mut attribute.key_strindex]);
            }),
            string_table: strings.copy(&whole.string_table, |_| {}),
            link_table: links.copy(&whole.link_table, |_| {}),
        }
    }
}
