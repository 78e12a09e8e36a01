//! The relations that a copy leaves out altogether, so that it takes no longer in a large schema.

use afs_core::{ForkRequest, Result, quote_literal};

use super::selection::Selection;
use crate::catalog::oid_array;
use crate::fork::link::Link;
use crate::fork::{USER_RELATION, named_relations};
use crate::reach;

/// Fewer are quick to make, and are copied empty.
const FEWEST_LEFT_OUT: usize = 100;

/// Their oids, with those of their sequences. None where it is not certain what the fork will need.
pub(super) async fn find(source: &Link, selection: &Selection, request: &ForkRequest) -> Result<Vec<u32>> {
    let all: usize = source.value(&format!("SELECT count(*) FROM pg_class c WHERE {USER_RELATION}")).await?;
    if request.tables.is_none() || all < selection.relations.len() + FEWEST_LEFT_OUT {
        return Ok(Vec::new());
    }
    let copied: Vec<u32> =
        source.column(&format!("SELECT oid::int8 FROM ({}) c", selection.in_catalog())).await?;
    let named = format!("SELECT oid::int8 FROM ({}) c", named_relations(request.tables.as_deref()));
    let named: Vec<u32> = source.column(&named).await?;
    let texts: Vec<_> = request.calls.iter().map(|call| call.statement.sql.as_str()).collect();
    let pick = async |wanted: &[u32], condition: &str| {
        let given = format!(
            "SELECT {} AS wanted, {} AS named, {} AS statements, {} AS only_verifies",
            oid_array(wanted),
            oid_array(&named),
            quote_literal(&texts.join(" ")),
            request.generates_rows
        );
        let query =
            format!("WITH RECURSIVE given AS ({given})\n{} {condition}", include_str!("unrelated.sql"));
        source.column::<u32>(&query).await
    };
    let mut kept = pick(&copied, "is_kept").await?;
    // Only advice has its generated rows updated and deleted.
    let changed = if request.generates_rows { &[][..] } else { &named };
    let Some(reached) = source.attend(reach::of_generated_rows(source.turn(), &kept, changed)).await? else {
        return Ok(Vec::new());
    };
    kept.extend(reached);
    pick(&kept, &format!("NOT is_kept AND ({USER_RELATION} OR is_owned_sequence)")).await
}
