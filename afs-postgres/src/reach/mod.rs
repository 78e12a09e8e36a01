//! What a statement can touch.
//!
//! Preparing a statement locks the relations that it names and those behind its views, policies and rules, so
//! the session's own locks list them. That needs no parser and no privilege on them, and creates nothing. The
//! catalog supplies the rest: keys, triggers, and the names in functions' bodies. In doubt, more is listed.

mod guard;
mod words;

use std::collections::{BTreeMap, BTreeSet};

use afs_core::{Call, FunctionBody, Reach, Result, TableName};
use serde::Deserialize;

pub(crate) use self::guard::{Exit, Guard};
use self::words::Words;
use crate::catalog::{name_array, oid_array};
use crate::session::{Acting, CATALOG_LIMIT, Session, Signature, Turn};

/// Each relation that this session has locked, and whether for writing rows.
const LOCKS: &str = "SELECT pg_catalog.to_json(ARRAY(
    SELECT pg_catalog.json_build_array(relation::int8, mode = 'RowExclusiveLock') FROM pg_catalog.pg_locks
    WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation'
      AND mode IN ('AccessShareLock', 'RowShareLock', 'RowExclusiveLock')))";

/// The starts of the names of built-in and extension functions that take a query or a table's name as text.
const RUN_TEXT: [&str; 10] = [
    "connectby",
    "crosstab",
    "cursor_to_xml",
    "database_to_xml",
    "dblink",
    "query_to_xml",
    "schema_to_xml",
    "table_to_xml",
    "ts_rewrite",
    "ts_stat",
];

/// Kinds of write, as the bits of `pg_trigger.tgtype`.
type Writes = u8;
const READ: Writes = 0;
const INSERT: Writes = 4;
const DELETE: Writes = 8;
const UPDATE: Writes = 16;
const TRUNCATE: Writes = 32;

#[derive(Clone, Deserialize)]
struct Relation {
    oid: u32,
    name: TableName,
    partition: bool,
    stores_rows: bool,
    children: Vec<u32>,
    reads: Vec<u32>,
    on_read: String,
    on_write: String,
    rules: Vec<String>,
    triggers: Vec<(u32, Writes)>,
    parents: Vec<u32>,
    /// The tables that point at it, each with its actions on delete and on update.
    dependants: Vec<(u32, char, char)>,
}

#[derive(Deserialize)]
struct Meanings {
    /// Each with its schema, its name, and whether the search path leads to it.
    relations: Vec<(u32, String, String, bool)>,
    functions: Vec<Function>,
}

#[derive(Deserialize)]
struct Function {
    oid: u32,
    name: String,
    schema: String,
    is_trigger: bool,
    volatile: bool,
    built_in: bool,
    arguments: Vec<String>,
    body: Option<String>,
}

/// Where a piece of text comes from.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    /// The statement, a view or a policy, whose relations are known from elsewhere.
    Statement,
    /// A default or a check.
    Expression,
    /// A function's body or a rule, whose relations go by their names.
    Body,
    /// AFS's own SQL, whose relations go by their names and the session's search path.
    Script,
}

#[derive(Default)]
struct Search {
    reach: Reach,
    /// Whether each table on the way is also emptied and given generated rows.
    generates_rows: bool,
    relations: BTreeMap<u32, Relation>,
    visited: BTreeSet<(u32, Writes)>,
    /// Partitions that were reached other than through their parent.
    named: BTreeSet<u32>,
    functions: BTreeSet<u32>,
    pending_relations: Vec<(u32, Writes)>,
    pending_texts: BTreeSet<(Origin, String)>,
    pending_triggers: Vec<u32>,
}

pub(crate) async fn reach(session: &Session, call: &Call) -> Result<Reach> {
    Ok(search(session, call, &session.signature(call).await?, false).await?.reach)
}

/// The relations that are touched when `tables` are given rows, when `changed` are written in any way, and when
/// the schema changes. `None` where code on the way cannot be followed.
pub(crate) async fn of_generated_rows(
    turn: &Turn,
    tables: &[u32],
    changed: &[u32],
) -> Result<Option<Vec<u32>>> {
    const EVENT_TRIGGERS: &str = "SELECT to_json(ARRAY(SELECT evtfoid::int8 FROM pg_event_trigger t
        WHERE evtenabled <> 'D'
          AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'e')))";
    let mut search = Search { pending_triggers: turn.json(EVENT_TRIGGERS).await?, ..Search::default() };
    search.reach.complete = true;
    tables.iter().for_each(|oid| search.add(*oid, INSERT));
    changed.iter().for_each(|oid| search.add(*oid, UPDATE | DELETE));
    let Search { reach, relations, .. } = search.finish(turn).await?;
    Ok(reach.complete.then(|| relations.into_keys().collect()))
}

/// The names in `sql`, if it changes the schema.
pub(crate) fn names_in_ddl(sql: &str) -> BTreeSet<String> {
    Words::of(sql).filter(Words::is_ddl).unwrap_or_default().names
}

async fn search(
    session: &Session,
    call: &Call,
    signature: &Signature,
    generates_rows: bool,
) -> Result<Search> {
    let scope = session.scope(Acting::Application(&call.settings), call.timeout.max(CATALOG_LIMIT)).await?;
    let locks = scope.run(1, async {
        let before: BTreeSet<(u32, bool)> = scope.json(LOCKS).await?;
        scope.prepare(call, signature).await?;
        Ok((before, scope.json::<BTreeSet<(u32, bool)>>(LOCKS).await?))
    });
    let (before, after) = locks.await?;
    drop(scope);

    let scope = session.scope(Acting::Login, CATALOG_LIMIT).await?;
    let work = async {
        let mut search = Search { generates_rows, ..Search::default() };
        let words = Words::of(&call.statement.sql);
        let writes = words.as_ref().map_or(INSERT | DELETE | UPDATE, writes_in);
        search.reach.complete = true;
        search.load(&scope, after.iter().map(|(oid, _)| *oid)).await?;
        for lock @ (oid, writing) in &after {
            // A lock that the open transaction already held says nothing, so there the name decides.
            let name = search.relations.get(oid).map(|relation| &relation.name.name);
            let in_text = words.as_ref().zip(name).is_none_or(|(words, name)| match writing {
                true => words.targets.contains(name),
                false => words.has(name),
            });
            if in_text || !before.contains(lock) {
                search.add(*oid, if *writing { writes } else { READ });
            }
            // Only the user's tables and views were loaded.
            search.reach.reads_system |= !before.contains(lock) && !search.relations.contains_key(oid);
        }
        search.pending_texts.insert((Origin::Statement, call.statement.sql.clone()));
        search.finish(&scope).await
    };
    scope.run(1, work).await
}

fn writes_in(words: &Words) -> Writes {
    let kinds = [
        ("insert", INSERT),
        ("delete", DELETE),
        ("update", UPDATE),
        ("truncate", TRUNCATE),
        ("refresh", TRUNCATE),
    ];
    kinds.iter().filter(|(word, _)| words.has(word)).map(|(_, bit)| bit).sum()
}

impl Search {
    fn add(&mut self, oid: u32, writes: Writes) {
        self.named.insert(oid);
        self.pending_relations.push((oid, writes));
    }

    async fn load(&mut self, turn: &Turn, oids: impl Iterator<Item = u32>) -> Result<()> {
        let missing: Vec<_> = oids.filter(|oid| !self.relations.contains_key(oid)).collect();
        if !missing.is_empty() {
            let sql = include_str!("relations.sql").replace("{oids}", &oid_array(&missing));
            let found: Vec<Relation> = turn.recall(sql).await?;
            self.relations.extend(found.into_iter().map(|relation| (relation.oid, relation)));
        }
        Ok(())
    }

    async fn finish(mut self, turn: &Turn) -> Result<Self> {
        while !(self.pending_relations.is_empty() && self.pending_texts.is_empty()) {
            let pending = std::mem::take(&mut self.pending_relations);
            let oids: Vec<_> = pending.iter().map(|(oid, _)| *oid).collect();
            self.load(turn, oids.into_iter()).await?;
            for (oid, writes) in pending {
                if let Some(relation) = self.relations.get(&oid).cloned()
                    && self.visited.insert((oid, writes))
                {
                    self.visit(relation, writes);
                }
            }
            if !self.pending_triggers.is_empty() {
                self.read(turn, Origin::Body, "").await?;
            }
            for (origin, text) in std::mem::take(&mut self.pending_texts) {
                self.read(turn, origin, &text).await?;
            }
        }
        for (oid, writes) in &self.visited {
            let relation = &self.relations[oid];
            if !relation.partition || self.named.contains(oid) {
                self.reach.tables.push(relation.name.clone());
                self.reach
                    .written
                    .extend((*writes != READ && relation.stores_rows).then(|| relation.name.clone()));
            }
        }
        for list in [&mut self.reach.tables, &mut self.reach.written] {
            list.sort();
            list.dedup();
        }
        self.reach.volatile_functions.sort();
        self.reach.volatile_functions.dedup();
        Ok(self)
    }

    fn visit(&mut self, relation: Relation, writes: Writes) {
        if self.generates_rows && relation.stores_rows && writes != TRUNCATE {
            self.pending_relations.push((relation.oid, INSERT | TRUNCATE));
        }
        // An update can move a row from one partition to another.
        let moves = if writes & UPDATE == 0 { READ } else { INSERT | DELETE };
        self.pending_relations.extend(relation.children.iter().map(|child| (*child, writes | moves)));
        for read in relation.reads {
            self.add(read, if relation.stores_rows { READ } else { writes });
        }
        self.pending_texts.insert((Origin::Statement, relation.on_read));
        if writes == READ {
            return;
        }
        self.pending_texts.insert((Origin::Expression, relation.on_write));
        self.pending_texts.extend(relation.rules.into_iter().map(|rule| (Origin::Body, rule)));

        let triggers = relation.triggers.iter().filter(|(_, events)| events & writes != 0);
        self.pending_triggers.extend(triggers.map(|(function, _)| function));
        let mut keys: Vec<_> = relation.parents.iter().map(|parent| (*parent, READ)).collect();
        keys.retain(|_| writes & (INSERT | UPDATE) != 0);
        for (dependant, on_delete, on_update) in relation.dependants {
            for (event, action) in [(DELETE, on_delete), (UPDATE, on_update), (TRUNCATE, 'c')] {
                let effect = match action {
                    'c' => event,
                    'n' | 'd' => UPDATE,
                    _ => READ,
                };
                keys.extend((writes & event != 0).then_some((dependant, effect)));
            }
        }
        self.reach.hides_plans |= !keys.is_empty() || !self.pending_triggers.is_empty();
        // A key on a partitioned table has a copy for each partition, and names the parent as well.
        self.pending_relations.extend(keys);
    }

    /// Follows the functions that a text calls, and for a body also the relations that it names.
    async fn read(&mut self, turn: &Turn, origin: Origin, text: &str) -> Result<()> {
        let Some(mut words) = Words::of(text) else {
            self.give_up();
            return Ok(());
        };
        if origin == Origin::Body && words.is_dynamic {
            self.give_up();
        }
        let writes = writes_in(&words);
        self.reach.reads_system |= words.names.iter().any(|name| Reach::is_system_name(name));
        if origin < Origin::Body {
            words.names.clear();
        }
        let triggers = oid_array(&std::mem::take(&mut self.pending_triggers));
        if text.is_empty() && origin != Origin::Body {
            return Ok(());
        }
        let wanted =
            [name_array(&words.names), name_array(&words.calls), name_array(&words.symbols), triggers];
        let meanings: Meanings =
            turn.recall(include_str!("names.sql").replace("{wanted}", &wanted.join(", "))).await?;

        for (oid, schema, name, is_visible) in meanings.relations {
            // A body may run under any search path.
            let is_bare = words.has_path(None, &name) && (is_visible || origin == Origin::Body);
            if !is_bare && !words.has_path(Some(&schema), &name) {
                continue;
            }
            self.reach.hides_plans = true;
            self.add(oid, if words.targets.contains(&name) { writes } else { READ });
        }
        for function in meanings.functions {
            let is_meant =
                [None, Some(&*function.schema)].iter().any(|at| words.has_path(*at, &function.name));
            if words.calls.contains(&function.name) && !is_meant && !function.is_trigger {
                continue;
            }
            let is_new = self.functions.insert(function.oid);
            if origin == Origin::Statement && function.volatile {
                self.reach.volatile_functions.push(function.name.clone());
            }
            if !function.built_in || Reach::is_system_name(&function.name) {
                self.reach.lookup_functions.push(function.name.clone());
            }
            match function.body {
                _ if RUN_TEXT.iter().any(|start| function.name.starts_with(start)) => self.give_up(),
                _ if function.built_in || !is_new => {}
                Some(text) => {
                    self.pending_texts.insert((Origin::Body, text.clone()));
                    self.reach.bodies.push(FunctionBody {
                        name: function.name,
                        arguments: function.arguments,
                        text,
                    });
                }
                None => self.give_up(),
            }
        }
        Ok(())
    }

    fn give_up(&mut self) {
        self.reach.complete = false;
        self.reach.hides_plans = true;
    }
}
