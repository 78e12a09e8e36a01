//! What a statement works on, read from its tokens, so that text which no parser takes still has an outline.

use afs_core::TableName;

use crate::cursor::Cursor;
use crate::lexer::{Token, tokenize};

/// The words that end a clause.
pub(crate) const CLAUSES: &[&str] = &[
    "where",
    "group",
    "having",
    "window",
    "order",
    "limit",
    "offset",
    "fetch",
    "for",
    "union",
    "intersect",
    "except",
    "returning",
    ";",
];
const VERBS: &[&str] = &["select", "insert", "update", "delete", "merge"];

/// Something that a statement reads or writes, other than a CTE of its own.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Source {
    /// With an empty schema where none is written.
    pub name: TableName,
    /// The name that it goes by in the statement.
    pub alias: String,
    /// Whether it is called, and no relation.
    pub is_function: bool,
}

/// A statement's tables, conditions and order, as it spells them.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Outline {
    /// `SELECT`, `UPDATE` and so on; empty for any other command.
    pub verb: String,
    /// What it writes, then the rest in the order of the text.
    pub tables: Vec<Source>,
    /// The columns that it sets.
    pub updated: Vec<String>,
    /// The terms of each `WHERE`.
    pub conditions: Vec<String>,
    /// Its outermost `GROUP BY` and `ORDER BY`, with those words.
    pub arrangement: Vec<String>,
}

/// What is known inside one pair of brackets.
#[derive(Default)]
struct Level {
    /// `FROM` also stands in `extract` and `substring`, and `ORDER BY` in windows.
    is_statement: bool,
    is_in_from: bool,
}

impl Outline {
    /// Empty for text that is cut short or too long.
    pub fn of(sql: &str) -> Self {
        let (tokens, mut outline) = (tokenize(sql).unwrap_or_default(), Self::default());
        let (mut level, mut outer, mut expects_table) = (Level::default(), Vec::new(), false);
        let (mut ctes, mut arrangement, mut written) = (Vec::new(), Vec::new(), None);
        for (at, token) in tokens.iter().enumerate() {
            let follows = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
            let (mut rest, is_table) = (Cursor(&tokens[at + 1..]), std::mem::take(&mut expects_table));
            if follows(&["with", "recursive", ","]) && names_cte(rest) {
                ctes.extend(token.name());
            } else if token.is_any(&["(", "["]) {
                outer
                    .push(std::mem::replace(&mut level, Level { is_statement: false, is_in_from: is_table }));
                expects_table = is_table;
            } else if token.is_any(&[")", "]"]) {
                level = outer.pop().unwrap_or_default();
            } else if token.is_any(VERBS) && !follows(&["for", "key", "do", "then", "."]) {
                (level, expects_table) =
                    (Level { is_statement: true, is_in_from: false }, token.is("update"));
                if token.depth == 0 && written.is_none() {
                    outline.verb = token.text.to_uppercase();
                    written = (!token.is("select")).then_some(outline.tables.len());
                }
            } else if token.is_any(&["with", "values"]) && follows(&["("]) || token.is("conflict") {
                level.is_in_from = false;
            } else if is_table && token.is_any(&["only", "lateral"]) || token.is("into") || token.is("table")
            {
                expects_table = true;
            } else if is_table {
                outline.tables.extend(source(Cursor(&tokens[at..]), follows(&["into"])));
            } else if token.is("join")
                || token.is(",") && level.is_in_from
                || token.is("from") && level.is_statement && !follows(&["distinct"])
                || token.is("using") && level.is_statement && rest.0.first().is_some_and(|next| !next.is("("))
            {
                (level.is_in_from, expects_table) = (true, true);
            } else if token.is_any(CLAUSES) && level.is_statement && !follows(&[".", "within"]) {
                level.is_in_from = false;
                let clause = rest.until(CLAUSES);
                if token.is("where") {
                    outline.conditions.extend(terms(clause).into_iter().map(Cursor::text));
                } else if token.is_any(&["group", "order"]) {
                    arrangement.push((token.depth, Cursor(&tokens[at..=at + clause.0.len()]).text()));
                }
            }
        }
        if let Some(at) = written.filter(|at| *at < outline.tables.len()) {
            outline.tables[..=at].rotate_right(1);
        }
        outline.tables.retain(|it| !it.name.schema.is_empty() || !ctes.contains(&it.name.name));
        let outermost = arrangement.iter().map(|(depth, _)| *depth).min();
        outline.arrangement =
            arrangement.into_iter().filter(|it| Some(it.0) == outermost).map(|it| it.1).collect();
        if outline.verb == "UPDATE" {
            outline.updated.extend(crate::updated_columns(sql));
        }
        outline
    }
}

/// Whether this follows the name of a CTE.
fn names_cte(mut rest: Cursor) -> bool {
    rest.group();
    rest.eat("as (") || rest.eat("as materialized (") || rest.eat("as not materialized (")
}

fn source(mut words: Cursor, takes_columns: bool) -> Option<Source> {
    const AFTER: &[&str] =
        &["on", "using", "set", "join", "inner", "left", "right", "full", "cross", "natural"];
    let name = words.qualified()?;
    let is_function = words.group().is_some() && !takes_columns;
    words.eat("as");
    let alias =
        words.take().filter(|next| !next.is_any(CLAUSES) && !next.is_any(AFTER)).and_then(Token::name);
    Some(Source { alias: alias.unwrap_or_else(|| name.name.clone()), name, is_function })
}

/// The terms that a condition joins with `AND`, without the parentheses around them.
pub(crate) fn terms<'t, 'a>(condition: Cursor<'t, 'a>) -> Vec<Cursor<'t, 'a>> {
    let (mut found, mut pending) = (Vec::new(), vec![condition]);
    while let Some(condition) = pending.pop() {
        let tokens = condition.unwrapped().0;
        let (mut parts, mut start, mut is_between, mut cases) = (Vec::new(), 0, false, 0);
        for (at, token) in tokens.iter().enumerate().filter(|(_, token)| token.depth == tokens[0].depth) {
            cases += i32::from(token.is("case")) - i32::from(token.is("end"));
            is_between |= token.is("between");
            if token.is("select") || token.is("or") && cases == 0 {
                parts.clear();
                break;
            } else if token.is("and") && !std::mem::take(&mut is_between) && cases == 0 {
                parts.push(Cursor(&tokens[start..at]));
                start = at + 1;
            }
        }
        if parts.is_empty() {
            found.extend((!tokens.is_empty()).then_some(Cursor(tokens)));
        } else {
            pending.push(Cursor(&tokens[start..]));
            pending.extend(parts.into_iter().rev());
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shown(sql: &str) -> String {
        let Outline { verb, tables, updated, conditions, arrangement } = Outline::of(sql);
        let table = |it: &Source| format!("{}{}", it.name.name, if it.is_function { "()" } else { "" });
        let lists = [tables.iter().map(table).collect(), updated, conditions, arrangement];
        format!("{verb} {}", lists.map(|list| list.join("; ")).join(" | "))
    }

    #[test]
    fn tables_conditions_and_order_are_found_however_they_are_wrapped() {
        for (sql, expected) in [
            (
                r#"SELECT "p"."a" FROM ((("p" INNER JOIN "q" ON ("p"."i" = "q"."i")) LEFT JOIN r USING (i, j)), s)
                   WHERE ((("p"."a" = $1) AND (b BETWEEN 1 AND 2)) AND (c OR d AND e)) ORDER BY "p"."a" DESC LIMIT $2"#,
                r#"SELECT p; q; r; s |  | "p"."a" = $1; b BETWEEN 1 AND 2; c OR d AND e | ORDER BY "p"."a" DESC"#,
            ),
            (
                "WITH a (n) AS (SELECT extract(day FROM at) FROM t ORDER BY 1), b AS (SELECT * FROM f(1, x))
                 SELECT count(*) FILTER (WHERE n IS DISTINCT FROM m), rank() OVER (ORDER BY n) FROM a, b GROUP BY m",
                "SELECT t; f() |  |  | GROUP BY m",
            ),
            (
                "WITH due AS (SELECT id FROM queue FOR UPDATE SKIP LOCKED) UPDATE ONLY job SET state = $1 FROM due",
                "UPDATE job; queue | state |  | ",
            ),
            ("INSERT INTO t (a, b) SELECT a, b FROM u ON CONFLICT (a) DO UPDATE SET b = 1, c = 2", "INSERT t; u |  |  | "),
            ("DELETE FROM t USING u WHERE t.a = u.a RETURNING a, b", "DELETE t; u |  | t.a = u.a | "),
            ("SELECT 'cut", "  |  |  | "),
        ] {
            assert_eq!(shown(sql), expected);
        }
    }
}
