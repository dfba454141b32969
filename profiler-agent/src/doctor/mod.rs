//! `doctor`: checks what `run` needs, and says how to mend what is wrong.

mod endpoint;
mod host;
mod packages;
mod process;
mod runtime;

use crate::cli::Run;
use crate::expendable::Expendable;
use crate::export::printable;
use anyhow::Result;
use std::io::Write;

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Good,
    /// Profiles will lack something.
    Warning,
    /// There will be none.
    Failure,
}

struct Finding {
    grade: Grade,
    subject: String,
    state: String,
    remedies: Vec<String>,
}

impl Finding {
    fn new(grade: Grade, subject: &str, state: impl Into<String>) -> Self {
        Self { grade, subject: subject.into(), state: state.into(), remedies: Vec::new() }
    }

    fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedies.push(remedy.into());
        self
    }
}

#[derive(Default)]
struct Report {
    warnings: usize,
    failures: usize,
}

impl Report {
    fn print(&mut self, findings: impl IntoIterator<Item = Finding>) -> Result<()> {
        let mut to = std::io::stdout();
        for Finding { grade, subject, state, remedies } in findings {
            self.warnings += usize::from(grade == Grade::Warning);
            self.failures += usize::from(grade == Grade::Failure);
            let mark = ["ok", "warn", "FAIL"][grade as usize];
            writeln!(to, "{mark:5} {}: {}", printable(&subject), printable(&state))?;
            remedies
                .iter()
                .try_for_each(|remedy| writeln!(to, "      -> {}", printable(remedy)))?;
        }
        Ok(())
    }
}

/// The status is 1 if a check failed.
pub async fn run(options: Run) -> Result<u8> {
    let mut report = Report::default();
    let (findings, budget) = host::check(&options);
    report.print(findings)?;
    report.print([endpoint::check(&options.delivery).await])?;

    let expendable = Expendable(tokio::runtime::Handle::current());
    let common = &options.common;
    let folders = [&common.debug_dir[..], std::slice::from_ref(&common.debuginfod_cache)].concat();
    let mut examiner = crate::symbolize::Examiner::new(budget.name_reader, &expendable, folders);
    report.print([process::check_reader(&mut examiner, &expendable)])?;
    for pid in common.pids() {
        writeln!(std::io::stdout())?;
        report.print(process::check(pid, &mut examiner, &expendable))?;
    }
    let Report { warnings, failures } = report;
    let count = |count, noun| format!("{count} {noun}{}", if count == 1 { "" } else { "s" });
    writeln!(
        std::io::stdout(),
        "\n{}, {}",
        count(failures, "failure"),
        count(warnings, "warning")
    )?;
    Ok((failures > 0).into())
}
