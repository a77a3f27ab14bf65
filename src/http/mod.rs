//! The HTTP side. It runs on a thread of its own, so that no client can delay a poll.

mod auth;
mod policy;
mod record;
mod reply;
mod routes;
mod server;
mod web_config;

pub use server::{bind, serve};
pub use web_config::WebConfig;
