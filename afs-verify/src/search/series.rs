//! Thousands of copies of a few rows, written with `generate_series`.

use afs_core::{Engine, Sandbox, TypeCategory};

use super::sample::Sample;
use super::schema::Schema;
use super::values::{Value, Values};

/// A value of a copied row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Cell {
    Same(Value),
    /// Another in each copy, and the same wherever one copy has this value. A whole number is `start + step * n`.
    Renewed {
        value: Value,
        start: i64,
        step: i64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Series {
    pub copies: u64,
    /// Each row with its table.
    pub templates: Vec<(usize, Vec<Cell>)>,
    /// Whether moments count backwards, and text is numbered at its start.
    pub descends: bool,
    /// Whether a table gets the copies before its other rows.
    pub goes_first: bool,
}

impl Series {
    pub fn can_renew(category: TypeCategory) -> bool {
        use TypeCategory::{Date, Decimal, Float, Integer, Text, Timestamp, TimestampTz, Uuid};
        matches!(category, Integer | Decimal | Float | Text | Uuid | Date | Timestamp | TimestampTz)
    }

    pub fn rows(&self) -> usize {
        self.copies as usize * self.templates.len()
    }

    pub fn inserts(
        &self,
        sample: &Sample,
        schema: &Schema,
        values: &Values,
        table: usize,
        sandbox: &dyn Sandbox,
        engine: Engine,
    ) -> Vec<String> {
        let fields = sample.needed(schema, values, table);
        let columns = || fields.iter().map(|&field| &schema.fields[field].column);
        let names = Vec::from_iter(columns().map(|column| engine.quote_ident(&column.name))).join(", ");
        let names = if names.is_empty() { names } else { format!(" ({names})") };
        let identity = if columns().any(|column| column.identity) { " OVERRIDING SYSTEM VALUE" } else { "" };
        let sql = |field: usize, cell: Cell| {
            let (column, sign) = (&schema.fields[field].column, if self.descends { '-' } else { '+' });
            let (Cell::Same(value) | Cell::Renewed { value, .. }) = cell;
            let literal = sandbox.literal(column, sample.text(values, field, value));
            let Cell::Renewed { start, step, .. } = cell else { return literal };
            match column.category {
                TypeCategory::Text if self.descends => format!("n || '-' || {literal}"),
                TypeCategory::Text => format!("{literal} || '-' || n"),
                TypeCategory::Uuid => format!("CAST(md5({literal} || n) AS uuid)"),
                TypeCategory::Date => format!("CAST({literal} AS date) {sign} CAST(n AS int)"),
                TypeCategory::Timestamp | TypeCategory::TimestampTz => {
                    format!("CAST({literal} AS {}) {sign} n * INTERVAL '1 second'", column.base_type)
                }
                _ if step.abs() == 1 => format!("{start} {} n", if step < 0 { '-' } else { '+' }),
                _ => format!("{start} + n * {step}"),
            }
        };
        let insert = |cells: &[Cell]| {
            let row = Vec::from_iter(fields.iter().map(|&field| sql(field, cells[schema.offset(field)])))
                .join(", ");
            let (table, copies) = (&schema.tables[table].table.name, self.copies);
            format!(
                "INSERT INTO {table}{names}{identity} SELECT {row} FROM generate_series(1, {copies}) AS series (n)"
            )
        };
        self.templates.iter().filter(|(own, _)| *own == table).map(|(_, cells)| insert(cells)).collect()
    }
}
