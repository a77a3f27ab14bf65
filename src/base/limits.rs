//! Every bound on input and on what is kept. docs/configuration.md states them for users.

use std::time::Duration;

/// One configuration, web configuration, password or certificate file.
pub const FILE_BYTES: u64 = 4 << 20;
pub const CONFIG_FILES: usize = 10_000;
pub const CONFIG_NESTING: usize = 8;
pub const NODES: usize = 10_000;
pub const DISCOVERED_NODES_PER_CLUSTER: usize = 64;
pub const LABELS_PER_CLUSTER: usize = 16;
/// A cluster's or a node's name, and a label's value.
pub const NAME_BYTES: usize = 256;

/// One message from a server. A row holds at most one query, which the server cuts at 1 MiB.
pub const MESSAGE_BYTES: usize = 2 << 20;
pub const ROWS_PER_STATEMENT: usize = 300_000;
pub const NAMES_PER_NODE: usize = 1_000;
/// Whose rows and transactions are counted.
pub const DATABASES_PER_NODE: usize = 10_000;
pub const SENDERS_PER_NODE: usize = 200;
pub const CULPRITS_PER_FINDING: usize = 10;
pub const STATEMENTS_PER_CULPRIT: usize = 5;
pub const TEXT_CHARS: usize = 512;
pub const HISTORY_POINTS: usize = 128;
/// Of each of three classes: critical findings, other findings, and overflows.
pub const EPISODES: usize = 500;

pub const HTTP_CONNECTIONS: usize = 1_024;
/// Not a usual scrape interval, so that closing an idle connection does not race with the next scrape.
pub const HTTP_HEADER_TIMEOUT: Duration = Duration::from_secs(8);
pub const HTTP_WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// An answer from a daemon to a `--url` command.
pub const RESPONSE_BYTES: usize = 64 << 20;
