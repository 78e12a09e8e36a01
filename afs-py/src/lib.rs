//! The native module of the AFS Python wheel.
