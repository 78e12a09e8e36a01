//! Trials on forks: paired sampling, statistics and the conformance suite.
