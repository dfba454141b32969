use anyhow::Result;
use profiler_agent::cli::{Cli, Mode};
use profiler_agent::{app, memory, reader};
use std::io::Write;
use std::process::ExitCode;

/// Some of them may hang for good in a file system.
const EXPENDABLE_THREADS: usize = 64;

fn main() -> ExitCode {
    memory::configure_heap();
    let cli = Cli::from_environment();
    env_logger::Builder::new()
        .filter_module("profiler_", cli.log_level)
        .format(|out, record| match record.level() {
            log::Level::Info => writeln!(out, "profiler-agent: {}", record.args()),
            level => writeln!(
                out,
                "profiler-agent: {}: {}",
                level.as_str().to_lowercase(),
                record.args()
            ),
        })
        .init();
    let result = match cli.mode {
        Mode::Run(options) => block_on(app::run(options)),
        Mode::Record(options) => block_on(app::record(options)),
        Mode::Reader { role } => reader::serve(role).map(|()| 0),
    };
    result.map(ExitCode::from).unwrap_or_else(|error| {
        eprintln!("profiler-agent: error: {error:#}");
        ExitCode::FAILURE
    })
}

fn block_on(mode: impl Future<Output = Result<u8>>) -> Result<u8> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(EXPENDABLE_THREADS).thread_name("files");
    let runtime = builder.build()?;
    let result = runtime.block_on(mode);
    runtime.shutdown_background();
    result
}
