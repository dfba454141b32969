//! Scripts that put Node under load.

use super::real::http_server;

const MODULES: &str = "$TEST_RUNTIMES/node-packages/node_modules";

/// The command for a major release.
pub fn node(release: u32) -> String {
    format!("$TEST_RUNTIMES/nodejs-{release}/bin/node")
}

/// The compiler checks a server, with its types and those of Node, for a few seconds.
pub fn typescript(node: &str) -> String {
    format!(
        "{node} {MODULES}/typescript/lib/tsc.js --noEmit --allowJs --checkJs --strict \
            --target es2022 --module commonjs --typeRoots {MODULES}/@types $SRC/v8/server.js"
    )
}

pub fn express(node: &str, seconds: u32) -> String {
    http_server(
        &format!("NODE_PATH={MODULES} NODE_ENV=production {node} $SRC/v8/server.js"),
        seconds,
    )
}
