//! Scripts that put real programs under load, for a [`super::Workshop`] built with [`PREPARE`].

use crate::process::free_port;

pub const PREPARE: &str = r#"
    (cd $SRC/go; CGO_ENABLED=0 $GO build -buildvcs=false -ldflags='-s -w' -o "$OLDPWD/go-server" ./server)
    mkdir workspace; git -C $SRC/../.. archive HEAD | tar -xC workspace
    seq 3000 >page.txt; chmod 755 ."#;

pub const PYTHON: &str = "/usr/bin/python3 $SRC/mixed.py";

/// Two long compiles, and many that take 20 to 100 ms.
pub const CPP_BUILD: &str = "
    printf 'all: 1.big 2.big $(addsuffix .small,$(shell seq 150))\\n%%.big:\\n\\tg++ -O2 -g $(SRC)/templates.cc -o $@.out\\n%%.small:\\n\\tgcc -O2 $(SRC)/split.c -o $@.out\\n' >Makefile
    make --silent -j2";

pub const CARGO_BUILD: &str = "rm -rf built; ${CARGO:-cargo} build --quiet --offline --locked --release \
    --config profile.release.lto=false --manifest-path workspace/xtask/Cargo.toml --target-dir built";

pub const OPENSSL: &str = "
    openssl speed -seconds 1 -bytes 4096 rsa2048 sha1 sha256 sha512 ecdsap256 ecdhx25519
    for cipher in aes-128-gcm aes-256-xts chacha20-poly1305; do openssl speed -seconds 1 -bytes 4096 -evp $cipher; done";

pub fn redis(seconds: u32) -> String {
    format!(
        "redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null &
        until redis-cli -s redis.sock ping >/dev/null 2>&1; do sleep 0.05; done
        timeout --foreground {seconds} redis-benchmark -s redis.sock -l -q -n 20000 -P 8 -r 1000 \
            -t set,get,incr,sadd,hset,zadd,mset >/dev/null || true
        kill $!; wait"
    )
}

pub fn nginx(seconds: u32) -> String {
    let configuration = "daemon off; worker_processes 2; pid nginx.pid; events {} \
        http { access_log off; gzip on; gzip_types text/plain; server { listen $ADDRESS; root .; } }";
    let server = format!(
        "serve() {{ echo \"{configuration}\" >nginx.conf; exec /usr/sbin/nginx -p $PWD -c nginx.conf -e stderr; }}; serve"
    );
    http_server(&server, seconds)
}

/// The server is a command that takes its address.
pub fn http_server(server: &str, seconds: u32) -> String {
    let port = free_port();
    format!(
        "ADDRESS=127.0.0.1:{port}; {server} $ADDRESS &
        until busybox wget -qO /dev/null http://$ADDRESS/page.txt 2>/dev/null; do sleep 0.05; done
        wrk -t1 -c16 -d{seconds}s -H 'Accept-Encoding: gzip' http://$ADDRESS/page.txt
        kill $!; wait || true"
    )
}
