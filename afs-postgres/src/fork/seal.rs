//! Cutting a fork off from the world, and keeping it as it was made.

use std::collections::BTreeSet;

use afs_core::{Error, ForkRequest, Result, quote_literal};
use serde::Deserialize;

use super::link::{Link, text_array};
use super::{OWN_STORAGE, some_of};
use crate::Postgres;
use crate::reach::{Exit, Guard};

/// Event triggers would run the user's code, with its way out still open, on the very statements that close it.
const EVENT_TRIGGERS: &str = "
    SELECT json_build_array(
               format('ALTER EVENT TRIGGER %I DISABLE', evtname),
               format('ALTER EVENT TRIGGER %I ENABLE %s', evtname,
                      CASE evtenabled WHEN 'A' THEN 'ALWAYS' WHEN 'R' THEN 'REPLICA' END))
    FROM pg_event_trigger t
    WHERE evtenabled <> 'D' AND pg_has_role(evtowner, 'USAGE')
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = t.tableoid AND objid = t.oid AND deptype = 'e')";

const AUTOVACUUM: &str = "
    SELECT json_build_array(
               format('ALTER TABLE %s SET (autovacuum_enabled = false)', c.oid::regclass),
               format('ALTER TABLE IF EXISTS %s %s', c.oid::regclass,
                      coalesce('SET (autovacuum_enabled = ' || quote_literal(o.option_value) || ')',
                               'RESET (autovacuum_enabled)')))
    FROM pg_class c
    LEFT JOIN pg_options_to_table(c.reloptions) o ON o.option_name = 'autovacuum_enabled'
    WHERE current_setting('autovacuum')::bool AND c.relkind IN ('r', 'm') AND c.relpersistence <> 't'
      AND c.oid >= 16384 AND pg_has_role(c.relowner, 'USAGE') AND coalesce(o.option_value::bool, true)
      AND NOT EXISTS (SELECT FROM pg_depend WHERE classid = c.tableoid AND objid = c.oid AND deptype = 'e')";

/// Built-in functions that act on the whole server. They cannot be replaced, so they lose their names.
const SERVER_WIDE: &str = "
    SELECT format('ALTER FUNCTION %s RENAME TO %I', oid::regprocedure, 'cut_off_' || proname)
    FROM pg_proc
    WHERE current_setting('is_superuser')::bool AND pronamespace = 'pg_catalog'::regnamespace
      AND proname ~ ('^(lo_export|pg_(terminate_backend|cancel_backend|reload_conf|promote|logical_emit_message'
                     || '|(create|copy|drop)_\\w*replication_slot|replication_slot_advance|logical_slot_get_\\w+))$')";

/// Each takes a lock, and one transaction can hold only so many.
const TABLES_AT_ONCE: usize = 200;

/// Only its words count: they are the tags of the DDL that every run needs.
const USUAL_DDL: &str = "CREATE INDEX; DROP INDEX; ALTER TABLE";

/// An exit, and what a role can do about it.
#[derive(Deserialize)]
struct Found {
    #[serde(flatten)]
    exit: Exit,
    cut: String,
    undo: Option<String>,
    may_cut: bool,
}

/// Whose the fork's database is.
pub(super) enum Tenure<'a> {
    /// AFS made it, so no queue's worker knows of it.
    Made,
    /// It was made elsewhere, and goes when the run ends.
    Disposable,
    /// It is given back, by running this SQL from last to first.
    Borrowed(&'a mut Vec<String>),
}

impl Tenure<'_> {
    /// The undo is noted first, since the run may be interrupted while the server carries the change out.
    async fn change(&mut self, fork: &Link, sql: &str, undo: &str) -> Result<()> {
        let Self::Borrowed(noted) = self else { return fork.run(sql).await };
        noted.push(undo.to_owned());
        fork.run(sql).await.inspect_err(|_| drop(noted.pop()))
    }
}

/// What sealing a fork did.
#[derive(Default)]
pub(super) struct Sealed {
    pub(super) warnings: Vec<String>,
    pub(super) has_cuts: bool,
    /// Watches the exits that are still open.
    pub(super) guard: Guard,
}

/// Cuts every way out of the fork that this role can, and keeps autovacuum away from its tables.
pub(super) async fn seal(fork: &Link, mut tenure: Tenure<'_>) -> Result<Sealed> {
    let (disable, enable) = event_triggers(fork).await?;
    tenure.change(fork, &disable, &enable).await?;
    let (mut exits, hint) = find_exits(fork, None).await?;
    exits.retain(|found| !(found.exit.is_queue && matches!(tenure, Tenure::Made)));
    check_event_triggers(fork, &exits, hint).await?;

    let (mut cut, mut open) = (Vec::new(), Vec::new());
    for Found { exit, cut: sql, undo, may_cut } in exits {
        if !may_cut || (undo.is_none() && matches!(tenure, Tenure::Borrowed(_))) {
            open.push(exit);
            continue;
        }
        match tenure.change(fork, &sql, &undo.unwrap_or_default()).await {
            Ok(()) => cut.push(exit),
            Err(error) if error.sqlstate() == Some("42501") => open.push(exit),
            Err(error) => return Err(error.context(format!("could not cut the fork off from {}", exit.what))),
        }
    }
    let mut warnings = Vec::new();
    warnings.extend(list(&cut).map(|cut| format!("The fork is cut off from {cut}.")));
    warnings.extend(
        list(&open)
            .map(|open| format!("This role cannot cut {open} off, so nothing that could reach it is run.")),
    );

    for tables in fork.column::<(String, String)>(AUTOVACUUM).await?.chunks(TABLES_AT_ONCE) {
        let (stop, resume): (Vec<_>, Vec<_>) = tables.iter().cloned().unzip();
        if let Err(error) = tenure.change(fork, &stop.join(";"), &resume.join(";")).await {
            warnings.push(format!("Autovacuum may change the fork's statistics ({}).", error.message()));
            break;
        }
    }
    // An event trigger that calls something that was cut would fail every trial.
    if cut.is_empty() {
        tenure.change(fork, &enable, &disable).await?;
    }
    Ok(Sealed { warnings, has_cuts: !cut.is_empty(), guard: Guard::new(open, hint) })
}

/// The names of the ways out that a sealed fork still has.
pub(super) async fn exits(fork: &Link) -> Result<BTreeSet<String>> {
    Ok(find_exits(fork, None).await?.0.into_iter().map(|found| found.exit.what).collect())
}

/// Cuts those that a migration has added to the `known` ones.
pub(super) async fn cut_new_exits(fork: &Link, known: &BTreeSet<String>) -> Result<()> {
    let (exits, hint) = find_exits(fork, None).await?;
    for found in exits.iter().filter(|found| !found.exit.is_queue && !known.contains(&found.exit.what)) {
        if !found.may_cut {
            let why = format!(
                "it adds {}, which acts outside the fork and which this role cannot cut off",
                found.exit.what
            );
            return Err(Error::refused(why).with_hint(hint));
        }
        fork.run(&found.cut).await?;
    }
    Ok(())
}

/// Finds out at the source, before a fork is paid for, whether `role` could run the request on one without
/// reaching outside it.
pub async fn check_isolation(source: &Postgres, role: &str, request: &ForkRequest) -> Result<()> {
    let link = Link::reading(source).await?;
    let (exits, hint) = find_exits(&link, Some(role)).await?;
    check_event_triggers(&link, &exits, hint).await?;
    drop(link);
    let open = exits.into_iter().filter(|found| !found.may_cut).map(|found| found.exit);
    Guard::new(open.collect(), hint).admit(source, request).await
}

/// The exits as `role` meets them, or else the login, and the next step for one that stays open.
async fn find_exits(link: &Link, role: Option<&str>) -> Result<(Vec<Found>, &'static str)> {
    let me = format!(
        "SELECT oid, rolsuper FROM pg_roles WHERE rolname IN ({}, current_user) \
         ORDER BY rolname = current_user LIMIT 1",
        role.map_or("NULL".into(), quote_literal)
    );
    let exits = link.rows(&format!("WITH me AS ({me})\n{}", include_str!("seal.sql"))).await?;
    let no_copy =
        format!("EXISTS (SELECT FROM pg_extension WHERE extname = ANY ({}))", text_array(OWN_STORAGE));
    let hint = if link.value(&no_copy).await? {
        "make a clone, drop or disable there what leads outside, and give it with --fork-db"
    } else {
        "use --fork copy with no --fork-server: on a private server AFS can cut it"
    };
    Ok((exits, hint))
}

/// The event triggers that could not be disabled fire on the very statements that cut the exits.
async fn check_event_triggers(link: &Link, exits: &[Found], hint: &'static str) -> Result<()> {
    let cuts = exits.iter().filter(|found| found.may_cut);
    let verbs =
        cuts.flat_map(|found| found.cut.split(' ').take_while(|word| word.chars().all(char::is_uppercase)));
    let ddl = [USUAL_DDL].into_iter().chain(verbs).collect::<Vec<_>>().join(" ");
    let guard = Guard::new(exits.iter().map(|found| found.exit.clone()).collect(), hint);
    link.attend(guard.check_script(link.turn(), &ddl)).await
}

fn list(exits: &[Exit]) -> Option<String> {
    let names: BTreeSet<_> = exits.iter().map(|exit| exit.what.clone()).collect();
    (!names.is_empty()).then(|| some_of(&Vec::from_iter(names)))
}

/// The SQL that disables them, and the SQL that enables them again.
pub(super) async fn event_triggers(fork: &Link) -> Result<(String, String)> {
    let triggers: Vec<(String, String)> = fork.column(EVENT_TRIGGERS).await?;
    let (disable, enable): (Vec<_>, Vec<_>) = triggers.into_iter().unzip();
    Ok((disable.join(";"), enable.join(";")))
}

/// For a fork that shares its server with other databases.
pub(super) async fn shield_server(fork: &Link) -> Result<()> {
    fork.run(&fork.column::<String>(SERVER_WIDE).await?.join(";")).await
}
