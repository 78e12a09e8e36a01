//! Describes a database's rows without their values, and generates rows that behave like them.
//!
//! An [`Observer`] turns small samples into the [`TableShape`]s of a [`Snapshot`]. A [`Generator`] turns those into
//! rows, each of which depends on its number alone, so that no table is ever held in memory.

mod axis;
mod document;
mod generate;
mod literal;
mod observe;
mod shape;

pub use axis::Axis;
pub use document::{PlanStep, Recorded, Role, Schema, Server, Snapshot};
pub use generate::Generator;
pub use observe::{Observer, Storage};
pub use shape::{
    Cell, ColumnShape, Condition, Conditions, Field, Form, Key, Letters, Part, Reference, TableShape, Values,
};
