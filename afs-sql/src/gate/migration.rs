//! Partitioning and denormalization. Both need statements that are refused on their own, so they pass only
//! as the exact scripts that this crate prints: the script is read for its parameters, printed afresh from
//! them and the catalog, and compared.

use afs_core::{Change, Result, quote_ident};

use super::Gate;
use crate::Denormalization;
use crate::cursor::Cursor;
use crate::lexer::{Token, TokenKind, tokenize};
use crate::partition::{PartitionScheme, partition};

impl Gate<'_> {
    /// Takes the migration that these statements start with, and returns how many of them it has.
    pub(super) fn migration(&mut self, statements: &[Cursor]) -> Result<Option<usize>> {
        let read = self.partitioning(statements).or_else(|| self.denormalization(statements));
        let Some((change, warnings)) = read else { return Ok(None) };
        let (Change::Partitioning { setup, .. } | Change::Denormalization { setup, .. }) = &change else {
            return Ok(None);
        };
        let mut length = 0;
        for printed in setup {
            let printed = tokenize(printed)?;
            if !statements.get(length).is_some_and(|given| given.same_as(&printed)) {
                break;
            }
            length += 1;
        }
        // A stored partitioning may lack the closing statement, which has no parameters of its own.
        if length + usize::from(matches!(change, Change::Partitioning { .. })) < setup.len() {
            return Ok(None);
        }
        self.changes.push(change);
        self.warnings.extend(warnings);
        Ok(Some(length))
    }

    fn partitioning(&self, statements: &[Cursor]) -> Option<(Change, Vec<String>)> {
        let (mut rename, mut create) = (*statements.first()?, *statements.get(1)?);
        (rename.eat("alter table") && create.eat("create table")).then_some(())?;
        let table = self.catalog.table(&create.qualified()?)?;
        create.group()?;
        let by_range = create.eat("partition by range");
        (by_range || create.eat("partition by list")).then_some(())?;
        let column = create.group()?.name()?;
        let parts = statements[2..].iter().take_while(|part| part.0[0].is("create"));
        let literals = parts.flat_map(|part| part.0).filter(|token| token.kind == TokenKind::String);
        let mut values = literals.map(Token::string).collect::<Option<Vec<_>>>()?;
        values.dedup();
        let scheme = if by_range { PartitionScheme::Range(values) } else { PartitionScheme::List(values) };
        let script = partition(self.catalog, table, &column, &scheme).ok()?;
        let widened = table.unique_keys.iter().filter(|key| !key.columns.contains(&column));
        let warnings = widened.map(|key| {
            format!(
                "({}) stays unique only together with {}, and ON CONFLICT has to name both.",
                crate::script::quoted_list(&key.columns),
                quote_ident(&column)
            )
        });
        let change =
            Change::Partitioning { table: table.name.clone(), setup: script.setup, undo: script.undo };
        Some((change, warnings.collect()))
    }

    fn denormalization(&self, statements: &[Cursor]) -> Option<(Change, Vec<String>)> {
        let (mut lock, mut alter) = (*statements.first()?, *statements.get(1)?);
        (lock.eat("lock table") && alter.eat("alter table")).then_some(())?;
        let dimension = self.catalog.table(&lock.qualified()?)?;
        let fact = self.catalog.table(&alter.qualified()?)?;

        // The fact's trigger says it all: SELECT d.source INTO NEW.target FROM .. d WHERE d.key = NEW.column
        let mut bodies = statements.iter().flat_map(|statement| statement.0).filter_map(Token::string);
        let body = bodies.find(|body| body.contains("INTO NEW."))?;
        let tokens = tokenize(&body).ok()?;
        let mut lookup = Cursor(&tokens);
        lookup.until(&["select"]);
        let sources = fields(lookup.until(&["into"]));
        let targets = fields(lookup.until(&["from"]));
        lookup.until(&["where"]);
        let joined = fields(lookup.until(&[";"]));
        let on = joined.chunks_exact(2).map(|pair| (pair[1].clone(), pair[0].clone())).collect();

        let mut copies = Denormalization::new(fact.name.clone(), dimension.name.clone(), on);
        for (source, target) in sources.iter().zip(&targets) {
            let source = dimension.column(source).filter(|_| fact.column(target).is_none())?;
            copies =
                copies.copy(&source.name, target, &source.base_type, source.collation.as_deref()).ok()?;
        }
        let warning = format!(
            "Triggers keep the copies true, which slows writes to both tables: changing one row of {} rewrites \
             every row of {} that points at it.",
            dimension.name, fact.name
        );
        let change =
            Change::Denormalization { table: fact.name.clone(), setup: copies.setup(), undo: copies.undo() };
        Some((change, vec![warning]))
    }
}

/// The names that follow a dot.
fn fields(words: Cursor) -> Vec<String> {
    words.0.windows(2).filter(|two| two[0].is(".")).filter_map(|two| two[1].name()).collect()
}
