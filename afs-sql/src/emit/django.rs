//! A Django migration. It runs as it is. The model's declaration, whose names can only be guessed, is a comment.

use afs_core::{Change, Error, Index, IndexKey, Result};

use super::{Steps, comment, literal, literal_lines, parameters, python_list};
use crate::names::digest;

/// Django's checks refuse a declared index with a longer name.
const LONGEST_NAME: usize = 30;

/// The same changes, with index names that a model may declare.
pub(super) fn with_short_names(changes: &[Change]) -> Vec<Change> {
    let mut changes = changes.to_vec();
    for change in &mut changes {
        if let Change::Index(Index { name, .. }) = change
            && (name.len() > LONGEST_NAME || !name.starts_with(char::is_alphabetic))
        {
            let (tag, stem) = (digest(name), name.trim_start_matches(|c: char| !c.is_alphabetic()));
            let stem = &stem[..stem.floor_char_boundary(LONGEST_NAME - tag.len() - 1)];
            *name = format!("{}_{tag}", stem.trim_end_matches('_'));
        }
    }
    changes
}

pub(super) fn print(steps: &Steps, after: Option<&str>) -> Result<String> {
    let after = after.map(|after| {
        after.trim_end_matches(".py").split_once(['.', ':']).ok_or_else(|| {
            Error::input(format!("{after:?} does not name a Django migration"))
                .with_hint("write it as app.0007_name")
        })
    });
    let after = after.transpose()?;
    let dependencies = after.map_or(
        "[]  # Name the app's latest migration: [(\"app\", \"0007_name\")]".to_owned(),
        |(app, name)| format!("[({}, {})]", literal(app), literal(name)),
    );
    let (mut preface, mut state) = (steps.preface.clone(), String::new());
    for index in steps.indexes() {
        let (declaration, table) = (declaration(index), &index.table.name);
        let own = after.and_then(|(app, _)| table.strip_prefix(app)?.strip_prefix('_'));
        let model = literal(own.or(table.split_once('_').map(|(_, model)| model)).unwrap_or(table));
        preface +=
            &format!("\n\nIn Meta.indexes of the model for {} it is:\n    {declaration},", index.table);
        state += &format!("    migrations.AddIndex({model}, {declaration}),\n");
    }
    if steps.dropped().next().is_some() {
        preface += "\n\nWhere a model declares a dropped index, in Meta.indexes or by db_index, take that out, and move the\n\
                    operation that makemigrations then writes into state_operations below, so that it is not run.";
    }
    let mut imports = "from django.db import migrations\n";
    if !state.is_empty() {
        preface += "\n\nDjango leaves an undeclared index alone. If you declare it, uncomment state_operations below too,\n\
                    and check the model's name there; or else makemigrations builds the index a second time.";
        state = comment("            #", &format!("state_operations=[\n{state}],"));
        imports = if state.contains("postgres.") {
            "from django.contrib.postgres import indexes as postgres\nfrom django.db import migrations, models\n"
        } else {
            "from django.db import migrations, models\n"
        };
    }
    let atomic = if steps.outside_transaction { "    atomic = False\n\n" } else { "" };
    let (preface, sql, reverse) = (comment("#", &preface), statements(&steps.setup), statements(&steps.undo));
    Ok(format!(
        "\"\"\"{}\"\"\"\n\n{preface}\n{imports}\n\nclass Migration(migrations.Migration):\n{atomic}    dependencies = {dependencies}\n\n    \
         operations = [\n        migrations.RunSQL(\n            sql={sql},\n            reverse_sql={reverse},\n{state}        ),\n    ]\n",
        steps.name.replace('_', " "),
    ))
}

/// In a list, Django neither splits a statement nor reads `%` in it.
fn statements(statements: &[String]) -> String {
    let indent = "\n                ";
    let items: String =
        statements.iter().map(|sql| format!("{indent}{},", literal_lines(sql, indent))).collect();
    if items.is_empty() { "[]".to_owned() } else { format!("[{items}\n            ]") }
}

fn declaration(index: &Index) -> String {
    let class = match &*index.method {
        "gin" => "postgres.GinIndex",
        "gist" => "postgres.GistIndex",
        "spgist" => "postgres.SpGistIndex",
        "brin" => "postgres.BrinIndex",
        "hash" => "postgres.HashIndex",
        "bloom" => "postgres.BloomIndex",
        _ if index.parameters.is_empty() => "models.Index",
        _ => "postgres.BTreeIndex",
    };
    let classes: Vec<_> = index.keys.iter().filter_map(|key| key.operator_class.as_ref()).collect();
    let fields: Option<Vec<_>> = index.keys.iter().map(field).collect();
    let mut arguments = match fields {
        Some(fields) if classes.is_empty() => vec![format!("fields={}", python_list(fields))],
        Some(fields) if classes.len() == fields.len() => {
            vec![format!("fields={}", python_list(fields)), format!("opclasses={}", python_list(classes))]
        }
        _ => index.keys.iter().map(expression).collect(),
    };
    arguments.push(format!("name={}", literal(&index.name)));
    arguments.extend((!index.include.is_empty()).then(|| format!("include={}", python_list(&index.include))));
    arguments
        .extend(index.predicate.as_deref().map(|sql| format!("condition=models.Q({})", raw(sql, "Boolean"))));
    arguments.extend(parameters(index).map(|(name, value)| {
        match value.trim_matches('\'').to_lowercase().as_str() {
            "on" | "true" => format!("{name}=True"),
            "off" | "false" => format!("{name}=False"),
            number => format!("{name}={number}"),
        }
    }));
    format!("{class}({})", arguments.join(", "))
}

/// A key that `fields` can say. Django takes a foreign key's column name for the field's.
fn field(key: &IndexKey) -> Option<String> {
    let column =
        key.column.as_ref().filter(|_| key.collation.is_none() && key.nulls_first == key.descending)?;
    Some(format!("{}{column}", if key.descending { "-" } else { "" }))
}

fn expression(key: &IndexKey) -> String {
    let mut python = match (&key.column, &key.collation) {
        (Some(column), None) => format!("models.F({})", literal(column)),
        (_, None) => raw(&key.expression, "Text"),
        (_, Some(collation)) => raw(&format!("({}) COLLATE {collation}", key.expression), "Text"),
    };
    if let Some(class) = &key.operator_class {
        python = format!("postgres.OpClass({python}, name={})", literal(class));
    }
    python
        + match (key.descending, key.nulls_first) {
            (false, false) => "",
            (false, true) => ".asc(nulls_first=True)",
            (true, true) => ".desc()",
            (true, false) => ".desc(nulls_last=True)",
        }
}

fn raw(sql: &str, field: &str) -> String {
    format!(
        "models.expressions.RawSQL({}, [], output_field=models.{field}Field())",
        literal(&sql.replace('%', "%%"))
    )
}
