//! The way to do a blocking step's work while the application goes on.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use afs_core::check::Step;
use afs_core::quote_ident;

use crate::cursor::Cursor;
use crate::lexer::{Token, tokenize};

const SPLIT: &str =
    "It blocks through a lock that an earlier step of its transaction took. Commit before it.";
const OUTSIDE: &str = "Run this outside a transaction, and after committing the steps before it.";
const UNIQUE_INDEX: &str = "For that, the view needs a unique index.";
const BATCHES: &str = "Change the rows in small batches, each in a transaction of its own.";
const REWRITE: &str = "There is no online form of a rewrite. Add a column or a table, fill it in batches while a trigger \
    keeps it in step, and then swap the names.";
const PARTITIONED: &str = "A partitioned table has no CONCURRENTLY. Create the index ON ONLY the table, build each \
    partition's concurrently, and attach those.";
/// The longest name that the server keeps whole.
const NAME_BYTES: usize = 63;

/// Fills in a blocking step's `online` and `advice`. With `by_itself`, its own locks are what blocks.
pub fn suggest_online_form(step: &mut Step, by_itself: bool, is_partitioned: bool) {
    let tokens = tokenize(&step.sql).unwrap_or_default();
    let form = online_form(Cursor(&tokens)).filter(|_| step.rewritten.is_empty() || tokens[0].is("refresh"));
    let advice = match &form {
        Some(_) if is_partitioned => tokens[0].is("create").then_some(PARTITIONED),
        Some(_) if tokens[0].is("refresh") => Some(UNIQUE_INDEX),
        Some(_) => Some(OUTSIDE),
        None if !step.rewritten.is_empty() => Some(REWRITE),
        None if !by_itself => Some(SPLIT),
        None => (!step.changed.is_empty()).then_some(BATCHES),
    };
    (step.online, step.advice) =
        (form.filter(|_| !is_partitioned).unwrap_or_default(), advice.map(str::to_owned));
}

fn online_form(whole: Cursor) -> Option<Vec<String>> {
    let mut rest = whole;
    let builds = [
        "create index",
        "create unique index",
        "reindex index",
        "reindex table",
        "refresh materialized view",
    ];
    if let Some(verb) = builds.into_iter().find(|verb| rest.eat(verb)) {
        return (!rest.eat("concurrently"))
            .then(|| vec![format!("{} CONCURRENTLY {}", verb.to_uppercase(), rest.text())]);
    }
    rest.eat("alter table").then_some(())?;
    let _ = (rest.eat("if exists"), rest.eat("only"));
    let named = rest;
    let name = rest.qualified()?.name;
    let table = Cursor(&named.0[..named.0.len() - rest.0.len()]).text();
    let forms: Vec<_> = rest.items().map(|action| (action, online_action(&table, &name, action))).collect();
    // The server does the others first too. What is dropped would be missed until its successor is built.
    let others = Vec::from_iter(forms.iter().filter(|(_, form)| form.is_none()).map(|(action, _)| *action));
    let is_sound = others.len() < forms.len() && !others.iter().any(|action| { *action }.eat("drop"));
    let others = Vec::from_iter(others.iter().map(|action| action.text()));
    let first = (!others.is_empty()).then(|| format!("ALTER TABLE {table} {}", others.join(", ")));
    is_sound
        .then(|| first.into_iter().chain(forms.into_iter().filter_map(|(_, form)| form).flatten()).collect())
}

/// `table` is as it was typed, and `stem` is its bare name.
fn online_action(table: &str, stem: &str, mut action: Cursor) -> Option<Vec<String>> {
    let alter = |rest: String| format!("ALTER TABLE {table} {rest}");
    let name_for = |tokens: &[Token], ending: &str| {
        let columns = tokens.iter().filter_map(Token::name).take(2);
        let mut name = Vec::from_iter([stem.to_owned()].into_iter().chain(columns)).join("_");
        name.truncate(name.floor_char_boundary(NAME_BYTES - ending.len() - 1));
        quote_ident(&format!("{name}_{ending}"))
    };
    let validated = |name: &str, rule: String| {
        vec![
            alter(format!("ADD CONSTRAINT {name} {rule} NOT VALID")),
            alter(format!("VALIDATE CONSTRAINT {name}")),
        ]
    };
    if action.eat("alter") {
        action.eat("column");
        let column = action.take()?;
        action.eat("set not null").then_some(())?;
        let check = name_for(std::slice::from_ref(column), "is_filled");
        let mut form = validated(&check, format!("CHECK ({} IS NOT NULL)", column.text));
        form.extend([
            alter(format!("ALTER {} SET NOT NULL", column.text)),
            alter(format!("DROP CONSTRAINT {check}")),
        ]);
        return Some(form);
    }
    action.eat("add").then_some(())?;
    let given = if action.eat("constraint") { Some(action.take()?.text.to_owned()) } else { None };
    let (rule, kinds) =
        (action, [("check", "check"), ("foreign key", "fkey"), ("unique", "key"), ("primary key", "pkey")]);
    let (kind, ending) = kinds.into_iter().find(|(kind, _)| action.eat(kind))?;
    let columns = action.group()?;
    let name = given.unwrap_or_else(|| match ending {
        "pkey" => name_for(&[], ending),
        // One column may have several.
        "check" => {
            let digest = BuildHasherDefault::<DefaultHasher>::default().hash_one(columns.text());
            name_for(columns.0, &format!("{:04x}_{ending}", digest as u16))
        }
        _ => name_for(columns.0, ending),
    });
    if matches!(ending, "check" | "fkey") {
        return (!rule.0.last()?.is("valid")).then(|| validated(&name, rule.text()));
    }
    action.is_done().then(|| {
        vec![
            format!("CREATE UNIQUE INDEX CONCURRENTLY {name} ON {table} ({})", columns.text()),
            alter(format!("ADD CONSTRAINT {name} {} USING INDEX {name}", kind.to_uppercase())),
        ]
    })
}
