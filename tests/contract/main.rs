//! What needs no database: the command line, the HTTP side, and the shipped files.

mod command_line;
mod released;
mod shipped;
mod web;

use lab::Port;

/// A configuration whose one node is not there.
fn absent_node(port: &Port) -> String {
    format!("[[cluster]]\nname = 'lab'\n[[cluster.node]]\nname = 'absent'\ndsn = 'host=127.0.0.1 port={port}'\n")
}
