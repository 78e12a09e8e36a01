//! PostgreSQL's statements for putting generated rows in place of a fork's own.

use afs_core::{Column, NewRows, Sandbox, Table, TableName, TypeCategory, quote_ident, quote_literal};

pub(crate) struct PostgresSandbox;

fn oids(relations: &[TableName]) -> String {
    let names: Vec<_> = relations.iter().map(|name| quote_literal(&name.to_string())).collect();
    format!("ARRAY(SELECT to_regclass(name)::oid FROM unnest(ARRAY[{}]::text[]) AS name)", names.join(", "))
}

impl Sandbox for PostgresSandbox {
    fn empty(&self, relations: &[TableName]) -> Vec<String> {
        // Append-only tables refuse TRUNCATE with a trigger, which only a superuser can switch off.
        // Statistics outlive TRUNCATE, and would give other plans than a witness gets on an empty copy.
        // RESTART IDENTITY gives each sequence a new file, so the rollback also undoes later draws.
        let block = format!(
            "DECLARE
                 wanted oid[] := {};
                 tables text := (SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
                                 WHERE oid = ANY (wanted) AND relkind IN ('r', 'p'));
                 superuser boolean := current_setting('is_superuser');
                 stored regclass;
             BEGIN
                 IF superuser THEN SET LOCAL session_replication_role = replica; END IF;
                 IF tables IS NOT NULL THEN EXECUTE 'TRUNCATE ' || tables || ' RESTART IDENTITY CASCADE'; END IF;
                 IF superuser THEN
                     DELETE FROM pg_statistic
                     WHERE starelid = ANY (wanted || ARRAY(SELECT relid::oid FROM unnest(wanted) AS root, pg_partition_tree(root)));
                     SET LOCAL session_replication_role = origin;
                 END IF;
                 FOR stored IN SELECT oid FROM pg_class WHERE oid = ANY (wanted) AND relkind = 'm' ORDER BY oid LOOP
                     EXECUTE 'REFRESH MATERIALIZED VIEW ' || stored;
                 END LOOP;
             END",
            oids(relations)
        );
        // The planner takes an empty table for a few thousand rows, and would compile and fork for them.
        let settings = "SET LOCAL jit = off; SET LOCAL max_parallel_workers_per_gather = 0";
        vec![format!("DO {}", quote_literal(&block)), settings.to_owned()]
    }

    fn detach(&self, relations: &[TableName]) -> Option<String> {
        // No event trigger may fire, and only a superuser can keep one from it.
        let block = format!(
            "DECLARE
                 wanted oid[] := {};
                 superuser boolean := current_setting('is_superuser');
                 key record;
             BEGIN
                 IF superuser THEN SET LOCAL session_replication_role = replica; END IF;
                 FOR key IN SELECT conrelid::regclass AS own, conname FROM pg_constraint JOIN pg_class c ON c.oid = conrelid
                            WHERE contype = 'f' AND conparentid = 0 AND confrelid = ANY (wanted) AND pg_has_role(relowner, 'USAGE')
                              AND array_position(wanted, coalesce(pg_partition_root(conrelid), conrelid)::oid) IS NULL
                              AND (superuser OR NOT EXISTS (SELECT FROM pg_event_trigger)) LOOP
                     EXECUTE format('ALTER TABLE %s DROP CONSTRAINT %I', key.own, key.conname);
                 END LOOP;
                 IF superuser THEN SET LOCAL session_replication_role = origin; END IF;
             END",
            oids(relations)
        );
        Some(format!("DO {}", quote_literal(&block)))
    }

    fn insert(&self, tables: &[NewRows<'_>], cyclic: bool) -> Vec<String> {
        let mut inserts: Vec<_> = tables.iter().map(|rows| self.insert_into(rows)).collect();
        let spans_tables =
            |rows: &NewRows| rows.table.triggers.values().any(|trigger| trigger.contains(" DEFERRABLE "));
        if inserts.len() < 2 || !(cyclic || tables.iter().any(spans_tables)) {
            return inserts;
        }
        // Constraints are checked when a statement ends, so one statement can fill tables that need each other.
        let last = inserts.pop().unwrap_or_default();
        let steps: Vec<_> =
            inserts.iter().zip(1..).map(|(insert, n)| format!("step_{n} AS ({insert})")).collect();
        vec![format!("WITH {}\n{last}", steps.join(",\n     "))]
    }

    fn check_deferred(&self) -> Option<String> {
        // The rollback restores each constraint's own mode.
        Some("SAVEPOINT afs_deferred; SET CONSTRAINTS ALL IMMEDIATE; ROLLBACK TO afs_deferred".to_owned())
    }

    fn skip_used_keys(&self, table: &Table) -> Vec<String> {
        let drawn = |column: &&Column| {
            column.category == TypeCategory::Integer
                && (column.identity || column.default.as_ref().is_some_and(|sql| sql.starts_with("nextval(")))
        };
        let skip = |column: &Column| {
            format!(
                "SELECT setval(pg_get_serial_sequence({}, {}), greatest(max({}), 1)) FROM {}",
                quote_literal(&table.name.to_string()),
                quote_literal(&column.name),
                quote_ident(&column.name),
                table.name
            )
        };
        table.columns.iter().filter(drawn).map(skip).collect()
    }

    fn refresh(&self, view: &TableName) -> Option<String> {
        Some(format!("REFRESH MATERIALIZED VIEW {view}"))
    }
}

impl PostgresSandbox {
    fn insert_into(&self, new: &NewRows<'_>) -> String {
        let table = &new.table.name;
        if new.columns.is_empty() {
            return format!("INSERT INTO {table} SELECT FROM generate_series(1, {})", new.rows.len());
        }
        let names: Vec<_> = new.columns.iter().map(|column| quote_ident(&column.name)).collect();
        let row = |values: &Vec<Option<&str>>| {
            let values = new.columns.iter().zip(values).map(|(column, value)| self.literal(column, *value));
            format!("({})", values.collect::<Vec<_>>().join(", "))
        };
        let identity = new.columns.iter().any(|column| column.identity);
        format!(
            "INSERT INTO {table} ({}){} VALUES {}",
            names.join(", "),
            if identity { " OVERRIDING SYSTEM VALUE" } else { "" },
            new.rows.iter().map(row).collect::<Vec<_>>().join(", ")
        )
    }
}
