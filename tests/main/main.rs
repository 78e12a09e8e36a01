//! The pipelines against real servers.

mod apply;
mod connections;
mod heavy;
mod optimize;
mod proposers;
mod recommend;
mod rewrites;
mod squad;
mod tune;
mod verify;
