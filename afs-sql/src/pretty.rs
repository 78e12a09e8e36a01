//! Lays SQL out for reading. Only spacing and the case of reserved words change, so the meaning cannot.

use crate::lexer::{Token, TokenKind, tokenize};

/// A list that is longer than this gets a line for each item.
const LONG_LIST: usize = 90;
/// Deeper lines are indented no further, which keeps the output's size in step with the input's.
const MAX_INDENT: usize = 40;

const STARTS_QUERY: &[&str] = &["select", "with", "values", "insert", "update", "delete"];
const CLAUSES: &[&str] =
    &["select", "where", "having", "limit", "fetch", "union", "intersect", "except", "returning", "window"];
const JOIN_WORDS: &[&str] = &["natural", "inner", "cross", "left", "right", "full", "outer"];
const CAPITALS: &str = "all and any array as asc between by case cast cross delete desc distinct else end \
    except exists false fetch for from full group having ilike in inner insert intersect interval into is \
    join lateral left like limit natural not null offset on or order outer over recursive returning right \
    select set then true union update using values when where window with";

/// One clause to a line, with subqueries indented. Comments stay. Text that cannot be read comes back as it is.
pub fn pretty(sql: &str) -> String {
    match tokenize(sql) {
        Ok(tokens) if tokens.iter().all(|token| token.kind != TokenKind::Command) => lay_out(sql, &tokens),
        _ => sql.to_owned(),
    }
}

/// Whether a statement, once parsed and printed, has kept all its names, values and operators. The
/// parser misprints a few statements, and nothing can be built on its tree for those.
pub fn says_the_same(written: &str, printed: &str) -> bool {
    const OPTIONAL: &[&str] = &["as", ";", "outer", "first", "next", "row", "rows"];
    let substance = |sql| {
        let tokens = tokenize(sql).ok()?.into_iter().filter(|token| !token.is_any(OPTIONAL));
        let spelling = |token: Token| match token.kind {
            _ if token.is("!=") => "<>".to_owned(),
            TokenKind::Word => token.text.to_ascii_lowercase(),
            _ => token.text.to_owned(),
        };
        let mut words: Vec<_> = tokens.map(spelling).collect();
        words.sort();
        Some(words)
    };
    substance(written).is_some_and(|written| Some(written) == substance(printed))
}

/// The statement, or the inside of a pair of brackets.
#[derive(Default)]
struct Level {
    is_query: bool,
    indent: usize,
    /// The indent of the line that holds the opening bracket.
    outside: usize,
    breaks_at_commas: bool,
    breaks_at_logic: bool,
    open_cases: usize,
    in_between: bool,
}

fn lay_out(sql: &str, tokens: &[Token]) -> String {
    let mut out = String::with_capacity(sql.len() * 5 / 4);
    let (mut level, mut outer) = (Level { is_query: true, ..Level::default() }, Vec::new());
    let (mut line_indent, mut end) = (0, 0);
    for (at, token) in tokens.iter().enumerate() {
        let before = at.checked_sub(1).map(|at| &tokens[at]);
        let line = if token.is_any(&[")", "]"]) {
            let closed = outer.pop().map(|above| std::mem::replace(&mut level, above));
            closed.filter(|closed| closed.is_query).map(|closed| closed.outside)
        } else if level.is_query {
            level.line_for(tokens, at)
        } else {
            None
        };

        let gap = &sql[end..token.start];
        // Two strings are one if a line break parts them, and a comment may need the break that ends it.
        let keeps_gap = !gap.trim_ascii().is_empty()
            || before.is_some_and(|before| before.kind == TokenKind::String && token.kind == before.kind);
        match line {
            _ if before.is_none() => out.push_str(gap.trim_ascii_start()),
            Some(indent) => {
                line_indent = indent.min(MAX_INDENT);
                out.extend([gap.trim_ascii_end(), "\n", &" ".repeat(line_indent)]);
            }
            None if keeps_gap => out.push_str(gap),
            None if token.is_any(&[")", ",", ";"]) || before.is_some_and(|before| before.is("(")) => {}
            None if !gap.is_empty() || before.is_some_and(|before| before.is(",")) => out.push(' '),
            None => {}
        }

        let is_name = before.is_some_and(|before| before.is("."));
        if token.kind == TokenKind::Word && !is_name && CAPITALS.split(' ').any(|word| token.is(word)) {
            out.push_str(&token.text.to_ascii_uppercase());
        } else {
            out.push_str(token.text);
        }
        if token.is_any(&["(", "["]) {
            let is_query = tokens.get(at + 1).is_some_and(|next| next.is_any(STARTS_QUERY))
                || (before.is_some_and(|before| before.is("as"))
                    && tokens.get(at + 1).is_some_and(|next| next.is("(")));
            let inside =
                Level { is_query, indent: line_indent + 2, outside: line_indent, ..Level::default() };
            outer.push(std::mem::replace(&mut level, inside));
        }
        end = token.end();
    }
    out.push_str(sql[end..].trim_ascii_end());
    out
}

impl Level {
    /// The indent of the line that this token starts, if it starts one.
    fn line_for(&mut self, tokens: &[Token], at: usize) -> Option<usize> {
        let token = &tokens[at];
        let follows = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
        if starts_clause(tokens, at) || follows(&["(", ";", "union", "intersect", "except"]) {
            if token.is_any(&["all", "distinct"]) {
                return None;
            }
            self.breaks_at_logic = token.is_any(&["where", "having", "join"]) || token.is_any(JOIN_WORDS);
            self.breaks_at_commas = is_long_clause(tokens, at);
            return Some(self.indent);
        }
        if token.is("(") && follows(&["all"]) && at > 1 && tokens[at - 2].is("union") {
            return Some(self.indent);
        }
        self.open_cases =
            (self.open_cases + usize::from(token.is("case"))).saturating_sub(token.is("end").into());
        self.in_between |= token.is("between");
        let ends_between = token.is("and") && std::mem::take(&mut self.in_between);
        let logic =
            self.breaks_at_logic && self.open_cases == 0 && !ends_between && token.is_any(&["and", "or"]);
        (logic || (self.breaks_at_commas && follows(&[","]))).then_some(self.indent + 2)
    }
}

fn starts_clause(tokens: &[Token], at: usize) -> bool {
    let token = &tokens[at];
    let follows = |words: &[&str]| at > 0 && tokens[at - 1].is_any(words);
    let precedes = |words: &[&str]| tokens.get(at + 1).is_some_and(|next| next.is_any(words));
    let joins =
        token.is("join") || (token.is_any(JOIN_WORDS) && (precedes(&["join"]) || precedes(JOIN_WORDS)));
    !follows(&[".", "as"])
        && (token.is_any(CLAUSES)
            || (joins && !follows(JOIN_WORDS))
            || (token.is("from") && !follows(&["distinct", "delete"]))
            || (token.is_any(&["group", "order"]) && precedes(&["by"]))
            || (token.is("for") && precedes(&["update", "share", "no", "key"]))
            || (token.is("set") && tokens.get(at + 2).is_some_and(|sign| sign.is("="))))
}

fn is_long_clause(tokens: &[Token], start: usize) -> bool {
    let depth = tokens[start].depth;
    let within =
        |at: &usize| tokens[*at].depth > depth || (tokens[*at].depth == depth && !starts_clause(tokens, *at));
    let mut length = 0;
    (start + 1..tokens.len()).take_while(within).any(|at| {
        length += tokens[at].text.len() + usize::from(tokens[at].kind != TokenKind::Symbol);
        length > LONG_LIST || tokens[at].is("select")
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn clauses_conditions_and_subqueries_get_their_own_lines() {
        let sql = "select a,left(b, 2) from t left outer join u on u.a = t.a and u.b is distinct from 1 \
                   where a between 1 and 2 and not exists (select 1 from v where v.order = t.a) \
                   union all select 1, extract(day from now()) order by 1 limit 3";
        let lines = [
            "SELECT a, LEFT(b, 2)",
            "FROM t",
            "LEFT OUTER JOIN u ON u.a = t.a",
            "  AND u.b IS DISTINCT FROM 1",
            "WHERE a BETWEEN 1 AND 2",
            "  AND NOT EXISTS (",
            "    SELECT 1",
            "    FROM v",
            "    WHERE v.order = t.a",
            "  )",
            "UNION ALL",
            "SELECT 1, extract(day FROM now())",
            "ORDER BY 1",
            "LIMIT 3",
        ];
        assert_eq!(pretty(sql), lines.join("\n"));
        assert_eq!(pretty(&pretty(sql)), pretty(sql));
    }

    #[test]
    fn comments_strings_and_unreadable_text_are_left_alone() {
        assert_eq!(
            pretty("select 'a  from'\n 'b', -- why\n 2 -- end\nfrom t"),
            "SELECT 'a  from'\n 'b', -- why\n 2 -- end\nFROM t"
        );
        assert_eq!(pretty("select  'open"), "select  'open");
    }

    #[test]
    fn a_misprint_is_told_from_a_respelling() {
        assert!(says_the_same("select a b from t where a != 1 -- note", "SELECT a AS b FROM t WHERE a <> 1"));
        assert!(!says_the_same("SELECT 'a' FROM ONLY t", "SELECT 'a' FROM t"));
        assert!(!says_the_same("SELECT 'a'", "SELECT 'A'"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]
        #[test]
        fn the_tokens_never_change(sql in r#"(select|from|where|and|union|all|[()\[\],;.*/\-]|--|'a b'|"c"|e|1|\$1| |\n){0,30}"#) {
            let words = |sql| tokenize(sql).ok().map(|all| all.iter().map(|t| t.text.to_lowercase()).collect::<Vec<_>>());
            let laid_out = pretty(&sql);
            prop_assert_eq!(words(&laid_out), words(&sql));
        }
    }
}
