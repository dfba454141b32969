//! The workloads that profilers are measured on. Each runs until it is ended.

use profiler_tests::workload::{cpython, jvm, real, v8};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Scenario {
    /// One Python process
    Python,
    /// Python, and a Go HTTP server under load
    Steady,
    /// Flask under gunicorn, under load
    Flask,
    /// javac on Java 21, again and again in one process
    Javac,
    /// An Express server on Node 24, under load
    Express,
    /// A parallel build, mostly of short compiles
    Build,
    /// rustc, a binary of hundreds of megabytes with deep stacks
    Huge,
    /// 1,000 processes that wake every few seconds
    Many,
    /// Nothing
    Idle,
}

impl Scenario {
    pub fn script(self) -> String {
        let for_ever = |script| format!("while :; do {script}; done");
        match self {
            Self::Python => format!("exec {}", real::PYTHON),
            Self::Steady => format!(
                "{} & {}",
                real::PYTHON,
                real::http_server("GOMAXPROCS=1 ./go-server", 3600)
            ),
            Self::Flask => cpython::flask("", 3600),
            Self::Javac => format!("{}; {}", jvm::PREPARE, jvm::steady()),
            Self::Express => v8::express(&v8::node(24), 3600),
            Self::Build => for_ever(real::CPP_BUILD),
            Self::Huge => for_ever(real::CARGO_BUILD),
            Self::Many => dozing(1000),
            Self::Idle => "exec sleep infinity".into(),
        }
    }
}

pub fn dozing(processes: u32) -> String {
    format!(
        "gcc -O2 $SRC/dozing.c -o dozing; for i in $(seq {processes}); do ./dozing & done; wait"
    )
}
