//! The pipelines against real servers.

mod optimize;
mod recommend;
