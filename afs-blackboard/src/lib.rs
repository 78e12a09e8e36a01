//! The append-only record of optimisation attempts, and the engine profiles derived from it.
