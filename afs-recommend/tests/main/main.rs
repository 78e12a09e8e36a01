//! The recommendation engine through its public interface.

mod scenarios;
mod sketch;
