//! The vocabulary and traits that every AFS crate shares.
