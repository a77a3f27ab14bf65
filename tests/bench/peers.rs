//! The three exporters, each as its documentation starts it, and all as a plain `pg_monitor` role.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use lab::{Folder, Node, Port, Process, Signal, program, until};

pub const OURS: &str = "pgxact-exporter";
pub const OURS_WITH_TEXT: &str = "pgxact-exporter, query_text";
pub const OURS_WITH_STORE: &str = "pgxact-exporter, store";
pub const NAMES: [&str; 3] = [OURS, "postgres_exporter", "pg_exporter"];

pub struct Peer {
    pub process: Process,
    pub port: Port,
    _folder: Folder,
}

impl Peer {
    pub fn start(name: &str, node: &Node) -> Peer {
        let (folder, port) = (Folder::create(), Port::claim());
        let url = format!("postgresql://pgxact@{}:{}/postgres?sslmode=disable", node.host, node.port);
        let mut command = if name.starts_with(OURS) { lab::command() } else { Command::new(program(name)) };
        match name {
            "pg_exporter" => command.args([
                "--dsn",
                &url,
                "-l",
                "127.0.0.1",
                "-p",
                &port.to_string(),
                "--collector.replication",
                "--collector.slru",
            ]),
            OURS_WITH_TEXT => {
                let config = format!("query_text = true\n[[cluster]]\nname = 'c'\nnode = [{{ dsn = '{url}' }}]");
                command
                    .arg("--config.file")
                    .arg(folder.write("config.toml", config))
                    .arg(format!("--web.listen-address=127.0.0.1:{port}"))
            }
            _ => command.env("DATA_SOURCE_NAME", &url).arg(format!("--web.listen-address=127.0.0.1:{port}")),
        };
        if name == OURS_WITH_STORE {
            command.arg("--storage.path").arg(folder.join("store"));
        }
        let mut process = Process::spawn(&mut command, &folder.join("log"), Signal::SIGKILL);
        until(name, || process.exit_status().is_some() || TcpStream::connect(("127.0.0.1", port.number)).is_ok());
        Peer { process, port, _folder: folder }
    }
}

/// Asks for gzip, as Prometheus does. The time runs from the request to the last byte.
pub fn timed_scrape(port: &Port) -> Duration {
    let mut stream = TcpStream::connect(("127.0.0.1", port.number)).unwrap();
    let (began, mut response) = (Instant::now(), Vec::new());
    stream
        .write_all(b"GET /metrics HTTP/1.1\r\nHost: bench\r\nAccept-Encoding: gzip\r\nConnection: close\r\n\r\n")
        .unwrap();
    stream.read_to_end(&mut response).unwrap();
    assert!(response.starts_with(b"HTTP/1.1 200"));
    began.elapsed()
}
