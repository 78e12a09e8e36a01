//! The index that a rewrite is written for.

use afs_core::{Catalog, Index, IndexKey, Kind, TableName, quote_ident};
use afs_sql::binder::facts::Facts;
use afs_sql::binder::syntax::{ColumnRef, column, list, push_new};
use sqlparser::ast::{Expr, OrderByExpr, OrderBySort};

use super::block::Block;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Need {
    table: TableName,
    /// Columns held to constants, which make the index better but are not essential.
    pinned: Vec<String>,
    /// Columns that are looked up by equality, in any order.
    equal: Vec<String>,
    order: Vec<Key>,
    /// Whether the rewrite is slower than the original without it.
    pub required: bool,
}

#[derive(Clone, Debug, PartialEq)]
struct Key {
    column: String,
    descending: bool,
    nulls_first: bool,
}

impl Need {
    /// For finding rows by one column, beside some other conditions.
    pub fn lookup(column: &ColumnRef, beside: &[Expr], facts: &Facts) -> Option<Self> {
        let (table, stored) = facts.field(column)?.origin?;
        let pinned = Block::pinned(beside, &column.alias).into_iter().filter_map(|name| {
            let (holder, other) = facts.field(&ColumnRef::new(&column.alias, &name))?.origin?;
            (holder.name == table.name && other.name != stored.name).then(|| other.name.clone())
        });
        Some(Self {
            table: table.name.clone(),
            pinned: pinned.collect(),
            equal: vec![stored.name.clone()],
            ..Self::default()
        })
    }

    /// For reading each group of a table's rows in order.
    pub fn ordered(
        alias: &str,
        equal: &[ColumnRef],
        order: &[OrderByExpr],
        beside: &[Expr],
        facts: &Facts,
    ) -> Option<Self> {
        let key = |term: &OrderByExpr| {
            let descending = is_descending(term);
            Some(Key {
                column: column(&term.expr)?.name,
                descending,
                nulls_first: term.options.nulls_first.unwrap_or(descending),
            })
        };
        let equal: Vec<_> = equal.iter().map(|column| column.name.clone()).collect();
        let mut pinned = Block::pinned(beside, alias);
        let mut order: Vec<_> = order.iter().map(key).collect::<Option<_>>()?;
        pinned.retain(|name| !equal.contains(name));
        order.retain(|key| !pinned.contains(&key.column) && !equal.contains(&key.column));
        Some(Self { table: facts.table(alias)?.name.clone(), pinned, equal, order, required: true })
    }

    /// Whether an index makes the rewrite worth running, if not as fast as it could be.
    pub fn is_met(&self, catalog: &Catalog) -> bool {
        self.is_fully_met(catalog) || self.any_index(catalog, |keys| self.fits(keys, 0))
    }

    pub fn is_fully_met(&self, catalog: &Catalog) -> bool {
        self.any_index(catalog, |keys| self.fits(keys, self.pinned.len()))
    }

    fn any_index(&self, catalog: &Catalog, test: impl Fn(&[IndexKey]) -> bool) -> bool {
        catalog
            .table(&self.table)
            .is_some_and(|table| table.indexes.iter().any(|index| test(plain_keys(index))))
    }

    /// Whether the keys start with at least so many of the pinned columns, and go on as needed.
    fn fits(&self, keys: &[IndexKey], pinned: usize) -> bool {
        let among =
            |names: &[String], key: &IndexKey| key.column.as_ref().is_some_and(|name| names.contains(name));
        let (head, tail) = keys.split_at(
            keys.iter().take_while(|key| among(&self.pinned, key) || among(&self.equal, key)).count(),
        );
        let holds = |names: &[String]| head.iter().filter(|key| among(names, key)).count();
        let sorts = |backwards: bool| {
            let matches = |(want, key): (&Key, &IndexKey)| {
                key.column.as_ref() == Some(&want.column)
                    && (key.descending != want.descending) == backwards
                    && (key.nulls_first != want.nulls_first) == backwards
            };
            // Ties on the first key are few, and an incremental sort settles them.
            let wanted = if pinned == 0 { self.order.len().min(1) } else { self.order.len() };
            self.order.iter().zip(tail).take_while(|pair| matches(*pair)).count() >= wanted
        };
        holds(&self.equal) >= self.equal.len()
            && holds(&self.pinned) >= pinned
            && (sorts(false) || sorts(true))
    }

    fn keys(&self) -> Vec<String> {
        let mut keys = Vec::new();
        for name in self.pinned.iter().chain(&self.equal) {
            push_new(&mut keys, quote_ident(name));
        }
        keys.extend(self.order.iter().map(|key| {
            let direction = match (key.descending, key.nulls_first) {
                (false, false) => "",
                (false, true) => " NULLS FIRST",
                (true, true) => " DESC",
                (true, false) => " DESC NULLS LAST",
            };
            format!("{}{direction}", quote_ident(&key.column))
        }));
        keys
    }

    pub fn kind(&self) -> Kind {
        if self.keys().len() > 1 { Kind::CompositeIndex } else { Kind::Index }
    }

    pub fn sql(&self) -> String {
        format!("CREATE INDEX ON {} ({})", self.table, list(self.keys(), ", "))
    }
}

pub(super) fn is_descending(term: &OrderByExpr) -> bool {
    term.options.sort == Some(OrderBySort::Desc)
}

/// The leading keys of a whole-table B-tree that are plain columns in their usual order.
pub(super) fn plain_keys(index: &Index) -> &[IndexKey] {
    let is_plain =
        |key: &&IndexKey| key.column.is_some() && key.collation.is_none() && key.operator_class.is_none();
    let usable = index.method == "btree" && index.predicate.is_none();
    &index.keys[..if usable { index.keys.iter().take_while(is_plain).count() } else { 0 }]
}
