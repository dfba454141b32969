//! The parsers on their own. Damaged files never make them panic, or give rows that the kernel's search
//! cannot use. `FUZZ_ROUNDS` and `FUZZ_SEED` make that a longer run.

use profiler_agent::binary::elf::{Elf, describe};
use profiler_agent::runtime::go::GoTable;
use profiler_agent::unwind::{RuleSource, Storage};
use profiler_common::tables::STRETCH_SIZE;
use profiler_tests::process::run;
use profiler_tests::workload::{CC, Workshop};
use std::ops::Range;

const SECTIONS: [&str; 8] = [
    ".eh_frame",
    ".eh_frame_hdr",
    ".debug_frame",
    ".text",
    ".plt",
    ".gopclntab",
    ".go.module",
    ".symtab",
];

/// The parts of a file that the parsers read, and their beginnings, where the headers are.
fn targets(data: &[u8]) -> Vec<Range<usize>> {
    let elf = Elf::parse(data).unwrap();
    let sections = SECTIONS.iter().filter_map(|name| elf.section(name)).map(|section| {
        let start = section.bytes.as_ptr() as usize - data.as_ptr() as usize;
        start..start + section.bytes.len()
    });
    let sections = sections.flat_map(|range| [range.start..range.end.min(range.start + 80), range]);
    sections.chain([0..64, 64..800, data.len() - 2000..data.len()]).collect()
}

/// Returns how many rows and lines the parsers found.
fn parse(data: &[u8], random: &mut fastrand::Rng) -> usize {
    describe(data);
    let storage = Storage::new();
    let Some((elf, source)) = Elf::parse(data).zip(RuleSource::new(data, &storage)) else {
        return 0;
    };
    let Some(segment) = elf.code_segments().next().filter(|segment| segment.size > 0) else {
        return 0;
    };
    let offset = segment.offset.wrapping_add(random.u64(..segment.size)) as u32;
    let rows = source.stretch(u64::from(offset) & !(STRETCH_SIZE - 1));
    assert!(rows[0].offset == 0 && rows.windows(2).all(|pair| pair[0].offset < pair[1].offset));
    let addresses =
        std::iter::repeat_with(|| segment.address.wrapping_add(random.u64(..segment.size)));
    let lines =
        GoTable::find(&elf).map_or(0, |go| addresses.take(50).filter_map(|a| go.lines(a)).count());
    rows.len() - 1 + lines
}

#[test]
fn damaged_files_never_panic() {
    let variable =
        |name, default| std::env::var(name).map_or(default, |value| value.parse().unwrap());
    let (rounds, mut random) =
        (variable("FUZZ_ROUNDS", 400), fastrand::Rng::with_seed(variable("FUZZ_SEED", 8)));
    let workshop = Workshop::build(&format!(
        r#"{CC} $SRC/awkward.c -o plain; {CC} -g -fno-asynchronous-unwind-tables $SRC/awkward.c -o debug
        musl-gcc -O2 -static $SRC/awkward.c -o musl; cd $SRC/go; $GO build -buildvcs=false -ldflags=-w -o "$OLDPWD/go" ./switches"#
    ));
    for name in ["plain", "debug", "musl", "go"] {
        let mut data = std::fs::read(workshop.path(name)).unwrap();
        let targets = targets(&data);
        let mut fruitful = 0;
        for _ in 0..rounds {
            let mut originals = Vec::new();
            let target = &targets[random.usize(..targets.len())];
            for _ in 0..random.usize(1..=(target.len() / 50).clamp(2, 2000)) {
                let at = random.usize(target.clone());
                let filling = [0, 0x7f, 0x80, 0xff, random.u8(..)][random.usize(..5)];
                for at in (at..data.len()).take([1, 1, 4, 8][random.usize(..4)]) {
                    originals.push((at, std::mem::replace(&mut data[at], filling)));
                }
            }
            let length = if random.u8(..20) == 0 { random.usize(..data.len()) } else { data.len() };
            fruitful += u64::from(parse(&data[..length], &mut random) > 0);
            originals.into_iter().rev().for_each(|(at, byte)| data[at] = byte);
        }
        assert!(fruitful > rounds / 2, "{name}: only {fruitful} rounds got far");
    }
}

#[test]
fn reading_ahead_passes_over_the_builtins_of_v8_and_keeps_the_rest() {
    let workshop = Workshop::build("ln -s $TEST_RUNTIMES/nodejs-24/lib/libnode.so.* node");
    let (data, storage) = (std::fs::read(workshop.path("node")).unwrap(), Storage::new());
    let (elf, source) = Elf::parse(&data).zip(RuleSource::new(&data, &storage)).unwrap();
    let stretch_of = |symbol: &str| {
        let line = run(&mut workshop.command(&format!("nm -p node | grep -m1 ' {symbol}$'")));
        let code = elf.from(u64::from_str_radix(&line[..16], 16).unwrap()).unwrap();
        (code.bytes.as_ptr() as u64 - data.as_ptr() as u64) & !(STRETCH_SIZE - 1)
    };
    assert_eq!(source.quick_stretch(stretch_of("Builtins_ArrayMap")), None);
    let compiled = stretch_of("napi_create_function");
    assert_eq!(source.quick_stretch(compiled), Some(source.stretch(compiled)));
}
