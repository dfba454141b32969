//! Our stacks and names against those of elfutils and LLVM.

use profiler_agent::binary::elf::Elf;
use profiler_agent::process::read_regions;
use profiler_agent::symbolize::NameCollector;
use profiler_agent::unwind::{KernelTables, RuleSource, SharedTables, Storage};
use profiler_common::arch::Registers;
use profiler_common::step::{Cursor, Step, Thread};
use profiler_common::tables::CodeKey;
use profiler_tests::otlp::{self, Line, Location};
use profiler_tests::process::{Running, Signal, family, run};
use profiler_tests::wait_for;
use profiler_tests::workload::{Workshop, real};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::process::Command;
use std::rc::Rc;

/// The main thread of a process that a signal has stopped.
struct Stopped {
    pid: u32,
    registers: Registers,
    memory: File,
}

impl Stopped {
    fn new(pid: u32) -> Self {
        let (mut words, id) = ([0u64; 27], pid as i32);
        // SAFETY: the only call that writes gets room for a `user_regs_struct`.
        unsafe {
            assert_eq!(libc::ptrace(libc::PTRACE_SEIZE, id, 0, 0), 0);
            assert_eq!(libc::waitpid(id, std::ptr::null_mut(), libc::__WALL), id);
            assert_eq!(libc::ptrace(libc::PTRACE_GETREGS, id, 0, words.as_mut_ptr()), 0);
            assert_eq!(libc::ptrace(libc::PTRACE_DETACH, id, 0, 0), 0);
        }
        let registers = Registers(*words.first_chunk().unwrap());
        Self { pid, registers, memory: File::open(format!("/proc/{pid}/mem")).unwrap() }
    }
}

impl Thread for Stopped {
    fn read(&self, address: u64) -> Option<u64> {
        let mut word = [0; 8];
        self.memory.read_exact_at(&mut word, address).ok().map(|()| u64::from_ne_bytes(word))
    }

    fn registers(&self) -> &Registers {
        &self.registers
    }

    fn thread_pointer(&self) -> u64 {
        0
    }
}

/// The agent's rules, tables and stepping, without its sampling.
struct Unwinder {
    tables: KernelTables,
    files: HashMap<Box<[u8]>, (u32, Vec<u8>)>,
}

impl Unwinder {
    /// The address in each frame, and whether the last is a root.
    fn unwind(&mut self, thread: &Stopped) -> (Vec<u64>, bool) {
        let regions = read_regions(thread.pid).unwrap();
        let (mut cursor, mut frames) = (Cursor::at_leaf(&thread.registers), Vec::new());
        while let Some(region) =
            regions.iter().find(|region| region.addresses.contains(&cursor.address()))
        {
            let next_id = 16 + self.files.len() as u32;
            let (id, data) = self.files.entry(region.file.path.clone()).or_insert_with(|| {
                let mut vdso = vec![0; (region.addresses.end - region.addresses.start) as usize];
                thread.memory.read_exact_at(&mut vdso, region.addresses.start).unwrap();
                (
                    next_id,
                    std::fs::read(&*String::from_utf8_lossy(&region.file.path)).unwrap_or(vdso),
                )
            });
            let key = CodeKey::new(
                *id,
                (cursor.address() - region.addresses.start + region.offset) as u32,
            );
            if self.tables.rule(key).is_none() {
                let storage = Storage::new();
                let rows = RuleSource::new(data, &storage)
                    .unwrap()
                    .stretch((key.stretch().0 as u32).into());
                self.tables.load(key.stretch(), &rows);
            }
            frames.push(cursor.address());
            match cursor.step(self.tables.rule(key).unwrap(), thread) {
                Step::Caller => {}
                step => return (frames, step == Step::Root),
            }
        }
        (frames, false)
    }
}

fn eu_stack(pid: u32) -> (Vec<u64>, bool) {
    let output = Command::new("eu-stack")
        .args(["-q", "-1", "-n0", "-p", &pid.to_string()])
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let addresses = text
        .split_whitespace()
        .filter_map(|word| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok());
    (addresses.collect(), output.status.success())
}

#[test]
fn stacks_agree_with_eu_stack_at_random_moments() {
    const MOMENTS: usize = 80;
    let workshop = Workshop::build(
        "g++ -O2 $SRC/templates.cc -o templates; g++ -E $SRC/templates.cc >input.ii",
    );
    let mut random = fastrand::Rng::with_seed(7);
    let mut unwinder = Unwinder {
        tables: KernelTables::new(SharedTables::private(64).unwrap()),
        files: HashMap::new(),
    };
    let (mut stacks, mut frames, mut judge_gave_up) = (0, 0, 0);
    for program in [
        real::PYTHON,
        "xz -9 -c /dev/urandom >/dev/null",
        "./templates 1000000",
        "$(g++ -print-prog-name=cc1plus) -quiet -O3 -g -fkeep-inline-functions input.ii -o /dev/null",
        "openssl speed -seconds 100 rsa2048",
        "perl -e 'for (;;) { %h = map { $_ => sprintf(q(%x), $_) } 1..999; @k = sort keys %h }'",
    ] {
        let workload = Running::start(&mut workshop.command(&format!("exec {program}")));
        workload.let_run(0.02);
        let process = procfs::process::Process::new(family(workload.pid())[0] as i32).unwrap();
        for _ in 0..MOMENTS {
            workload.let_run(random.f64() / 200.0);
            workload.signal(Signal::STOP);
            wait_for("the stop", || (process.stat().unwrap().state == 'T').then_some(()));
            let (ours, complete) = unwinder.unwind(&Stopped::new(workload.pid()));
            let (theirs, judge_finished) = eu_stack(workload.pid());
            workload.signal(Signal::CONT);

            // We keep the address of a call's last byte, and eu-stack the one behind it.
            let agreed = ours
                .iter()
                .zip(&theirs)
                .take_while(|(ours, theirs)| (0..=1).contains(&theirs.wrapping_sub(**ours)))
                .count();
            if judge_finished && theirs.len() > 3 && agreed == theirs.len() {
                assert_eq!(ours.len(), theirs.len(), "{program}: {ours:x?} against {theirs:x?}");
                (stacks, frames) = (stacks + 1, frames + agreed);
            } else {
                // In code without CFI, such as GMP's, eu-stack guesses at a frame pointer.
                assert!(agreed >= 1, "{program}: {ours:x?} against {theirs:x?}");
                eprintln!("{program}: {ours:x?} against {theirs:x?}");
                judge_gave_up += 1;
            }
            assert!(complete, "{program}: {ours:x?} against {theirs:x?}");
        }
    }
    eprintln!(
        "{stacks} stacks with {frames} frames agree, and eu-stack gave up on {judge_gave_up}"
    );
    assert!(judge_gave_up <= stacks / 100);
}

fn readable(symbol: &str) -> String {
    NameCollector::name_all(&[0], |_, names| names.add(symbol, "", 0, false))
        .functions
        .remove(0)
        .name
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// For each address: function, file and line, from the innermost inlined call outwards.
fn llvm_symbolizer(
    workshop: &Workshop,
    file: &str,
    addresses: impl Iterator<Item = u64>,
) -> Vec<Vec<Line>> {
    std::fs::write(
        workshop.path("addresses"),
        addresses.map(|address| format!("{address:#x}\n")).collect::<String>(),
    )
    .unwrap();
    let text = run(workshop
        .command("llvm-symbolizer --no-demangle --obj=$FILE <addresses")
        .env("FILE", file));
    let frame = |pair: &[&str]| {
        let mut place = pair[1].rsplitn(3, ':').skip(1);
        let line = place.next().unwrap().parse().unwrap();
        (readable(pair[0]), place.next().unwrap().to_owned(), line)
    };
    let frames = |block: &str| {
        block.lines().collect::<Vec<_>>().chunks(2).map(frame).filter(|f| f.0 != "??").collect()
    };
    text.split_terminator("\n\n").map(frames).collect()
}

/// The addresses of each function's symbols, in a file and in its debug file.
fn symbol_addresses(workshop: &Workshop, file: &str) -> HashMap<String, Vec<u64>> {
    let data = std::fs::read(file).unwrap();
    let id: String = Elf::parse(&data)
        .unwrap()
        .build_id()
        .unwrap_or(&[0])
        .iter()
        .map(|b| format!("{b:02x}"))
        .collect();
    let debug = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], &id[2..]);
    let mut addresses = HashMap::<_, Vec<_>>::new();
    for line in run(&mut workshop
        .command(&format!("(nm {file}; nm -D {file}; nm {debug}) 2>/dev/null || true")))
    .lines()
    {
        if let [address, _, symbol] = line.split(' ').collect::<Vec<_>>()[..] {
            addresses
                .entry(readable(symbol.split('@').next().unwrap()))
                .or_default()
                .extend(u64::from_str_radix(address, 16));
        }
    }
    addresses
}

#[test]
fn names_lines_and_inlining_agree_with_llvm_symbolizer() {
    let workshop = Workshop::build(
        r#"g++ -O2 -g $SRC/templates.cc -o templates; (cd $SRC/go; $GO build -buildvcs=false -o "$OLDPWD/gofmt" cmd/gofmt)"#,
    );
    let script = format!(
        "g++ -O2 $SRC/templates.cc -o /dev/null; ./templates 500; for i in $(seq 100); do ./templates 0; done
        {} 1; ./gofmt -l $(dirname $GO)/../src/net >/dev/null",
        real::PYTHON
    );
    run(workshop
        .command("$TEST_AGENT record --frequency 2000 -o all.otlp -- sh -ec \"$SCRIPT\"")
        .env("SCRIPT", script));
    let mut files = BTreeMap::<String, BTreeMap<u64, Rc<Location>>>::new();
    for location in otlp::samples(&otlp::read_file(&workshop.path("all.otlp")))
        .into_iter()
        .flat_map(|s| s.locations)
    {
        if location.file.starts_with('/') {
            files.entry(location.file.clone()).or_default().insert(location.address, location);
        }
    }

    let (mut compared, mut with_lines, mut with_inlining, mut differences) = (0, 0, 0, Vec::new());
    for (file, locations) in &files {
        let symbols = symbol_addresses(&workshop, file);
        let same_symbol = |a: &str, b: &str| {
            symbols
                .get(a)
                .zip(symbols.get(b))
                .is_some_and(|(a, b)| a.iter().any(|address| b.contains(address)))
        };
        for (location, theirs) in
            locations.values().zip(llvm_symbolizer(&workshop, file, locations.keys().copied()))
        {
            let ours = &location.lines;
            let same = |(depth, (ours, theirs)): (usize, (&Line, &Line))| {
                // LLVM names the outermost function by any of its symbols, where we take the name in the
                // source. So it shows aliases, the suffixes of the compiler's clones, versions, and Go's ABI.
                let source_name = theirs.0.split([' ', '.', '@']).next().unwrap();
                let by_symbol = [&theirs.0, source_name, theirs.0.trim_end_matches(".abi0")]
                    .iter()
                    .any(|name| ours.0 == *name || same_symbol(&ours.0, name));
                // Go's own table has a place for code that its DWARF leaves out.
                let same_place = theirs.2 == ours.2
                    && (ours.2 == 0 || file_name(&ours.1) == file_name(&theirs.1))
                    || theirs.2 == 0 && ours.1 == "<autogenerated>";
                same_place
                    && (ours.0 == theirs.0 || (depth + 1 == location.lines.len() && by_symbol))
            };
            // LLVM lets a symbol with no size, such as `_init` before the PLT, name all that follows.
            let false_name = ours.is_empty()
                && matches!(&theirs[..], [(name, _, 0)] if name == "_init" || name == "_start");
            // It also passes over some labels with no size, such as the dynamic loader's `_start`.
            let is_near = |start: &u64| location.address.wrapping_sub(*start) < 64;
            let label = theirs.is_empty()
                && matches!(&ours[..], [(name, ..)] if symbols[name].iter().any(is_near));
            if !(false_name
                || label
                || ours.len() == theirs.len() && ours.iter().zip(&theirs).enumerate().all(same))
            {
                differences
                    .push(format!("{file} {:#x}:\n  {ours:?}\n  {theirs:?}", location.address));
            }
            compared += 1;
            with_lines += usize::from(ours.first().is_some_and(|line| line.2 > 0));
            with_inlining += usize::from(ours.len() > 1);
        }
    }
    eprintln!("{compared} addresses, {with_lines} with lines, {with_inlining} with inlined calls");
    assert!(compared > 5000 && with_lines > 1000 && with_inlining > 200);
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(40)].join("\n")
    );
}
