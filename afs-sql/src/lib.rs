//! Reads, gates and prints SQL for AFS.
