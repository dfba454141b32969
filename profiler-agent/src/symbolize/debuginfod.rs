//! Downloads debug files from debuginfod servers in the background, into a bounded cache.

use super::debug_files::by_build_id;
use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};
use ureq::tls::{RootCerts, TlsConfig};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(600);
/// How long a build ID is not asked for again.
const PAUSE: Duration = Duration::from_secs(3600);
const MAX_QUEUED: usize = 256;

/// The cache is laid out like a debug folder.
pub struct Cache {
    pub folder: PathBuf,
    pub max_bytes: u64,
}

pub struct Debuginfod {
    folder: PathBuf,
    requests: SyncSender<Vec<u8>>,
    /// A build ID, and whether its file is now in the cache.
    results: Receiver<(Vec<u8>, bool)>,
    asked: HashMap<Vec<u8>, Instant>,
    /// The binaries that wait for each build ID.
    waiting: HashMap<Vec<u8>, Vec<u32>>,
}

impl Debuginfod {
    /// `None` if there are no URLs.
    pub fn start(urls: &str, cache: Cache) -> Result<Option<Self>> {
        let urls = urls.split([' ', '\t', '\n', ',']).filter(|url| url.contains("://"));
        let urls: Vec<_> = urls.map(|url| url.trim().trim_end_matches('/').to_owned()).collect();
        if urls.is_empty() {
            return Ok(None);
        }
        let create = fs::DirBuilder::new().recursive(true).mode(0o700).create(&cache.folder);
        let folder = create.and_then(|()| cache.folder.canonicalize());
        let folder = folder.with_context(|| format!("cannot create {:?}", cache.folder))?;

        let (requests, queue) = mpsc::sync_channel::<Vec<u8>>(MAX_QUEUED);
        let (report, results) = mpsc::channel();
        std::thread::Builder::new().name("debuginfod".into()).spawn(move || {
            let client = client();
            let mut warned = false;
            for id in queue {
                let found = urls.iter().any(|url| {
                    download(&client, url, &id, &cache).unwrap_or_else(|error| {
                        let level = if warned { log::Level::Debug } else { log::Level::Warn };
                        log::log!(level, "debuginfod failed for {}: {error:#}", hex::encode(&id));
                        warned = true;
                        false
                    })
                });
                report.send((id, found)).ok();
            }
        })?;
        let (asked, waiting) = Default::default();
        Ok(Some(Self { folder, requests, results, asked, waiting }))
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn ask(&mut self, binary: u32, build_id: &[u8]) {
        self.asked.retain(|_, since| since.elapsed() < PAUSE);
        if let Some(waiting) = self.waiting.get_mut(build_id) {
            waiting.push(binary);
        } else if !self.asked.contains_key(build_id)
            && self.requests.try_send(build_id.into()).is_ok()
        {
            self.asked.insert(build_id.into(), Instant::now());
            self.waiting.insert(build_id.into(), vec![binary]);
        }
    }

    /// The binaries whose debug files have come. Waits so long for those still on their way.
    pub fn arrivals(&mut self, patience: Duration) -> Vec<u32> {
        let (start, mut arrived) = (Instant::now(), Vec::new());
        if !patience.is_zero() && !self.waiting.is_empty() {
            log::info!("waiting up to {patience:?} for debuginfod");
        }
        while !self.waiting.is_empty()
            && let Ok((id, found)) =
                self.results.recv_timeout(patience.saturating_sub(start.elapsed()))
        {
            arrived.extend(self.waiting.remove(&id).filter(|_| found).unwrap_or_default());
        }
        arrived
    }
}

fn client() -> ureq::Agent {
    let config = ureq::Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .user_agent(concat!("profiler-agent/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(ANSWER_TIMEOUT))
        .timeout_recv_response(Some(ANSWER_TIMEOUT))
        .timeout_global(Some(DOWNLOAD_TIMEOUT));
    config.build().into()
}

/// Returns whether the server has the file. The name reader checks what it holds.
fn download(client: &ureq::Agent, url: &str, id: &[u8], cache: &Cache) -> Result<bool> {
    let body = match client.get(format!("{url}/buildid/{}/debuginfo", hex::encode(id))).call() {
        Err(ureq::Error::StatusCode(404)) => return Ok(false),
        response => response?.into_body(),
    };
    // No one file may push all others out.
    let limit = cache.max_bytes / 2;
    let too_large =
        || format!("the file is larger than half of --debuginfod-cache-size ({limit} bytes)");
    let stated = body.content_length().unwrap_or(limit);
    ensure!(stated <= limit, too_large());
    make_room(cache, stated)?;

    let path = cache.folder.join(by_build_id(id).context("the build ID is empty")?);
    fs::create_dir_all(path.parent().unwrap_or(&cache.folder))?;
    let partial = path.with_extension(format!("{:x}.part", fastrand::u64(..)));
    let store = || {
        let size =
            io::copy(&mut body.into_reader().take(limit + 1), &mut File::create_new(&partial)?)?;
        ensure!(size <= limit, too_large());
        fs::rename(&partial, &path)?;
        Ok(true)
    };
    store().inspect_err(|_| drop(fs::remove_file(&partial)))
}

/// Removes the files that were read longest ago.
fn make_room(cache: &Cache, bytes: u64) -> io::Result<()> {
    let entries = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    let files = entries(cache.folder.join(".build-id")).flat_map(|folder| entries(folder.path()));
    let describe = |file: fs::DirEntry| {
        let metadata = file.metadata().ok()?;
        Some((metadata.accessed().ok()?, metadata.len(), file.path()))
    };
    let mut files: Vec<_> = files.filter_map(describe).collect();
    files.sort();
    let mut total = bytes + files.iter().map(|(_, size, _)| size).sum::<u64>();
    for (_, size, path) in files {
        if total <= cache.max_bytes {
            break;
        }
        fs::remove_file(path)?;
        total -= size;
    }
    Ok(())
}
