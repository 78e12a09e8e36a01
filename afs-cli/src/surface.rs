//! The commands and flags, against `api/cli.txt`.

#[path = "../../tests/main/listing.rs"]
mod listing;

use std::collections::BTreeSet;
use std::path::Path;

use clap::{Arg, Command, CommandFactory};

fn name(argument: &Arg) -> String {
    match (argument.get_long(), argument.get_short()) {
        (Some(long), _) => format!("--{long}"),
        (None, Some(short)) => format!("-{short}"),
        (None, None) => format!("<{}>", argument.get_index().unwrap()),
    }
}

/// A line holds only what cannot grow: a new flag is a new line, and a new required one changes its command's.
fn list(command: &Command, path: &str, lines: &mut BTreeSet<String>) {
    let required = command.get_arguments().filter(|argument| argument.is_required_set());
    lines.insert(format!("{path} requires [{}]", Vec::from_iter(required.map(name)).join(", ")));
    lines.extend(command.get_all_aliases().map(|alias| format!("{path} is also {alias}")));
    for argument in command.get_arguments() {
        let path = format!("{path} {}", name(argument));
        let takes_values = argument.get_action().takes_values();
        let mut facts = vec![if takes_values { "takes a value" } else { "is a switch" }.to_owned()];
        facts.extend(argument.get_short().map(|short| format!("is also -{short}")));
        facts.extend(
            argument.get_all_aliases().into_iter().flatten().map(|alias| format!("is also --{alias}")),
        );
        facts.extend(argument.get_env().map(|variable| format!("reads {}", variable.display())));
        if takes_values {
            let repeats = matches!(argument.get_action(), clap::ArgAction::Append);
            facts.extend(repeats.then(|| "repeats".to_owned()));
            facts.extend(
                argument.get_default_values().iter().map(|value| format!("defaults to {}", value.display())),
            );
            for value in argument.get_possible_values() {
                facts.extend(value.get_name_and_aliases().map(|name| format!("takes {name}")));
            }
        }
        lines.extend(facts.iter().map(|fact| format!("{path} {fact}")));
    }
    for inner in command.get_subcommands().filter(|inner| inner.get_name() != "help") {
        list(inner, &format!("{path} {}", inner.get_name()), lines);
    }
}

#[test]
fn the_listing_of_commands_and_flags_is_kept() {
    let (mut command, mut lines) = (crate::Arguments::command(), BTreeSet::new());
    command.build();
    list(&command, "afs", &mut lines);
    assert!(
        lines.contains("afs optimize --db takes a value") && lines.contains("afs verify requires [<1>, <2>]")
    );
    listing::assert_lines(
        &Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("api").join("cli.txt"),
        &lines,
    );
}
