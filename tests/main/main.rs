//! The pipelines against real servers.

mod apply;
mod connections;
mod duckdb;
mod fixtures;
mod fuzz;
mod heavy;
mod optimize;
mod proposers;
mod recommend;
mod replay;
mod rewrites;
mod squad;
mod tune;
mod verify;
