//! The command line, run as a user runs it.

mod blackboard;
mod optimize;
mod recommend;
mod shell;
