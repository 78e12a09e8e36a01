//! The pipelines against real servers.

mod application;
mod apply;
mod batching;
mod check;
mod connections;
mod definitions;
mod duckdb;
mod fixtures;
mod formats;
mod fuzz;
mod heavy;
mod judging;
mod maintenance;
mod optimize;
mod own_statements;
mod proposers;
mod recommend;
mod replay;
mod rewrites;
mod safe_advice;
mod snapshot;
mod squad;
mod tune;
mod unchecked;
mod variants;
mod verify;
