//! A network that can fail in the way no local server does: silently.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use crate::{Node, Port};

#[derive(Default)]
struct State {
    accepted: AtomicUsize,
    /// Connections before this number pass no more data.
    silent_below: AtomicUsize,
    closed: AtomicBool,
}

pub struct Proxy {
    pub port: Port,
    state: Arc<State>,
}

impl Proxy {
    pub fn to(node: &Node) -> Proxy {
        Proxy::in_turn(&[node])
    }

    /// Each connection goes to the next node.
    pub fn in_turn(nodes: &[&Node]) -> Proxy {
        let (port, state) = (Port::claim(), Arc::new(State::default()));
        let listener = TcpListener::bind(("127.0.0.1", port.number)).unwrap();
        let (upstreams, shared): (Vec<_>, _) =
            (nodes.iter().map(|node| (node.host, node.port.number)).collect(), state.clone());
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !shared.closed.load(SeqCst)) {
                let number = shared.accepted.fetch_add(1, SeqCst);
                let Ok(server) = TcpStream::connect(upstreams[number % upstreams.len()]) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, state) = (from.try_clone().unwrap(), to.try_clone().unwrap(), shared.clone());
                    std::thread::spawn(move || pump(from, to, number, &state));
                }
            }
        });
        Proxy { port, state }
    }

    /// The connections that are open go silent. New ones work.
    pub fn silence(&self) {
        self.state.silent_below.store(self.connections(), SeqCst);
    }

    /// As `silence`, and the next connection is silent from its start.
    pub fn silence_next_too(&self) {
        self.state.silent_below.store(self.connections() + 1, SeqCst);
    }

    pub fn connections(&self) -> usize {
        self.state.accepted.load(SeqCst)
    }
}

fn pump(mut from: TcpStream, mut to: TcpStream, number: usize, state: &State) {
    let _ = to.set_nodelay(true);
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if number >= state.silent_below.load(SeqCst) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Both);
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.closed.store(true, SeqCst);
        let _ = TcpStream::connect(("127.0.0.1", self.port.number));
    }
}
