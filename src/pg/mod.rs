//! Reaching PostgreSQL as libpq does, and reading what it answers.

mod connection;
mod conninfo;
mod handshake;
mod password;
mod refusal;
mod relay;
mod row;
mod target;
mod tls;

pub use connection::{Connection, QueryError};
pub use conninfo::Conninfo;
pub use handshake::Attempt;
pub use refusal::{Failure, NodeState, ServerError};
pub use row::{BadValue, Row};
pub use target::{APPLICATION_NAME, Host, Target};

pub type Oid = u32;
pub type Pid = i32;
