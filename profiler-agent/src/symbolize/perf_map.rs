//! The `/tmp/perf-PID.map` in which a JIT lists its functions, as `START SIZE name` in hex.

use super::NameCollector;
use crate::binary::Root;
use crate::clock::SECOND;
use crate::profile::Code;
use procfs::process::Process;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, OnceLock};

const MAX_LINE: u64 = 4096;
/// With more functions than this, the lowest are forgotten.
const MAX_FUNCTIONS: usize = 200_000;

/// The generated code of one process.
pub struct Jit {
    pub id: u32,
    pub perf_map: OnceLock<PerfMapPlace>,
}

impl Default for Jit {
    fn default() -> Self {
        Self { id: Code::fresh_id(), perf_map: OnceLock::new() }
    }
}

/// Where a process would write its map, which it may not have done yet.
pub struct PerfMapPlace {
    root: Arc<Root>,
    /// As the process sees it.
    pid: i32,
    uid: u32,
    /// In nanoseconds since 1970.
    started: i64,
}

impl PerfMapPlace {
    pub fn of(pid: u32, root: Arc<Root>) -> Option<Self> {
        let process = Process::new(pid as i32).ok()?;
        let status = process.status().ok()?;
        let since_boot = process.stat().ok()?.starttime * (SECOND / procfs::ticks_per_second());
        let pid = status.nspid.and_then(|pids| pids.last().copied()).unwrap_or(status.tgid);
        Some(Self {
            root,
            pid,
            uid: status.euid,
            started: crate::clock::boot_time() + since_boot as i64,
        })
    }

    /// Refuses a map that another user planted, or that an earlier process with this PID left.
    pub fn open(&self) -> Option<File> {
        let file = self.root.open(format!("/tmp/perf-{}.map", self.pid).as_bytes())?;
        let metadata = file.metadata().ok()?;
        let written =
            i128::from(metadata.mtime()) * i128::from(SECOND) + i128::from(metadata.mtime_nsec());
        // Files are stamped by a clock that lags by up to a tick.
        let fresh = written + i128::from(SECOND / 100) >= self.started.into();
        (fresh && [0, self.uid].contains(&metadata.uid())).then_some(file)
    }
}

/// A map as far as it has been read. Only the name reader uses this.
#[derive(Default)]
pub struct PerfMap {
    inode: u64,
    position: u64,
    /// By start, with their end.
    functions: BTreeMap<u64, (u64, Box<str>)>,
}

impl PerfMap {
    pub fn catch_up(&mut self, mut file: &File) {
        let Ok(stat) = rustix::fs::fstat(file) else { return };
        if stat.st_ino != self.inode || (stat.st_size as u64) < self.position {
            *self = Self { inode: stat.st_ino, ..Self::default() };
        }
        if file.seek(SeekFrom::Start(self.position)).is_ok() {
            self.read(BufReader::new(file));
        }
    }

    /// A last line with no end is still being written, and is left for next time.
    fn read(&mut self, mut text: impl BufRead) {
        let mut line = Vec::new();
        while let Ok(length) = text.by_ref().take(MAX_LINE).read_until(b'\n', &mut line) {
            let rest = match line.last() {
                Some(b'\n') => 0,
                _ if length as u64 == MAX_LINE => text.skip_until(b'\n').unwrap_or(0),
                _ => break,
            };
            self.position += (length + rest) as u64;
            self.add(&String::from_utf8_lossy(&line));
            line.clear();
        }
    }

    fn add(&mut self, line: &str) -> Option<()> {
        let mut rest = line.trim_start_matches('\u{feff}').trim();
        let mut number = || {
            let digits;
            (digits, rest) = rest.trim_start().split_once(char::is_whitespace)?;
            u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok()
        };
        let start = number()?;
        let end = start.checked_add(number()?).filter(|end| *end > start)?;
        // New code takes the place of all that it overlaps.
        while let Some((&old, _)) =
            self.functions.range(..end).next_back().filter(|(_, f)| f.0 > start)
        {
            self.functions.remove(&old);
        }
        self.functions.insert(start, (end, rest.trim_start().into()));
        if self.functions.len() > MAX_FUNCTIONS {
            self.functions.pop_first();
        }
        Some(())
    }

    pub fn name(&self, address: u64, names: &mut NameCollector) {
        if let Some((_, (_, name))) =
            self.functions.range(..=address).next_back().filter(|(_, f)| address < f.0)
        {
            names.add(name, "", 0, false);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn name(map: &PerfMap, address: u64) -> Option<String> {
        NameCollector::name_all(&[address], |a, to| map.name(a, to)).functions.pop().map(|f| f.name)
    }

    #[test]
    fn bad_lines_cost_only_themselves_and_newer_code_wins() {
        let mut map = PerfMap::default();
        let text =
            "1000 40 old one\r\nnonsense\n0x2000  0x10\tJS:*f a.js:1\n1030 20 new\n3000 10 half";
        map.read(text.as_bytes());
        assert_eq!(name(&map, 0x200f).unwrap(), "JS:*f a.js:1");
        assert_eq!(name(&map, 0x1040).unwrap(), "new");
        assert_eq!([0x1000, 0x2010, 0x3000].map(|address| name(&map, address)), [None, None, None]);
        assert_eq!(&text[map.position as usize..], "3000 10 half");
    }

    #[test]
    fn random_text_leaves_disjoint_functions() {
        let mut random = fastrand::Rng::with_seed(6);
        let text: Vec<u8> = (0..200_000).map(|_| b"0123f   \n\xffx"[random.usize(..11)]).collect();
        let mut map = PerfMap::default();
        map.read(&text[..]);
        let functions: Vec<_> = map.functions.iter().collect();
        assert!(functions.len() > 10);
        assert!(functions.windows(2).all(|pair| pair[0].1.0 <= *pair[1].0));
    }
}
