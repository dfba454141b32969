//! A workload: answers HTTP requests on the address given.

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

async fn serve(mut stream: TcpStream) -> std::io::Result<()> {
    let (from, mut to) = stream.split();
    let mut lines = BufReader::new(from).lines();
    while let Some(line) = lines.next_line().await? {
        if line.is_empty() {
            let body = format!("{:?}", (0..200).map(|n| (n, n.to_string())).collect::<Vec<_>>());
            let answer = format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len());
            to.write_all(answer.as_bytes()).await?;
        }
    }
    Ok(())
}

#[tokio::main]
async fn main() -> std::io::Result<()> {
    let listener = TcpListener::bind(std::env::args().nth(1).unwrap_or_default()).await?;
    loop {
        tokio::spawn(serve(listener.accept().await?.0));
    }
}
