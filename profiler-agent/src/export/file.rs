//! The file that `record` writes.

use super::{OtlpEncoder, PprofWriter, Sink, folded, svg, top};
use crate::clock::MILLISECOND;
use crate::history::{Detail, GRAPH_NODES, Query, Store};
use crate::page::viewer;
use crate::profile::SampleType;
use crate::symbolize::Profile;
use anyhow::{Context, Result};
use prost::Message;
use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

/// The viewer's timeline has up to so many slices of 10, 20, 50, 100, ... milliseconds.
const MAX_SLICES: u64 = 400;
/// A slice is at least so many periods long, or the timeline would be a comb.
const PERIODS_A_SLICE: u64 = 8;

#[derive(Clone, Copy)]
enum Format {
    Html,
    Svg,
    Folded,
    Pprof,
    Otlp,
}

const EXTENSIONS: [(&str, Format); 5] = [
    (".html", Format::Html),
    (".svg", Format::Svg),
    (".folded", Format::Folded),
    (".pb.gz", Format::Pprof),
    (".otlp", Format::Otlp),
];

pub struct Output {
    path: PathBuf,
    format: Format,
    file: File,
    encoder: OtlpEncoder,
    /// At least one.
    types: Vec<SampleType>,
    /// Whether the file is new and still empty.
    placeholder: bool,
    /// Where the hottest functions go.
    table: Option<Box<dyn Write + Send>>,
}

/// `None` if the name is taken.
fn create_new(path: &Path) -> Result<Option<File>> {
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
        created => created.map(Some).with_context(|| format!("cannot write {path:?}")),
    }
}

impl Output {
    /// Opens the files at once, but leaves what they hold until there is a profile to replace it. A
    /// format that holds one sample type gets a file beside it for each further one.
    pub fn create(path: &Path, encoder: OtlpEncoder, types: &[SampleType]) -> Result<Vec<Self>> {
        let name = path.to_string_lossy().to_lowercase();
        let found = EXTENSIONS.into_iter().find(|(extension, _)| name.ends_with(extension));
        let (extension, format) = found.with_context(|| {
            format!("the name {path:?} must end in .html, .svg, .folded, .pb.gz or .otlp, which picks the format")
        })?;
        let in_one = if matches!(format, Format::Svg | Format::Folded) { 1 } else { types.len() };
        let open = |(index, types): (usize, &[SampleType])| {
            let beside = path.with_extension([types[0].measure().name, extension].concat());
            let path = if index == 0 { path.into() } else { beside };
            Self::open(path, format, encoder.clone(), types.into())
        };
        types.chunks(in_one).enumerate().map(open).collect()
    }

    fn open(
        path: PathBuf,
        format: Format,
        encoder: OtlpEncoder,
        types: Vec<SampleType>,
    ) -> Result<Self> {
        let (placeholder, file) = match create_new(&path)? {
            Some(file) => (true, Ok(file)),
            None => (false, File::options().write(true).open(&path)),
        };
        let file = file.with_context(|| format!("cannot write {path:?}"))?;
        Ok(Self { path, format, file, encoder, types, placeholder, table: None })
    }

    /// The viewer under the first free name, and a table of the hottest functions.
    pub fn create_default(
        table: Box<dyn Write + Send>,
        encoder: OtlpEncoder,
        types: Vec<SampleType>,
    ) -> Result<Self> {
        let (mut path, mut number) = (PathBuf::from("profile.html"), 1u64);
        loop {
            if let Some(file) = create_new(&path)? {
                let (format, table) = (Format::Html, Some(table));
                return Ok(Self { path, format, file, encoder, types, placeholder: true, table });
            }
            number += 1;
            path = format!("profile-{number}.html").into();
        }
    }

    /// A file that was there before keeps its owner: the name may lead to anybody's.
    pub fn give_to(&self, uid: u32, gid: u32) {
        if self.placeholder
            && let Err(error) = std::os::unix::fs::fchown(&self.file, Some(uid), Some(gid))
        {
            log::warn!("{:?} will belong to root: {error}", self.path);
        }
    }

    fn write(&self, profile: &Profile) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        let mut to = BufWriter::new(&self.file);
        match self.format {
            Format::Html => {
                let store = store_of(profile).thinned(Detail::of_nodes(2 * GRAPH_NODES));
                viewer::write(&viewer::Content::Recording(&store.dump()), &mut to)?;
            }
            Format::Svg => {
                let query = Query { measure: Some(self.types[0].measure()), ..Query::default() };
                svg::write(&store_of(profile).graph(&query, svg::NODES), &mut to)?;
            }
            Format::Folded => folded::write(profile, self.types[0], &mut to)?,
            Format::Pprof => {
                let measures = self.types.iter().map(|sample_type| sample_type.measure());
                let mut writer = PprofWriter::new(&mut to, measures.collect());
                writer.add_profile(profile, &self.encoder.attributes, |_| true)?;
                writer.finish(profile.window.unix_span())?;
            }
            Format::Otlp => {
                if let Some(request) = self.encoder.encode(profile) {
                    to.write_all(&request.encode_to_vec())?;
                }
            }
        }
        to.flush()
    }
}

fn store_of(profile: &Profile) -> Store {
    let (span, period) = (profile.window.unix_span(), profile.window.period());
    let least = ((span.end - span.start) / MAX_SLICES).max(PERIODS_A_SLICE * period);
    let mut steps = (1..12).flat_map(|power| [1, 2, 5].map(|digit| digit * 10u64.pow(power)));
    Store::of(profile, steps.find(|step| *step >= least / MILLISECOND).unwrap_or(u32::MAX.into()))
}

impl Sink for Output {
    fn take(&mut self, profile: &Profile) -> Result<()> {
        self.write(profile).with_context(|| format!("cannot write {:?}", self.path))?;
        self.placeholder = false;
        if let Some(to) = &mut self.table {
            // A reader that has seen enough, such as `head`, costs no profile.
            to.write_all(top::table(profile).as_bytes()).ok();
        }
        log::info!("wrote {:?}, {}", self.path, profile.window.counts);
        Ok(())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.placeholder {
            fs::remove_file(&self.path).ok();
        }
    }
}
