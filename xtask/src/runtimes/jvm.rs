//! The Java runtimes and workloads.

use anyhow::Result;
use xshell::{Shell, cmd};

const VERSIONS: [u32; 3] = [17, 21, 25];

fn jdk(sh: &Shell, version: u32) -> Result<std::path::PathBuf> {
    let prefix = super::conda(sh, &format!("openjdk-{version}"), &[&format!("openjdk={version}")])?;
    Ok(prefix.join("lib/jvm"))
}

pub fn install(sh: &Shell) -> Result<()> {
    VERSIONS.into_iter().try_for_each(|version| jdk(sh, version).map(drop))
}

pub fn lint(sh: &Shell) -> Result<()> {
    let (jdk, scratch) = (jdk(sh, VERSIONS[0])?, sh.create_temp_dir()?);
    let (scratch, sources) = (scratch.path(), cmd!(sh, "git ls-files *.java").read()?);
    cmd!(sh, "{jdk}/bin/javac -Xlint:all -Werror -d {scratch}").args(sources.lines()).run()?;
    Ok(())
}
