//! Reads, gates and prints SQL.
//!
//! Whatever has to agree with the server exactly (where a statement ends, what is a string, what the gate
//! lets through) works on tokens. The syntax tree is for callers that can do without it when it fails.

mod cursor;
mod fingerprint;
mod lexer;
mod parse;
mod pasted;
mod pretty;
mod text;

pub use fingerprint::fingerprint;
pub use parse::{parse, parse_expr};
pub use pasted::{Pasted, read_statement};
pub use pretty::pretty;
pub use sqlparser;
pub use text::{bind, split};
