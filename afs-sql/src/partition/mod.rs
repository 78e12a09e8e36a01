//! Rebuilds a table as a partitioned one, and back.

use afs_core::{Catalog, Error, Index, Result, Table, TableKind, TableName, quote_ident, quote_literal};

use crate::cursor::Cursor;
use crate::lexer::tokenize;
use crate::names::free_name;
use crate::script::{Script, index_definition, quoted_list};
use crate::text::statements;
use crate::trigger::dollar_quote;

/// How rows are dealt out. Values are text. Rows that fit nowhere go to a default partition.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PartitionScheme {
    /// One partition between each bound and the next.
    Range(Vec<String>),
    /// One partition for each value.
    List(Vec<String>),
}

/// The migration that partitions `table` by `column`, and its undo. Each belongs in one transaction.
///
/// The old table stays, renamed and empty, with the keys that a partitioned table cannot have. The undo gives it
/// whatever the new one has been given since, or stops, and then moves the rows back.
pub fn partition(catalog: &Catalog, table: &Table, column: &str, scheme: &PartitionScheme) -> Result<Script> {
    check(catalog, table, column)?;
    let (name, key) = (&table.name, quote_ident(column));
    let old = free_name(catalog, name, "unpartitioned");
    let (method, bounds): (_, Vec<_>) = match scheme {
        PartitionScheme::Range(bounds) => {
            let between =
                |two: &[String]| format!("FROM ({}) TO ({})", quote_literal(&two[0]), quote_literal(&two[1]));
            ("RANGE", bounds.windows(2).map(between).collect())
        }
        PartitionScheme::List(values) => {
            ("LIST", values.iter().map(|value| format!("IN ({})", quote_literal(value))).collect())
        }
    };
    let mut setup = vec![
        format!("ALTER TABLE {name} RENAME TO {}", quote_ident(&old.name)),
        format!(
            "CREATE TABLE {name} (LIKE {old} INCLUDING ALL EXCLUDING INDEXES) PARTITION BY {method} ({key})"
        ),
    ];
    for (bound, n) in bounds.iter().zip(1..) {
        let part = free_name(catalog, name, &format!("p{n:02}"));
        setup.push(format!("CREATE TABLE {part} PARTITION OF {name} FOR VALUES {bound}"));
    }
    setup.push(format!("CREATE TABLE {} PARTITION OF {name} DEFAULT", free_name(catalog, name, "rest")));
    setup.extend(move_rows(table, &old, name));
    setup.push(take_over(&old, name));
    setup.push(format!("TRUNCATE {old}"));
    setup.extend(keys(table, column));
    let is_key = |index: &&Index| table.unique_keys.iter().any(|key| key.name == index.name);
    for index in table.indexes.iter().filter(|index| !is_key(index)) {
        setup.push(format!("CREATE INDEX ON {name} {}", index_definition(index)));
    }

    setup.push(carry_over(&old, name, true));
    Ok(Script { setup, undo: unpartition(name, &old, true) })
}

fn unpartition(name: &TableName, old: &TableName, complete: bool) -> Vec<String> {
    let move_back = "  columns text := (SELECT string_agg(quote_ident(attname), ', ') FROM pg_attribute
                   WHERE attrelid = source AND attnum > 0 AND NOT attisdropped AND attgenerated = '');
BEGIN
  EXECUTE format('INSERT INTO %s (%s) OVERRIDING SYSTEM VALUE SELECT %2$s FROM %3$s', target, columns, source);
  PERFORM setval(pg_get_serial_sequence(target::text, attname), nextval(pg_get_serial_sequence(source::text, attname)), false)
  FROM pg_attribute WHERE attrelid = source AND attidentity <> '' AND NOT attisdropped;
END
";
    vec![
        format!("LOCK TABLE {name} IN ACCESS EXCLUSIVE MODE"),
        carry_over(name, old, complete),
        block(name, old, move_back),
        // A table with deferred checks pending can be neither dropped nor renamed.
        "SET CONSTRAINTS ALL IMMEDIATE".to_owned(),
        format!("DROP TABLE {name}"),
        format!("ALTER TABLE {old} RENAME TO {}", quote_ident(&name.name)),
    ]
}

/// What to run in place of a partitioning's undo that release 0.1.0 stored, which carries nothing over.
pub fn renew_partition_undo(undo: &str) -> Option<Vec<String>> {
    let tokens = tokenize(undo).ok()?;
    let stored = statements(&tokens);
    let (mut lock, mut insert) = (Cursor(stored.first()?), Cursor(stored.get(1)?));
    (lock.eat("lock table") && insert.eat("insert into")).then_some(())?;
    Some(unpartition(&lock.qualified()?, &insert.qualified()?, false))
}

/// Makes `target` like `source` in all but rows and partitions, or stops and names what is in the way.
///
/// Unless the partitioning ended with this step, which is what `complete` says, the new table never had some of the
/// old one's traits, and their absence is not taken for a removal. It has no subtransaction, since `apply` knows the
/// new table by the transaction that last wrote its catalog row.
fn carry_over(source: &TableName, target: &TableName, complete: bool) -> String {
    block(source, target, &format!("  complete boolean := {complete};\n{}", include_str!("carry_over.sql")))
}

fn block(source: &TableName, target: &TableName, rest: &str) -> String {
    let [source, target] = [source, target].map(|table| quote_literal(&table.to_string()));
    let block = format!("\nDECLARE\n  source regclass := {source};\n  target regclass := {target};\n{rest}");
    format!("DO {}", dollar_quote(&block))
}

fn check(catalog: &Catalog, table: &Table, column: &str) -> Result<()> {
    let is_key = |index: &Index| table.unique_keys.iter().any(|key| key.name == index.name);
    let obstacles = [
        (
            table.kind != TableKind::Table
                || table.parents().next().is_some()
                || table.has_heirs
                || table.hypertable,
            "it is no plain table",
        ),
        (table.column(column).is_none_or(|key| key.generated.is_some()), "the key is no plain column"),
        (catalog.references_to(&table.name).next().is_some(), "foreign keys point at it"),
        (catalog.tables.iter().any(|view| view.reads.contains(&table.name)), "a view reads it"),
        (!table.triggers.is_empty(), "it has triggers"),
        (table.row_security, "it has row-level security"),
        (
            table.indexes.iter().any(|index| index.unique && !is_key(index)),
            "it has a partial or computed unique index",
        ),
    ];
    match obstacles.into_iter().find(|(present, _)| *present) {
        Some((_, why)) => Err(Error::refused(format!("{} cannot be partitioned: {why}", table.name))),
        None => Ok(()),
    }
}

/// Stops if anything would stay tied to the old table, which only the server knows in full, and hands the
/// new one the old one's owner, privileges and foreign keys.
fn take_over(old: &TableName, new: &TableName) -> String {
    let (old, new) = (quote_literal(&old.to_string()), quote_literal(&new.to_string()));
    let block = format!(
        "
DECLARE
  was regclass := {old};
  whole regclass := {new};
  command text;
BEGIN
  IF EXISTS (SELECT FROM pg_depend WHERE refobjid = was AND classid = ANY (
       '{{pg_rewrite,pg_policy,pg_proc,pg_publication_rel}}'::regclass[]))
     OR EXISTS (SELECT FROM pg_publication_tables, pg_class c, pg_namespace n
                WHERE c.oid = was AND n.oid = c.relnamespace AND (schemaname, tablename) = (nspname, relname))
     OR EXISTS (SELECT FROM pg_constraint WHERE confrelid = was OR conrelid = was AND contype = 'x')
     OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = was AND NOT tgisinternal)
     OR EXISTS (SELECT FROM pg_class WHERE oid = was AND relrowsecurity)
     OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = was AND attacl IS NOT NULL) THEN
    RAISE 'a view, policy, publication, trigger, constraint or column privilege depends on %', whole;
  END IF;
  FOR command IN
    SELECT format('ALTER TABLE %s OWNER TO %s', relid, relowner::regrole)
    FROM pg_partition_tree(whole), pg_class WHERE oid = was
    UNION ALL
    SELECT format('GRANT %s ON %s TO %s%s', privilege_type, whole,
                  CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
                  CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class, aclexplode(relacl) WHERE oid = was
    UNION ALL
    SELECT format('ALTER TABLE %s ADD CONSTRAINT %I %s', whole, conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE conrelid = was AND contype = 'f'
  LOOP
    EXECUTE command;
  END LOOP;
END
"
    );
    format!("DO {}", dollar_quote(&block))
}

fn move_rows(table: &Table, from: &TableName, to: &TableName) -> Vec<String> {
    let stored = table.columns.iter().filter(|column| column.generated.is_none());
    let columns = quoted_list(&stored.map(|column| column.name.clone()).collect::<Vec<_>>());
    let mut statements =
        vec![format!("INSERT INTO {to} ({columns}) OVERRIDING SYSTEM VALUE SELECT {columns} FROM {from}")];
    for column in table.columns.iter().filter(|column| column.identity) {
        let sequence = |table: &TableName| {
            format!(
                "pg_get_serial_sequence({}, {})",
                quote_literal(&table.to_string()),
                quote_literal(&column.name)
            )
        };
        statements.push(format!("SELECT setval({}, nextval({}), false)", sequence(to), sequence(from)));
    }
    statements
}

/// A partitioned table's unique keys have to hold its partition key.
fn keys(table: &Table, column: &str) -> Vec<String> {
    let nullable = table.column(column).is_none_or(|column| !column.not_null);
    let unique = table.unique_keys.iter().map(|key| {
        let mut columns = key.columns.clone();
        columns.extend((!columns.iter().any(|name| name == column)).then(|| column.to_owned()));
        let sort = match (key.primary && !nullable, key.nulls_not_distinct) {
            (true, _) => "PRIMARY KEY",
            (false, true) => "UNIQUE NULLS NOT DISTINCT",
            (false, false) => "UNIQUE",
        };
        format!("{sort} ({}){}", quoted_list(&columns), if key.deferrable { " DEFERRABLE" } else { "" })
    });
    unique.map(|constraint| format!("ALTER TABLE {} ADD {constraint}", table.name)).collect()
}
