//! Reads, gates and prints SQL.
//!
//! Whatever has to agree with the server exactly (where a statement ends, what is a string, what the gate
//! lets through) works on tokens. The syntax tree is for callers that can do without it when it fails.

mod adapt;
#[doc(hidden)]
pub mod binder;
mod body;
mod captured;
mod cursor;
mod decoded;
pub mod definition;
mod denormalize;
mod emit;
mod existing;
mod fingerprint;
mod gate;
pub mod index_limits;
mod lexer;
mod likeness;
mod limits;
mod logged;
mod lookup;
pub mod migration;
mod names;
mod outline;
pub mod parameters;
mod parse;
mod partition;
mod pasted;
pub mod patterns;
mod pieces;
mod placeholders;
mod pretty;
pub mod printed;
mod script;
mod suite;
#[cfg(test)]
mod testing;
mod text;
mod totality;
pub mod tree;
mod trigger;
#[doc(hidden)]
pub mod usage;
mod variables;
pub mod walk;
mod writes;

pub use adapt::adapt;
pub use body::{BodyStatement, statements_in};
pub use captured::{Captured, names_in, read_captured, read_script};
pub use decoded::decoded;
pub use denormalize::Denormalization;
pub use emit::{Framework, MigrationFile, emit};
pub use existing::{check_rebuild, rebuild};
pub use fingerprint::fingerprint;
pub use gate::{
    acts_beyond_the_plan, check_stays_on_fork, engine_of_setting, gate, is_planner_setting,
    methods_turned_off,
};
pub use likeness::Shape;
pub use limits::MAX_SQL_BYTES;
pub use logged::{is_logged, starts_as_sql};
pub use lookup::{Keyed, Lookup};
pub use names::free_name;
pub use outline::{Outline, Source};
pub use parse::{parse, parse_expr};
pub use partition::{PartitionScheme, partition, renew_partition_undo};
pub use pasted::{Pasted, check_typography, place_in, read_statement};
pub use pieces::{Piece, pieces};
pub use placeholders::{Names, Numbered, numbered};
pub use pretty::{pretty, says_the_same};
pub use script::{Mode, Script, adoption_guard, describe, index_definition, refresh, script, unnamed_index};
pub use sqlparser;
pub use suite::suite_variants;
pub use text::{bind, cased_like, split};
pub use trigger::{RunAs, columns_changed, derived_name, trigger_function};
pub use writes::updated_columns;
