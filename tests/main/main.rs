//! The pipelines against real servers.

mod apply;
mod heavy;
mod connections;
mod optimize;
mod proposers;
mod recommend;
mod rewrites;
mod verify;
