//! Values and bounds that every layer uses. No I/O.

pub mod label;
pub mod limits;
pub mod position;
pub mod statement;
pub mod text;
pub mod time;
