//! A line for each statement that tells it from the others: its tables, conditions and order.

use std::collections::{BTreeMap, BTreeSet};

use afs_sql::{Outline, Piece, fingerprint, pieces};

use crate::layout::shortened;

/// With its indent, a label fits a terminal of 80 columns.
const LABEL_CHARS: usize = 76;
const PART_CHARS: usize = 46;
/// What is shown before the first difference between two texts that would otherwise read alike.
const CONTEXT_WORDS: usize = 3;

/// In the order in which they are written.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Clause {
    Join,
    Set,
    Where,
    Arrangement,
}

struct Parts {
    /// The verb of a write, and the first table.
    head: String,
    parts: Vec<(Clause, String)>,
}

/// A label for each of these texts, which are masked already. One that is short is its own label.
pub(super) fn labels(texts: &[String]) -> Vec<String> {
    let all: Vec<_> = texts.iter().map(|sql| Parts::of(sql)).collect();
    let mut uses = BTreeMap::<_, usize>::new();
    for one in &all {
        let forms = BTreeSet::from_iter(one.parts.iter().map(|(_, part)| fingerprint(part)));
        forms.into_iter().for_each(|form| *uses.entry((&one.head, form)).or_default() += 1);
    }
    let lines: Vec<_> = texts.iter().map(|sql| plain(sql, "")).collect();
    let label =
        |(one, line): (&Parts, &String)| match one.head.is_empty() || line.chars().count() <= LABEL_CHARS {
            true => cut(line, LABEL_CHARS),
            false => one.label(|part| uses[&(&one.head, fingerprint(part))]),
        };
    let mut labels: Vec<_> = all.iter().zip(&lines).map(label).collect();

    let mut alike = BTreeMap::<_, Vec<_>>::new();
    labels.iter().enumerate().for_each(|(at, label)| alike.entry(label.clone()).or_default().push(at));
    for (label, mut group) in alike {
        // In this order, the text that has most in common with another is next to it.
        group.sort_by_key(|at| &lines[*at]);
        for (position, at) in group.iter().enumerate() {
            let beside =
                group[position.saturating_sub(1)..].iter().take(3).filter(|it| lines[**it] != lines[*at]);
            let words = || lines[*at].split(' ');
            let shared =
                beside.map(|it| words().zip(lines[*it].split(' ')).take_while(|(a, b)| a == b).count());
            if let Some(shared) = shared.max() {
                let rest = Vec::from_iter(words().skip(shared.saturating_sub(CONTEXT_WORDS))).join(" ");
                let start = if all[*at].head.is_empty() { &label } else { &all[*at].head };
                labels[*at] = cut(&format!("{} ... {rest}", cut(start, LABEL_CHARS / 4)), LABEL_CHARS);
            }
        }
    }
    labels
}

impl Parts {
    fn of(sql: &str) -> Self {
        let Outline { verb, tables, updated, conditions, arrangement, .. } = Outline::of(sql);
        let Some(first) = tables.first().filter(|_| !verb.is_empty()) else {
            return Self { head: String::new(), parts: Vec::new() };
        };
        let name = cut(&first.name.name, PART_CHARS) + if first.is_function { "()" } else { "" };
        let joined =
            tables.iter().filter(|it| it.name != first.name).map(|it| (Clause::Join, it.name.name.clone()));
        let written = |clause, texts: Vec<String>| {
            texts.into_iter().map(move |text| (clause, cut(&plain(&text, &first.alias), PART_CHARS)))
        };
        let mut seen = BTreeSet::new();
        let parts = joined
            .chain(written(Clause::Set, updated))
            .chain(written(Clause::Where, conditions))
            .chain(written(Clause::Arrangement, arrangement))
            .filter(|part| seen.insert(part.clone()));
        Self { head: if verb == "SELECT" { name } else { format!("{verb} {name}") }, parts: parts.collect() }
    }

    /// As many parts as fit. Those come first that the fewest statements on its table have.
    fn label(&self, uses: impl Fn(&str) -> usize) -> String {
        let first_condition = self.parts.iter().position(|(clause, _)| *clause == Clause::Where);
        let mut order = Vec::from_iter(0..self.parts.len());
        order.sort_by_cached_key(|at| {
            let (clause, part) = &self.parts[*at];
            (uses(part), Some(*at) != first_condition, std::cmp::Reverse(*clause))
        });
        let mut shown = BTreeSet::new();
        for at in order.into_iter().take(LABEL_CHARS) {
            shown.insert(at);
            if shown.len() > 1 && self.text(&shown).chars().count() > LABEL_CHARS {
                shown.remove(&at);
            }
        }
        cut(&self.text(&shown), LABEL_CHARS)
    }

    fn text(&self, shown: &BTreeSet<usize>) -> String {
        let mut text = self.head.clone();
        for (clause, start, gap) in [
            (Clause::Join, ", ", ", "),
            (Clause::Set, " SET ", ", "),
            (Clause::Where, " WHERE ", " AND "),
            (Clause::Arrangement, " ", " "),
        ] {
            let own = || self.parts.iter().enumerate().filter(|(_, part)| part.0 == clause);
            let parts: Vec<_> =
                own().filter(|(at, _)| shown.contains(at)).map(|(_, part)| &*part.1).collect();
            if !parts.is_empty() {
                text.extend([start, &parts.join(gap)]);
            }
            match own().count() - parts.len() {
                0 => {}
                more if clause == Clause::Join => text += &format!(" +{more}"),
                _ if !parts.is_empty() => text += " ...",
                _ => {}
            }
        }
        text
    }
}

/// On one line, without comments, needless quotes, or `table` and its schema before a column.
fn plain(sql: &str, table: &str) -> String {
    let mut kept = Vec::new();
    for (piece, text) in pieces(sql) {
        match piece {
            Piece::Space | Piece::Comment => {
                kept.extend(kept.last().is_some_and(|it| *it != " ").then_some(" "))
            }
            Piece::QuotedName if !text.contains(' ') => kept.push(text.trim_matches('"')),
            Piece::Symbol if text == "." && kept.last().is_some_and(|it| it.eq_ignore_ascii_case(table)) => {
                let has_schema = kept.len() > 2 && kept[kept.len() - 2] == ".";
                kept.truncate(kept.len() - if has_schema { 3 } else { 1 });
            }
            _ => kept.push(text),
        }
    }
    kept.concat().split_whitespace().collect::<Vec<_>>().join(" ")
}

/// At most this many characters, the dots included.
fn cut(text: &str, most: usize) -> String {
    if text.chars().count() <= most { text.to_owned() } else { shortened(text, most - "...".len()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_that_begin_alike_are_shown_by_what_differs() {
        let feed = |columns: &str, condition: &str, order: &str| {
            format!(
                r#"SELECT {columns} FROM (((("post" INNER JOIN "person" ON ("post"."creator_id" = "person"."id"))
                INNER JOIN "community" ON ("post"."community_id" = "community"."id")) LEFT OUTER JOIN "post_saved" ON
                (("post"."id" = "post_saved"."post_id") AND ("post_saved"."person_id" = $1))))
                WHERE (((("community"."removed" = $2) AND ("post"."removed" = $3)) AND ("post"."nsfw" = $4)){condition})
                ORDER BY "post".{order} DESC LIMIT $9"#
            )
        };
        let texts = [
            feed("post.*", "", "hot_rank"),
            feed("post.*", "", "published"),
            feed("post.*", r#" AND ("post"."community_id" = $5)"#, "hot_rank"),
            feed("post.*", r#" AND ("post_saved"."id" IS NOT NULL)"#, "published"),
            feed("post.id, post.name", " AND creator_id = $5", "score"),
            feed("post.id, post.url", " AND creator_id = $5", "score"),
            "UPDATE \"post\" SET \"views\" = \"post\".\"views\" + $1, \"seen_at\" = now() WHERE \"public\".\"post\".\"id\" = $2 RETURNING *".into(),
            "SELECT a FROM \"t\" /* b */\n WHERE c = 1".into(),
        ];
        insta::assert_snapshot!(labels(&texts).join("\n"));
    }
}
