//! The recommendation engine through its public interface.

mod costs;
mod detectors;
mod input;
mod oracle;
mod postgresql;
mod scenarios;
mod sketch;
mod statements;
mod tradeoffs;
