//! The pipelines against real servers.

mod apply;
mod optimize;
mod recommend;
