//! Says for each file of a process why its frames are missing or unnamed.

use super::Grade::{Failure, Good, Warning};
use super::{Finding, packages, runtime};
use crate::binary::{Backing, MappedFile, OpenFile, Reacher, base_name};
use crate::clock;
use crate::expendable::Expendable;
use crate::process::{Region, read_regions};
use crate::reader::Contents;
use crate::symbolize::{Examination, Examiner};
use indexmap::IndexMap;
use std::sync::Arc;
use std::time::Duration;

/// For a file system, or for the `/proc` of a process.
pub const PATIENCE: Duration = Duration::from_secs(5);
const PACKAGE_PATIENCE: Duration = Duration::from_secs(30);

fn reach(pid: u32, region: &Region, expendable: &Expendable) -> Option<Arc<OpenFile>> {
    let file = Arc::new(MappedFile::new(region.file.clone()));
    let backing = Backing::new(file, region.addresses.clone(), clock::now());
    expendable.run(PATIENCE, move || {
        Reacher::default().reach(&backing, &[pid, pid]);
        backing.opened.get()?.clone()
    })
}

/// Has a reader look at the agent's own binary.
pub fn check_reader(examiner: &mut Examiner, expendable: &Expendable) -> Finding {
    const SUBJECT: &str = "readers";
    let (pid, code) = (std::process::id(), check_reader as *const () as u64);
    let own = read_regions(pid).into_iter().flatten().find(|own| own.addresses.contains(&code));
    let file = own.and_then(|own| reach(pid, &own, expendable));
    match file.map(|file| examiner.examine(&file)) {
        Some(Examination::Elf { .. }) => Finding::new(Good, SUBJECT, "they run in their sandbox"),
        _ => Finding::new(Failure, SUBJECT, "they cannot read a file, so no frame gets a name")
            .remedy("Let the agent run /proc/self/exe, become user 65534 and use seccomp"),
    }
}

pub fn check(pid: u32, examiner: &mut Examiner, expendable: &Expendable) -> Vec<Finding> {
    let subject = format!("process {pid}");
    let Ok(name) = std::fs::read(format!("/proc/{pid}/comm")) else {
        let remedy = "Give a PID that this PID namespace sees, as ps shows it here";
        return vec![Finding::new(Failure, &subject, "there is none").remedy(remedy)];
    };
    let name = String::from_utf8_lossy(name.trim_ascii_end()).into_owned();
    // The main thread may have left before the others.
    let look = move || {
        let tasks = procfs::process::Process::new(pid as i32).ok()?.tasks().ok()?.flatten();
        tasks.map(|task| task.tid as u32).find_map(|task| Some((task, read_regions(task)?)))
    };
    let Some((task, regions)) = expendable.run(PATIENCE, look) else {
        return vec![match std::fs::File::open(format!("/proc/{pid}/maps")) {
            Ok(_) => Finding::new(Good, &subject, format!("{name} maps no code of its own")),
            Err(error) => Finding::new(Failure, &subject, format!("cannot read its maps: {error}"))
                .remedy("Run the agent with sudo, or grant it CAP_SYS_PTRACE"),
        }];
    };

    let mut has_generated_code = false;
    let mut files = IndexMap::new();
    for region in &regions {
        if region.file.is_anonymous() {
            has_generated_code |= !matches!(&*region.file.path, b"[vsyscall]" | b"[uprobes]");
        } else if !region.file.is_vdso() {
            // A runtime may map parts of its file again.
            let largest =
                files.entry(MappedFile::new(region.file.clone()).path()).or_insert(region);
            *largest =
                std::cmp::max_by_key(*largest, region, |r| r.addresses.end - r.addresses.start);
        }
    }
    let paths: Vec<_> = files.keys().cloned().collect();
    let find = move || Some(packages::install_commands(task, &paths));
    let commands = expendable.run(PACKAGE_PATIENCE, find).unwrap_or_default();

    let mut findings = vec![Finding::new(Good, &subject, name)];
    let mut runtime = None;
    for (path, region) in &files {
        match reach(task, region, expendable).map(|file| examiner.examine(&file)) {
            None => findings.push(
                Finding::new(Warning, path, "cannot be opened: stacks end here, with no names")
                    .remedy("Run the agent with sudo, and see that the file system answers"),
            ),
            Some(Examination::Unreadable) => findings.push(
                Finding::new(Warning, path, "is damaged or too large for the reader: no names")
                    .remedy("Install the file again and restart, or raise --memory-limit"),
            ),
            Some(Examination::Generated) => has_generated_code = true,
            Some(Examination::Elf { contents, facts, debug_file }) => {
                let has_build_id = facts.gnu_build_id.is_some();
                runtime = runtime.or_else(|| runtime::attach(task, facts, region, expendable));
                let mut finding = judge(path, &contents, has_build_id, commands.get(path));
                finding.state.extend(debug_file.map(|path| format!(", from {}", path.display())));
                findings.push(finding);
            }
        }
    }
    let names: Vec<_> = files.keys().map(|path| base_name(path)).collect();
    let needs_map = runtime.as_ref().is_none_or(|finding| finding.grade != Good);
    let check_map = || runtime::check_perf_map(task, &names, has_generated_code, expendable);
    findings.extend(runtime.into_iter().chain(needs_map.then(check_map).flatten()));
    findings
}

fn judge(path: &str, contents: &Contents, has_build_id: bool, install: Option<&String>) -> Finding {
    let Contents { is_native, is_go, has_rules, has_symbols, has_dwarf, dwarf_fits } = *contents;
    let (stacks, stack_remedy) = match (is_native, has_rules) {
        (false, _) => ("32-bit code keeps only its leaf frame", Some("Build it as 64-bit code")),
        (true, true) => ("whole stacks", None),
        (true, false) => (
            "no unwind tables, so callers are inferred from instructions and some stacks are cut",
            Some("Build it with -fasynchronous-unwind-tables"),
        ),
    };
    let has_lines = is_go || has_dwarf && dwarf_fits;
    let names = match (has_lines, has_symbols, has_dwarf) {
        (true, ..) => "names, lines and inlined calls",
        (false, _, true) => "names, but too much compressed DWARF for lines",
        (false, true, false) => "names, but no lines or inlined calls",
        (false, false, false) => "stripped, so only exported functions have names",
    };
    let is_whole = stack_remedy.is_none() && (has_lines || has_symbols);
    let grade = if is_whole { Good } else { Warning };
    let mut finding = Finding::new(grade, path, format!("{stacks}; {names}"));
    finding.remedies.extend(stack_remedy.map(Into::into));
    let remedy = match install {
        _ if has_lines => return finding,
        _ if has_dwarf => "Store the DWARF as it is: objcopy --decompress-debug-sections",
        Some(command) => command,
        None if has_symbols => "For lines, build it with -g",
        None => "Build it with -g and do not strip it, or give its debug file with --debug-dir",
    };
    let can_download = has_build_id && install.is_some() && !has_dwarf;
    finding
        .remedy(format!("{remedy}{}", if can_download { ", or set DEBUGINFOD_URLS" } else { "" }))
}
