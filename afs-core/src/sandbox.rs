//! The SQL that puts generated rows in place of a fork's own.

use crate::{Column, Table, TableName, TypeCategory, quote_literal};

/// A longer run of one letter is written as a call, since nobody can count it.
const LONGEST_RUN: usize = 20;

/// Rows to put into one table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct NewRows<'a> {
    /// The table.
    pub table: &'a Table,
    /// The columns that are given; the rest take their defaults.
    pub columns: Vec<&'a Column>,
    /// Each row's values as text; `None` is NULL.
    pub rows: Vec<Vec<Option<&'a str>>>,
}

impl<'a> NewRows<'a> {
    /// Rows with a value for each of `columns`.
    pub fn new(table: &'a Table, columns: Vec<&'a Column>, rows: Vec<Vec<Option<&'a str>>>) -> Self {
        Self { table, columns, rows }
    }
}

/// What an engine has to say for the search for a counterexample. Every statement must run inside a
/// transaction and be taken back by its rollback.
pub trait Sandbox: Send + Sync {
    /// Statements that leave these relations as they are in an empty copy of the schema, and prepare the
    /// transaction for many small queries. Names of views, and names that do not exist, are passed over.
    /// None are needed where the executor has its own [`empty`](crate::QueryExecutor::empty).
    fn empty(&self, relations: &[TableName]) -> Vec<String>;

    /// A statement that drops the keys with which other tables point at these relations, where emptying them would
    /// otherwise go on through most of a large schema.
    fn detach(&self, _relations: &[TableName]) -> Option<String> {
        None
    }

    /// Statements that insert the rows, identity columns included, with triggers and constraints in force.
    /// Tables come parents first, unless `cyclic` says that there is no such order.
    fn insert(&self, tables: &[NewRows<'_>], cyclic: bool) -> Vec<String>;

    /// A statement that fails if the rows so far break a deferred constraint.
    fn check_deferred(&self) -> Option<String>;

    /// Statements that move the table's key generators past the rows that it now holds.
    fn skip_used_keys(&self, table: &Table) -> Vec<String>;

    /// A statement that brings a materialized view up to date.
    fn refresh(&self, view: &TableName) -> Option<String>;

    /// Text as a string literal; by default as PostgreSQL reads one.
    fn quote(&self, text: &str) -> String {
        quote_literal(text)
    }

    /// A value of the column, as SQL. Numbers and truth values go without quotes.
    fn literal(&self, column: &Column, value: Option<&str>) -> String {
        let Some(value) = value else { return "NULL".to_owned() };
        let first = value.chars().next().filter(|first| value.chars().all(|other| other == *first));
        if let Some(first) =
            first.filter(|_| column.category == TypeCategory::Text && value.len() > LONGEST_RUN)
        {
            return format!("repeat({}, {})", self.quote(&first.to_string()), value.chars().count());
        }
        let bare = match column.category {
            TypeCategory::Integer | TypeCategory::Decimal | TypeCategory::Float => {
                value.parse::<f64>().is_ok_and(f64::is_finite)
            }
            TypeCategory::Boolean => value == "true" || value == "false",
            _ => false,
        };
        if bare { value.to_owned() } else { self.quote(value) }
    }

    /// An expression that reads `text`, itself an expression, as the column's type. Arrays come as `{1,2}`.
    /// For text that is no such value it fails or, which is quicker, gives NULL.
    fn read_as(&self, column: &Column, text: &str) -> String {
        format!("CAST({text} AS {})", column.base_type)
    }
}

/// Rows to run calls on. See [`QueryExecutor::rehearse`](crate::QueryExecutor::rehearse).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scene {
    /// The SQL that puts the rows in place, as the login role.
    pub sql: String,
    /// The values of the calls' parameters.
    pub params: Vec<Option<String>>,
}

impl Scene {
    /// A scene from its SQL and its parameter values.
    pub fn new(sql: String, params: Vec<Option<String>>) -> Self {
        Self { sql, params }
    }
}
