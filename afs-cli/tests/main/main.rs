//! The command line, run as a user runs it.

mod apply;
mod blackboard;
mod check;
mod clones;
mod duckdb;
mod forks;
mod limits;
mod optimize;
mod pasted;
mod recommend;
mod report;
mod shell;
mod tune;
mod values;
mod verify;
