//! The file that `record` writes.

use super::{OtlpEncoder, Sink, folded, pprof};
use crate::symbolize::Profile;
use anyhow::{Context, Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

enum Format {
    Folded,
    Pprof,
    Otlp,
}

pub struct Output {
    path: PathBuf,
    format: Format,
    file: File,
    encoder: OtlpEncoder,
    /// Whether the file is new and still empty.
    placeholder: bool,
}

impl Output {
    /// Opens the file at once, but leaves what it holds until there is a profile to replace it.
    pub fn create(path: PathBuf, encoder: OtlpEncoder) -> Result<Self> {
        let format = match path.to_string_lossy().to_lowercase() {
            name if name.ends_with(".folded") => Format::Folded,
            name if name.ends_with(".pb.gz") => Format::Pprof,
            name if name.ends_with(".otlp") => Format::Otlp,
            _ => bail!(
                "the name {path:?} must end in .folded, .pb.gz or .otlp, which picks the format"
            ),
        };
        let placeholder = path.symlink_metadata().is_err();
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        let file = file.with_context(|| format!("cannot write {path:?}"))?;
        Ok(Self { path, format, file, encoder, placeholder })
    }

    fn write(&self, profile: &Profile) -> io::Result<()> {
        if self.file.metadata()?.is_file() {
            self.file.set_len(0)?;
        }
        let mut to = BufWriter::new(&self.file);
        match self.format {
            Format::Folded => folded::write(profile, &mut to)?,
            Format::Pprof => {
                let mut gzip = GzEncoder::new(&mut to, Compression::default());
                gzip.write_all(&pprof::encode(profile, &self.encoder.attributes))?;
                gzip.finish()?;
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

impl Sink for Output {
    fn take(&mut self, profile: &Profile) -> Result<()> {
        self.write(profile).with_context(|| format!("cannot write {:?}", self.path))?;
        self.placeholder = false;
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
