//! Cutting a fork off from the world, and keeping it as it was made.

use afs_core::{Error, Result};
use serde::Deserialize;

use super::link::Link;

const EXITS: &str = include_str!("seal.sql");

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
               format('ALTER TABLE %s %s', c.oid::regclass,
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

#[derive(Deserialize)]
struct Exit {
    what: String,
    cut: String,
}

/// What sealing a fork did.
#[derive(Debug, Default)]
pub(super) struct Sealed {
    pub(super) warnings: Vec<String>,
    pub(super) has_cuts: bool,
    /// Gives the tables back to autovacuum. What was cut stays cut.
    pub(super) undo: Vec<String>,
}

/// Cuts every way out of the fork, or refuses it, and keeps autovacuum away from its tables.
pub(super) async fn seal(fork: &Link) -> Result<Sealed> {
    let mut sealed = Sealed::default();
    let enable = silence_event_triggers(fork).await?;
    let cut = cut_exits(fork).await?;

    for tables in fork.column::<(String, String)>(AUTOVACUUM).await?.chunks(TABLES_AT_ONCE) {
        let (stop, resume): (Vec<_>, Vec<_>) = tables.iter().cloned().unzip();
        if let Err(error) = fork.run(&stop.join(";")).await {
            sealed
                .warnings
                .push(format!("Autovacuum may change the fork's statistics ({}).", error.message()));
            break;
        }
        sealed.undo.push(resume.join(";"));
    }
    // An event trigger that calls something that was cut would fail every trial.
    match cut {
        Some(warning) => {
            sealed.warnings.push(warning);
            sealed.has_cuts = true;
        }
        None => fork.run(&enable).await?,
    }
    Ok(sealed)
}

/// Returns the SQL that enables them again.
pub(super) async fn silence_event_triggers(fork: &Link) -> Result<String> {
    let triggers: Vec<(String, String)> = fork.column(EVENT_TRIGGERS).await?;
    let (disable, enable): (Vec<_>, Vec<_>) = triggers.into_iter().unzip();
    fork.run(&disable.join(";")).await?;
    Ok(enable.join(";"))
}

/// Says what was cut, if anything was.
async fn cut_exits(fork: &Link) -> Result<Option<String>> {
    let mut cut = Vec::new();
    for exit in fork.rows::<Exit>(EXITS).await? {
        fork.run(&exit.cut).await.map_err(|cause| match cause.sqlstate() {
            Some("42501") => Error::refused(format!(
                "{} can reach outside the fork, and this role cannot cut it off ({})",
                exit.what,
                cause.message()
            ))
            .with_hint("connect as a superuser, or use --fork copy"),
            _ => cause.context(format!("could not cut the fork off from {}", exit.what)),
        })?;
        if !cut.contains(&exit.what) {
            cut.push(exit.what);
        }
    }
    Ok((!cut.is_empty()).then(|| format!("The fork is cut off from {}.", super::some_of(&cut))))
}

/// For a fork that shares its server with other databases.
pub(super) async fn shield_server(fork: &Link) -> Result<()> {
    fork.run(&fork.column::<String>(SERVER_WIDE).await?.join(";")).await
}
