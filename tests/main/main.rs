//! The pipelines against real servers.

mod apply;
mod heavy;
mod optimize;
mod recommend;
mod proposers;
