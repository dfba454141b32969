//! `cargo xtask`: builds, runs, tests and benchmarks the workspace, and installs what that takes.

mod architecture;
mod chart;
mod cluster;
mod collector;
mod cross;
mod dist;
mod ebpf;
mod guests;
mod lint;
mod runtimes;
mod suites;
mod tools;

use anyhow::Result;
use architecture::Architecture;
use clap::Parser;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use xshell::{Cmd, Shell, cmd};

/// With one set of packages, and so of features, all such builds share their dependencies.
const CHECKED_BUILD: &[&str] =
    &["--locked", "--profile", "checked", "--workspace", "--exclude", "xtask"];
const TEST_PACKAGE: &[&str] = &["--locked", "--profile", "checked", "--package", "profiler-tests"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build the agent and run it, with sudo if need be (default arguments: run)
    #[command(disable_help_flag = true)]
    Run {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Run all tests, or those whose names hold a filter. Those of arm64 need a filter with arm64 in it
    Test {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        filters: Vec<String>,
    },
    /// Only install what the tests need
    InstallForTests,
    /// Only compile the tests, which installs nothing
    BuildTests,
    /// Boot Debian's kernels for x86-64 and arm64 in QEMU, and check the stacks on each
    Vm { filters: Vec<String> },
    /// Run process churn and faults for half an hour, and check that nothing grows or goes uncounted
    #[command(disable_help_flag = true)]
    Soak {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Measure the agent's CPU and memory (see `cargo xtask bench --help`)
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Report how complete and how well named the stacks of real workloads are
    #[command(disable_help_flag = true)]
    Coverage {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Build a static binary and packages of it, in target/dist
    Dist {
        #[arg(default_values = ["deb", "image"])]
        packages: Vec<dist::Package>,
        /// The architecture to build for [default: this machine's]
        #[arg(long)]
        arch: Option<Architecture>,
        #[command(flatten)]
        source: dist::Source,
    },
    /// Install the packages in QEMU guests, and test that they profile
    Cluster {
        #[arg(default_values = ["kubernetes", "deb", "image", "install"])]
        parts: Vec<cluster::Part>,
        #[command(flatten)]
        source: dist::Source,
    },
    /// Generate deploy/profiler-agent.yaml from the Helm chart
    Manifest,
    /// Generate the tables of offsets in language runtimes from their headers
    Offsets,
    /// Rebuild the eBPF objects that the agent embeds
    Ebpf {
        /// Change nothing, and fail if a committed object is stale
        #[arg(long)]
        check: bool,
    },
    /// Run each language's formatter and linter on all code, with warnings denied
    Lint,
}

fn main() -> ExitCode {
    perform().map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn perform() -> Result<()> {
    if std::env::var_os(ebpf::AS_WRAPPER).is_some() {
        return Err(ebpf::run_rustc_with_fixed_metadata().into());
    }
    let sh = Shell::new()?;
    sh.change_dir(workspace());
    match Task::parse() {
        Task::Run { mut arguments } => {
            if arguments.is_empty() {
                arguments.push("run".into());
            }
            let agent = build_agent(&sh, "release")?;
            Err(tools::as_root(agent, &["PROFILER_", "OTEL_"]).args(arguments).exec().into())
        }
        Task::Test { filters } => suites::run(&sh, &filters),
        Task::InstallForTests => suites::install(&sh),
        Task::BuildTests => suites::build(&sh),
        Task::Vm { filters } => suites::run_vm(&sh, &filters),
        Task::Soak { arguments } => run_test_program(&sh, "soak", &arguments),
        Task::Bench { arguments } => run_test_program(&sh, "bench", &arguments),
        Task::Coverage { arguments } => run_test_program(&sh, "coverage", &arguments),
        Task::Ebpf { check } => ebpf::build(&sh, check),
        Task::Dist { packages, arch, source } => {
            dist::build(&sh, &packages, &source, arch.unwrap_or(Architecture::HOST))
        }
        Task::Cluster { parts, source } => cluster::run(&sh, &parts, &source),
        Task::Offsets => runtimes::offsets(&sh, false),
        Task::Manifest => chart::write_manifest(&sh),
        Task::Lint => lint::all(&sh),
    }
}

fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies in the workspace")
}

fn target_directory() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

fn build_agent(sh: &Shell, profile: &str) -> Result<PathBuf> {
    cmd!(sh, "cargo build --locked --profile {profile} --package profiler-agent").run()?;
    Ok(target_directory().join(profile).join("profiler-agent"))
}

fn run_test_program(sh: &Shell, name: &str, arguments: &[String]) -> Result<()> {
    tools::install_test_packages(sh)?;
    tools::install_packages(sh, &["linux-perf"])?;
    sh.set_var("TEST_AGENT", build_agent(sh, "release")?);
    cmd!(sh, "cargo build {TEST_PACKAGE...} --bins").run()?;
    Err(Command::from(test_program(sh, name).args(arguments)).exec().into())
}

fn test_program<'a>(sh: &'a Shell, name: &str) -> Cmd<'a> {
    tools::isolate_cargo_targets(sh);
    cmd!(sh, "cargo run --quiet {TEST_PACKAGE...} --bin {name} --")
}
