//! Where the separate debug file of a binary may be. The name reader checks each candidate.

use crate::binary::{Facts, OpenFile, Root};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const SYSTEM_FOLDER: &str = "/usr/lib/debug";

pub struct Candidate {
    root: Arc<Root>,
    pub path: PathBuf,
}

impl Candidate {
    /// May hang.
    pub fn open(&self) -> Option<std::fs::File> {
        self.root.open(self.path.as_os_str().as_bytes())
    }
}

pub struct DebugFolders {
    /// The agent's own root, and the host's if the agent runs in a container.
    roots: Vec<Arc<Root>>,
    /// Absolute, in the agent's own root.
    chosen: Vec<PathBuf>,
}

impl DebugFolders {
    pub fn new(chosen: Vec<PathBuf>) -> Self {
        Self {
            roots: ["/", "/proc/1/root"].into_iter().filter_map(Root::at).map(Arc::new).collect(),
            chosen,
        }
    }

    pub fn for_debug_file(&self, file: &OpenFile, facts: &Facts) -> Vec<Candidate> {
        let folder = Path::new(OsStr::from_bytes(&file.path)).parent().unwrap_or(Path::new("/"));
        let link = facts
            .debug_link
            .as_ref()
            .and_then(|link| Path::new(OsStr::from_bytes(&link.name)).file_name());
        let linked = link.map(|name| folder.join(name));
        let beside =
            linked.iter().cloned().chain(link.map(|name| folder.join(".debug").join(name)));
        let below = facts.gnu_build_id.as_deref().and_then(by_build_id).into_iter();
        let below =
            below.chain(linked.iter().filter_map(|path| Some(path.strip_prefix("/").ok()?.into())));
        // A binary may have the name of its own debug file.
        let beside = beside.filter(|path| path.as_os_str().as_bytes() != &*file.path);
        self.candidates(file, beside.collect(), below.chain(link.map(Into::into)).collect())
    }

    /// A relative path starts at `linker`, the file that names it.
    pub fn for_supplement(
        &self,
        file: &OpenFile,
        linker: &Path,
        path: &[u8],
        id: &[u8],
    ) -> Vec<Candidate> {
        let path = linker.with_file_name(OsStr::from_bytes(path));
        let below = by_build_id(id)
            .into_iter()
            .chain(path.strip_prefix(SYSTEM_FOLDER).ok().map(Into::into));
        self.candidates(file, vec![path.clone()], below.collect())
    }

    /// `whole` paths are tried in the binary's root, and those `below` in each debug folder.
    fn candidates(
        &self,
        file: &OpenFile,
        whole: Vec<PathBuf>,
        below: Vec<PathBuf>,
    ) -> Vec<Candidate> {
        let chosen = self
            .roots
            .iter()
            .take(1)
            .flat_map(|root| self.chosen.iter().map(move |f| (root, f.as_path())));
        let system =
            file.root.iter().chain(&self.roots).map(|root| (root, Path::new(SYSTEM_FOLDER)));
        let in_folders = chosen
            .chain(system)
            .flat_map(|(root, folder)| below.iter().map(move |p| (root, folder.join(p))));
        let in_root =
            file.root.iter().flat_map(|root| whole.iter().map(move |path| (root, path.clone())));
        in_folders
            .chain(in_root)
            .map(|(root, path)| Candidate { root: root.clone(), path })
            .collect()
    }
}

pub fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!(".build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
}
