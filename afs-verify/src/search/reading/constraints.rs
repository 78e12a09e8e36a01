//! Check constraints, domains and partition bounds, as conditions.

use afs_core::{Catalog, Table};
use afs_sql::binder::syntax::conjuncts;
use sqlparser::ast::Expr;

use super::{Goal, Origin, Reader, Source};

/// A condition that every row of a table has to meet.
pub(in crate::search) struct Constraint {
    /// What to call it.
    pub name: String,
    pub table: usize,
    pub condition: usize,
}

impl Reader<'_> {
    pub fn read_constraints(&mut self) {
        self.origin = Origin::Schema;
        for table in 0..self.schema.parameters() {
            let (stored, source) = (&self.schema.tables[table].table, self.instance(table).1);
            for (name, sql) in &stored.checks {
                self.constrain(table, &format!("constraint {name}"), sql, &source);
            }
            if let Some(sql) = routes(self.catalog, stored) {
                self.constrain(table, "its partitions' bounds", &format!("({sql}) IS TRUE"), &source);
            }
            for column in &stored.columns {
                let columns =
                    source.column(&column.name).map(|expr| ("value".to_owned(), expr)).into_iter().collect();
                let value = Source { alias: String::new(), columns };
                for sql in &column.domain_checks {
                    self.constrain(table, &format!("domain {}", column.type_name), sql, &value);
                }
            }
        }
    }

    /// A scan of a table also sees the tables that inherit from it, so their columns stand in for its own.
    /// Any table that has all its columns may be one.
    pub fn read_heirs(&mut self) {
        let schema = self.schema;
        for parent in schema.tables.iter().filter(|stored| stored.table.has_heirs) {
            for heir in 0..schema.parameters() {
                let pair =
                    |field: usize| Some((field, schema.field(heir, &schema.fields[field].column.name)?));
                let pairs: Option<Vec<_>> = parent.fields.clone().map(pair).collect();
                for (own, inherited) in pairs.unwrap_or_default() {
                    self.reading.links.push((own, inherited));
                    if self.reading.used.contains(&own) {
                        self.reading.used.insert(inherited);
                    }
                }
            }
        }
    }

    fn constrain(&mut self, table: usize, name: &str, sql: &str, source: &Source) {
        let Ok(expr) = afs_sql::parse_expr(sql, self.engine) else { return };
        for term in conjuncts(&expr) {
            // A check lets NULL pass.
            let passes = Expr::IsNotFalse(Box::new(Expr::Nested(Box::new(term))));
            let resolved = self.within(vec![source.clone()], |reader| reader.resolve(&passes).expr);
            if let Some(test) = self.test(&resolved) {
                self.reading.constraints.push(Constraint {
                    name: name.to_owned(),
                    table,
                    condition: test.condition,
                });
            }
        }
    }

    /// The goal of a row landing in this partition.
    pub(super) fn partition_goal(&mut self, partition: &Table, source: &Source) -> Goal {
        let bounds =
            bound(self.catalog, partition).and_then(|sql| afs_sql::parse_expr(&sql, self.engine).ok());
        bounds.map_or(Goal::NOTHING, |expr| {
            self.within(vec![source.clone()], |reader| reader.condition(&expr, true))
        })
    }
}

/// The condition under which some partition takes a row.
fn routes(catalog: &Catalog, table: &Table) -> Option<String> {
    table.partitioning.as_ref()?;
    let route = |partition: &Table| {
        let conditions = [bound(catalog, partition), routes(catalog, partition)];
        let [own, below] = conditions.map(|sql| sql.unwrap_or_else(|| "true".into()));
        format!("(({own}) AND ({below}))")
    };
    let routes: Vec<_> = catalog.partitions(&table.name).map(route).collect();
    (!routes.is_empty()).then(|| routes.join(" OR "))
}

/// A list or range partition's bounds as a condition.
fn bound(catalog: &Catalog, partition: &Table) -> Option<String> {
    let definition = &catalog.table(partition.partition_of.as_ref()?)?.partitioning.as_ref()?.definition;
    let key = &definition[definition.find('(')?..];
    let values = partition.partition_bound.as_ref()?.strip_prefix("FOR VALUES ")?;
    if let Some(list) = values.strip_prefix("IN ") {
        let null = if list.contains("NULL") { format!(" OR {key} IS NULL") } else { String::new() };
        return Some(format!("{key} IN {list}{null}"));
    }
    let (from, to) = values.strip_prefix("FROM ")?.split_once(" TO ")?;
    let side = |operator, limit: &str| {
        let open = limit.contains("MINVALUE") || limit.contains("MAXVALUE");
        if open { format!("{key} IS NOT NULL") } else { format!("{key} {operator} {limit}") }
    };
    Some(format!("{} AND {}", side(">=", from), side("<", to)))
}
