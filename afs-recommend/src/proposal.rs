//! On PostgreSQL a change is a proposal like any other: a proposer drafts it, and the gate types it and prints its SQL.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Mutex;

use afs_core::{
    self as core, Catalog, Draft, Evidence, Proposal, StatementKind, TableKind, Volatility, quote_ident,
};
use afs_propose::{Copies, Promotion};
use afs_sql::binder::output_names;
use afs_sql::binder::syntax::parse_query;
use afs_sql::parameters::Template;
use afs_sql::{Mode, script};

use crate::advisor::Advisor;
use crate::change::{Change, ChangeType};
use crate::cost::best_rewrite;
use crate::workload::{AGGREGATES, Statement, TableUse};

/// The input does not say what functions do. These are known to depend on their arguments alone.
const IMMUTABLE: &str = "abs array_agg ceil coalesce floor greatest json_agg jsonb_agg least left lower nullif rank \
    round row_number substr trunc upper";

/// What the second stage has drafted, by `change_id`, so that the last need not do it again.
pub(crate) type Drafted = Mutex<HashMap<String, (Change, Proposed)>>;

pub(crate) struct Proposed {
    pub(crate) proposal: Proposal,
    /// The statements that can use it, in their new form, by id.
    pub(crate) rewritten: BTreeMap<String, String>,
}

/// The error says why the change cannot be made.
pub(crate) fn propose(advisor: &Advisor<'_>, change: &Change) -> Result<Proposed, String> {
    let (info, own) = (&advisor.tables.list[change.table], change.statement(advisor));
    let could_use = |(it, used): &(&Statement<'_>, &TableUse)| match change.kind {
        ChangeType::DenormalizeColumns => it.joins.iter().any(|join| Some(&join.key) == change.join.as_ref()),
        ChangeType::PromoteFields => !used.fields.is_empty(),
        _ => false,
    };
    let users = advisor.statements.on(change.table).filter(could_use).map(|it| it.0);
    let statements: Vec<_> = users.filter(|it| !it.writes).chain(own).collect();
    let mut catalog = catalog_of(advisor, change, &statements);
    let table = &*advisor.tables.catalog.tables[change.table];
    let texts: Vec<_> = advisor.statements.on(change.table).map(|(it, _)| &*it.query.sql_text).collect();
    let names = change.owner(&advisor.tables).stored(&change.columns);
    let rewrite_each = |rewrite: &dyn Fn(&str) -> Option<String>| {
        statements.iter().filter_map(|it| Some((it.id(), rewrite(&text(it))?))).collect()
    };
    let (mut draft, mut rewritten) = (Draft::default(), BTreeMap::new());
    let missing = own.and_then(|statement| statement.query.missing_index.as_ref());
    match change.kind {
        ChangeType::CreateIndex if let Some(missing) = missing => {
            // The input lists no partitions, so the gate sees the index on a plain table.
            catalog.tables.iter_mut().for_each(|table| table.kind = TableKind::Table);
            draft.setup.push(afs_sql::unnamed_index(&missing.index));
            let has_expression = missing.index.keys.iter().any(|key| key.column.is_none());
            draft.setup.extend(has_expression.then(|| format!("ANALYZE {}", table.name)));
        }
        ChangeType::CreateIndex if info.input.partitioned => {
            return Err(format!("the input does not list the partitions of {}", info.label));
        }
        ChangeType::CreateIndex => draft.setup.push(index_on(table, &names)),
        ChangeType::RewriteQuery => {
            let (best, _) =
                own.and_then(|it| best_rewrite(advisor, it)).ok_or("no rewrite of it is known")?;
            (draft.query, draft.transforms) = (Some(best.sql.clone()), best.transforms.clone());
        }
        ChangeType::CompressLob if info.input.partitioned => {
            return Err("partitions keep their own methods".into());
        }
        ChangeType::CompressLob => {
            let column = quote_ident(&names[0]);
            draft.setup.push(format!("ALTER TABLE {} ALTER COLUMN {column} SET COMPRESSION lz4", table.name));
        }
        ChangeType::DenormalizeColumns => {
            check_may_widen(advisor, change)?;
            let join = change.join.as_ref().ok_or("it needs a join")?;
            let at =
                info.references.iter().position(|key| (key.table, &key.on) == (join.dimension, &join.on));
            let key = &table.foreign_keys
                [at.ok_or("only a foreign key would keep the copies true, and there is none")?];
            let copies = Copies::new(&catalog, &texts, table, key, &names)?;
            draft = copies.draft()?;
            draft.setup.extend(needs_index(advisor, change).then(|| index_on(table, &key.columns)));
            rewritten = rewrite_each(&|sql| copies.rewrite(sql));
        }
        ChangeType::PromoteFields => {
            check_may_widen(advisor, change)?;
            let paths = change.fields.iter().map(|field| &field.path[..]);
            let promotion =
                Promotion::new(&catalog, &texts, table, &table.columns[change.columns[0]], paths)?;
            (draft, rewritten) = (promotion.draft(), rewrite_each(&|sql| promotion.rewrite(sql)));
        }
        ChangeType::MaterializedView => {
            draft = own.and_then(|it| stored_result(advisor, it, table, &catalog)).ok_or(
                "its answer depends on the moment, on who asks, or on a parameter that is no grouping key",
            )?;
        }
        other => return Err(format!("a {} is written for Oracle alone", other.name())),
    }
    let statement = core::Statement::new(own.map(text).unwrap_or_default(), StatementKind::Select);
    let mut proposal =
        afs_sql::gate(&draft, &statement, &catalog).map_err(|error| error.message().to_owned())?;
    if let (Some(missing), [core::Change::Index(index), ..]) = (missing, &mut proposal.changes[..])
        && change.kind == ChangeType::CreateIndex
    {
        (index.name, index.partitions) = (missing.index.name.clone(), missing.index.partitions.clone());
        let printed = script(&proposal.changes, Mode::Online);
        (proposal.setup, proposal.undo) = (printed.setup, printed.undo);
    }
    rewritten.extend(own.map(Statement::id).zip(proposal.query.take()));
    Ok(Proposed { proposal, rewritten })
}

/// Whether a copy's table lacks the index by which a write to the dimension finds the rows to refresh.
pub(crate) fn needs_index(advisor: &Advisor<'_>, change: &Change) -> bool {
    change.join.as_ref().is_some_and(|key| {
        advisor.tables.list[key.fact].has_index_on(&key.fact_columns()) == Some(false)
            && advisor
                .statements
                .on(key.dimension)
                .any(|(_, used)| used.inserts || used.deletes || used.updates_any(&change.columns))
    })
}

fn index_on(table: &core::Table, columns: &[String]) -> String {
    let columns: Vec<_> = columns.iter().map(|name| quote_ident(name)).collect();
    format!("CREATE INDEX ON {} ({})", table.name, columns.join(", "))
}

/// A statement in a form that parses, with the same parameters.
fn text(statement: &Statement<'_>) -> String {
    let sql = &statement.query.sql_text;
    Template::new(sql).map_or_else(|_| sql.clone(), |template| template.sql)
}

/// A star whose columns go into an insert or a set operation fails when the table gains one.
fn check_may_widen(advisor: &Advisor<'_>, change: &Change) -> Result<(), String> {
    let table = &advisor.tables.list[change.table];
    let counts_on_them = advisor.statements.on(change.table).find(|(statement, used)| {
        let sql = &statement.query.sql_text;
        let is_set_operation = |name: &String| ["union", "except", "intersect"].contains(&&**name);
        used.read.len() == table.columns.len()
            && sql.contains('*')
            && (statement.writes || afs_sql::names_in(sql).unwrap_or_default().iter().any(is_set_operation))
    });
    let by_statement = counts_on_them.map(|(statement, _)| {
        format!("{} takes every column of {}, and might fail with one more", statement.id(), table.label)
    });
    table.input.fixed_columns.clone().or(by_statement).map_or(Ok(()), Err)
}

fn stored_result(
    advisor: &Advisor<'_>,
    statement: &Statement<'_>,
    table: &core::Table,
    catalog: &Catalog,
) -> Option<Draft> {
    let mut evidence = Evidence::default();
    let sql = text(statement);
    let is_private = |used: &TableUse| advisor.tables.list[used.table].input.row_security;
    let is_open = statement.names_only_tables && !statement.uses.iter().any(is_private);
    evidence.columns = output_names(&parse_query(&sql).filter(|_| is_open)?.body)?;
    let suffix = format!("summary_{}", &afs_sql::fingerprint(&sql)[..6]);
    (evidence.statement, evidence.catalog) =
        (core::Statement::new(sql, StatementKind::Select), catalog.clone());
    afs_propose::stored_result(&evidence, afs_sql::free_name(catalog, &table.name, &suffix))
}

/// The tables that meet the change's in a statement. A function of `statements` is taken for stable unless it is known to be immutable.
fn catalog_of(advisor: &Advisor<'_>, change: &Change, statements: &[&Statement<'_>]) -> Catalog {
    let (all, mut catalog) = (&advisor.tables.catalog, Catalog::default());
    let used =
        advisor.statements.on(change.table).flat_map(|(statement, _)| &statement.uses).map(|used| used.table);
    let ids =
        BTreeSet::from_iter(used.chain([change.table]).chain(change.join.iter().map(|key| key.dimension)));
    catalog.tables = ids.into_iter().map(|id| all.tables[id].clone()).collect();
    let schemas = catalog.tables.iter().map(|table| table.name.schema.clone());
    catalog.search_path = all.search_path.iter().cloned().chain(BTreeSet::from_iter(schemas)).collect();
    if matches!(
        change.kind,
        ChangeType::DenormalizeColumns | ChangeType::PromoteFields | ChangeType::MaterializedView
    ) {
        let names =
            statements.iter().flat_map(|it| afs_sql::names_in(&it.query.sql_text).unwrap_or_default());
        let known = AGGREGATES
            .split(' ')
            .chain(IMMUTABLE.split(' '))
            .map(|name| (name.into(), Volatility::Immutable));
        catalog.functions =
            BTreeMap::from_iter(names.map(|name| (name, Volatility::Stable)).chain(known)).into();
        catalog.aggregates = BTreeSet::from_iter(AGGREGATES.split(' ').map(String::from)).into();
    }
    catalog
}
