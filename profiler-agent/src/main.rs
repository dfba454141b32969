// The linker warns of glibc's name services, which `keep_to_built_in_name_services` deals with.
#![cfg_attr(target_feature = "crt-static", allow(linker_messages))]

use anyhow::Result;
use profiler_agent::cli::{Cli, Mode};
use profiler_agent::status::logging;
use profiler_agent::{app, deliver, doctor, memory, reader};
use std::process::ExitCode;

/// Some of them may hang for good in a file system.
const EXPENDABLE_THREADS: usize = 64;

fn main() -> ExitCode {
    memory::configure_heap();
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    keep_to_built_in_name_services();
    deliver::choose_cryptography();
    let cli = Cli::from_environment();
    logging::start(cli.log_level, cli.log_format);
    let result = match cli.mode {
        Mode::Run(options) => block_on(app::run(*options)),
        Mode::Record(options) => block_on(app::record(*options)),
        Mode::Doctor(options) => block_on(doctor::run(*options)),
        Mode::Snapshot(options) => options.take(),
        Mode::Reader(orders) => reader::serve(orders).map(|()| 0),
    };
    result.map(ExitCode::from).unwrap_or_else(|error| {
        logging::write(cli.log_format, log::Level::Error, &format!("{error:#}"));
        ExitCode::FAILURE
    })
}

/// A static glibc would load the host's modules, which are made for another version of it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn keep_to_built_in_name_services() {
    use std::ffi::{c_char, c_int};
    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    let users = [c"passwd", c"group", c"initgroups"].map(|database| (database, c"files"));
    for (database, services) in users.into_iter().chain([(c"hosts", c"files dns")]) {
        // SAFETY: both are C strings, and there is no other thread yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

fn block_on(mode: impl Future<Output = Result<u8>>) -> Result<u8> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_all().max_blocking_threads(EXPENDABLE_THREADS).thread_name("files");
    let runtime = builder.build()?;
    let result = runtime.block_on(mode);
    runtime.shutdown_background();
    result
}
