//! What needs no database: the command line, the HTTP side, and the shipped files.

mod command_line;
mod dashboards;
mod released;
mod reload;
mod shipped;
mod web;

use lab::Port;

/// A configuration whose one node is not there.
fn absent_node(port: &Port) -> String {
    format!("[[cluster]]\nname = 'lab'\n[[cluster.node]]\nname = 'absent'\ndsn = 'host=127.0.0.1 port={port}'\n")
}

#[test]
fn a_failure_on_one_major_does_not_hide_the_others() {
    let outcome = std::panic::catch_unwind(|| lab::on_majors([13, 14, 15], |major| assert_eq!(major, 14)));
    assert_eq!(outcome.unwrap_err().downcast_ref::<String>().unwrap(), "failed on PostgreSQL [13, 15]");
}
