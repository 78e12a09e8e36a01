//! Dropping an index of the user's, and making it again as it was.

use afs_core::{Error, ExistingIndex, Result, quote_ident, quote_literal};

use crate::lexer::{TokenKind, tokenize};
use crate::script::{Mode, concurrently};

pub(crate) fn drop(index: &ExistingIndex, mode: Mode) -> String {
    format!("DROP INDEX {}IF EXISTS {}", concurrently(mode, index.partitions.is_some()), index.full_name())
}

/// The statements that make an index again. The first one creates it, and with no parts the rest only describe it.
pub fn rebuild(index: &ExistingIndex, mode: Mode) -> Vec<String> {
    let (name, own, table) = (index.full_name(), quote_ident(&index.name), &index.table);
    let is_partitioned = index.partitions.is_some();
    let (how, only) = (concurrently(mode, is_partitioned), if is_partitioned { "ONLY " } else { "" });
    let mut create = format!("CREATE INDEX {how}{own} ON {only}{table} {}", index.definition);
    create.extend(index.tablespace.iter().map(|it| format!(" TABLESPACE {}", quote_ident(it))));
    create.extend(index.predicate.iter().map(|it| format!(" WHERE {it}")));
    let mut sql = vec![create];
    sql.extend(index.comment.iter().map(|it| format!("COMMENT ON INDEX {name} IS {}", quote_literal(it))));
    sql.extend(index.clustered.then(|| format!("ALTER TABLE {table} CLUSTER ON {own}")));
    for (key, target) in index.expressions.iter().filter(|(_, target)| *target >= 0) {
        sql.push(format!("ALTER INDEX {name} ALTER COLUMN {key} SET STATISTICS {target}"));
    }
    // An expression's statistics went with its index.
    sql.extend((!index.expressions.is_empty() && !is_partitioned).then(|| format!("ANALYZE {table}")));
    for part in index.partitions.iter().flatten() {
        sql.extend(rebuild(part, mode));
        sql.push(format!("ALTER INDEX {name} ATTACH PARTITION {}", part.full_name()));
    }
    sql
}

/// Refuses an index, from a file that anyone may have edited, whose text would end its statement.
pub fn check_rebuild(index: &ExistingIndex) -> Result<()> {
    for sql in rebuild(index, Mode::Online) {
        if tokenize(&sql)?.iter().any(|token| token.is(";") || token.kind == TokenKind::Command) {
            return Err(Error::refused(format!("the definition of {} holds a second statement", index.name)));
        }
    }
    Ok(())
}
