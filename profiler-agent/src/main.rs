use anyhow::Result;
use profiler_agent::cli::{Cli, Mode};
use profiler_agent::status::logging;
use profiler_agent::{app, memory, reader};
use std::process::ExitCode;

/// Some of them may hang for good in a file system.
const EXPENDABLE_THREADS: usize = 64;

fn main() -> ExitCode {
    memory::configure_heap();
    let cli = Cli::from_environment();
    logging::start(cli.log_level, cli.log_format);
    let result = match cli.mode {
        Mode::Run(options) => block_on(app::run(*options)),
        Mode::Record(options) => block_on(app::record(*options)),
        Mode::Reader(orders) => reader::serve(orders).map(|()| 0),
    };
    result.map(ExitCode::from).unwrap_or_else(|error| {
        logging::write(cli.log_format, log::Level::Error, &format!("{error:#}"));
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
