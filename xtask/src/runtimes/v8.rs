//! The Node runtimes and workloads.

use crate::architecture::Architecture;
use crate::guests;
use anyhow::{Context, Result, ensure};
use std::fmt::Write;
use std::path::PathBuf;
use xshell::{Shell, cmd};

pub const TABLE: &str = "profiler-agent/src/runtime/v8/bytecode_sizes.rs";

/// Each with the number in the name of its library.
const RELEASES: [(u32, u32); 4] = [(20, 115), (22, 127), (24, 137), (26, 147)];
const UNSUPPORTED: u32 = 18;
/// The real programs, and what checks the workloads.
const PACKAGES: [&str; 5] = [
    "typescript@5.9.3",
    "express@5.3.0",
    "@types/express@5.0.6",
    "@types/node@22.18.0",
    "prettier@3.10.3",
];
const SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

pub fn install(sh: &Shell) -> Result<()> {
    RELEASES.iter().try_for_each(|(release, _)| node(sh, *release).map(drop))?;
    node(sh, UNSUPPORTED)?;
    packages(sh).map(drop)
}

/// Debian's own build, which is stripped.
pub fn install_for_slow_tests(sh: &Shell) -> Result<()> {
    for architecture in [Architecture::Amd64, Architecture::Arm64] {
        let folder = super::folder(&format!("nodejs-debian-{}", architecture.name()))?;
        if !folder.exists() {
            guests::unpack_debian(sh, "trixie", architecture, &["nodejs"], &folder)?;
        }
    }
    Ok(())
}

pub fn lint(sh: &Shell) -> Result<()> {
    let modules = packages(sh)?.join("node_modules");
    let _path = sh.push_env("PATH", path_with_node(sh)?);
    let mut scripts = sh.read_dir("tests/workloads/v8")?;
    scripts.retain(|path| path.extension().is_some_and(|extension| extension == "js"));
    let (scripts, types) = (&scripts, modules.join("@types"));
    cmd!(sh, "{modules}/.bin/prettier --check --print-width 100 {scripts...}").run()?;
    let options =
        "--noEmit --allowJs --checkJs --strict --skipLibCheck --target es2022 --module commonjs";
    let options = options.split(' ');
    Ok(cmd!(sh, "{modules}/.bin/tsc {options...} --typeRoots {types} {scripts...}").run()?)
}

/// Baseline code has a table with an entry for each bytecode, so reading it takes their sizes.
pub fn table(sh: &Shell) -> Result<String> {
    let mut table =
        String::from("//! Made by `cargo xtask offsets` from the symbols of each release.\n");
    for (release, abi) in RELEASES {
        let library = node(sh, release)?.join(format!("lib/libnode.so.{abi}"));
        let sizes = symbol(sh, library, SIZES)?;
        let rows: Vec<_> = sizes.chunks(sizes.len() / 3).collect();
        let is_linear = |i: usize| rows[2][i] + 2 * rows[0][i] == 3 * rows[1][i] && rows[1][i] < 16;
        ensure!((0..rows[0].len()).all(is_linear), "Node {release} has bytecodes of a new shape");
        writeln!(table, "\npub const NODE_{release}: [&str; 2] = [")?;
        for row in &rows[..2] {
            let digits = |part: &[u8]| part.iter().map(|size| format!("{size:x}")).collect();
            let lines: Vec<String> = row.chunks(80).map(digits).collect();
            writeln!(table, "    \"{}\",", lines.join("\\\n     "))?;
        }
        table += "];\n";
    }
    Ok(table)
}

/// The bytes of a constant, which lies at its own address in the file.
fn symbol(sh: &Shell, library: PathBuf, name: &str) -> Result<Vec<u8>> {
    let symbols = cmd!(sh, "nm --portability --no-sort --radix=d {library}").read()?;
    let line = symbols.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
    let numbers = line.into_iter().flat_map(|line| line.split(' ').flat_map(str::parse));
    let [start, size]: [usize; 2] =
        numbers.collect::<Vec<_>>().try_into().ok().context("no such symbol")?;
    Ok(sh.read_binary_file(library)?.get(start..start + size).context("a short file")?.to_vec())
}

fn node(sh: &Shell, release: u32) -> Result<PathBuf> {
    super::conda(sh, &format!("nodejs-{release}"), &[&format!("nodejs={release}")])
}

fn path_with_node(sh: &Shell) -> Result<String> {
    Ok(format!("{}/bin:{}", node(sh, 22)?.display(), sh.var("PATH")?))
}

fn packages(sh: &Shell) -> Result<PathBuf> {
    let folder = super::folder("node-packages")?;
    let (stamp, wanted) = (folder.join("installed"), PACKAGES.join(" "));
    if sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        let _path = sh.push_env("PATH", path_with_node(sh)?);
        let flags = ["--ignore-scripts", "--no-audit", "--no-fund"];
        cmd!(sh, "npm install {flags...} --prefix {folder} {PACKAGES...}").run()?;
        sh.write_file(stamp, wanted)?;
    }
    Ok(folder)
}
