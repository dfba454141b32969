//! Scripts that put Python under load. They use Debian's, which is stripped.

use super::real::http_server;

/// Flask under gunicorn. `launcher` goes in front of the command.
pub fn flask(launcher: &str, seconds: u32) -> String {
    let server =
        "/usr/bin/python3 -B -m gunicorn --chdir $SRC/cpython --workers 2 shop:application";
    http_server(&format!("{launcher} {server} --bind"), seconds)
}

pub fn numpy(launcher: &str, seconds: u32) -> String {
    format!("OPENBLAS_NUM_THREADS=1 {launcher} /usr/bin/python3 $SRC/cpython/numeric.py {seconds}")
}
