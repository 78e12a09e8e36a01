//! The afs command.
