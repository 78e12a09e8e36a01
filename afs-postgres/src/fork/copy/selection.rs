//! Which relations a copy takes, and whether it can take them whole.

use afs_core::{Error, ErrorKind, Result, TableName, quote_ident};
use serde::{Deserialize, Serialize};

use crate::fork::link::{Link, text_array};
use crate::fork::survey::Survey;
use crate::fork::{OWN_STORAGE, named_relations, some_of};

/// Each extension, and whether anything outside it is built on it.
const EXTENSIONS: &str = "
    SELECT json_build_array(e.extname, EXISTS (
        SELECT FROM pg_depend member
        JOIN pg_depend used ON used.refclassid = member.classid AND used.refobjid = member.objid AND used.deptype = 'n'
        WHERE member.refclassid = e.tableoid AND member.refobjid = e.oid AND member.deptype = 'e'
          AND used.classid NOT IN ('pg_amop'::regclass, 'pg_amproc'::regclass, 'pg_rewrite'::regclass)
          AND NOT EXISTS (SELECT FROM pg_depend own
                          WHERE own.classid = used.classid AND own.objid = used.objid AND own.deptype IN ('e', 'i'))))
    FROM pg_extension e";

#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Relation {
    /// Quoted and qualified.
    pub(super) name: String,
    pub(super) kind: char,
    pub(super) has_rows: bool,
    /// The stored columns, as SQL.
    pub(super) columns: String,
    /// Itself or a table that it is a partition of; `None` where the role may read neither.
    pub(super) read_through: Option<String>,
    /// Picks its rows out of that table.
    pub(super) condition: Option<String>,
    filtered: bool,
    /// Whether its rows can be read by ranges of pages.
    pub(super) is_heap: bool,
    bytes: Option<u64>,
    pub(super) pages: Option<u64>,
    pub(super) counted_pages: u64,
    counted_rows: f64,
    pub(super) visible_pages: u64,
}

#[derive(Debug)]
pub(super) struct Selection {
    pub(super) relations: Vec<Relation>,
    /// Tables that nobody asked for by name and that the role may not read.
    pub(super) unreadable: Vec<String>,
    extensions: Vec<(String, bool)>,
}

impl Selection {
    pub(super) async fn read(source: &Link, survey: &Survey, tables: Option<&[TableName]>) -> Result<Self> {
        let (all, named, rest) =
            (named_relations(None), named_relations(tables), include_str!("selection.sql"));
        let found: Vec<Relation> = source
            .rows(&format!("WITH RECURSIVE user_relation AS ({all}), named AS ({named})\n{rest}"))
            .await?;
        let (unreadable, relations): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|relation| relation.has_rows && relation.read_through.is_none());
        let unreadable = unreadable.into_iter().map(|relation| relation.name).collect();
        let selection = Self { relations, unreadable, extensions: source.column(EXTENSIONS).await? };
        selection.check(&quote_ident(&survey.login), tables.is_some())?;
        Ok(selection)
    }

    fn check(&self, role: &str, all_needed: bool) -> Result<()> {
        let filtered: Vec<_> =
            self.tables().filter(|table| table.filtered).map(|table| table.name.clone()).collect();
        if !filtered.is_empty() {
            let message = format!(
                "row-level security hides rows of {} from the role {role}, so a copy would be incomplete",
                some_of(&filtered)
            );
            return Err(Error::refused(message)
                .with_hint("connect as the tables' owner or a role with BYPASSRLS, and name the application's role with --role"));
        }
        if all_needed && !self.unreadable.is_empty() {
            let message = format!(
                "permission denied: the copy needs {}, which the role {role} may not read",
                some_of(&self.unreadable)
            );
            return Err(Error::new(ErrorKind::Fork, message).with_sqlstate("42501").with_hint(format!(
                "GRANT SELECT ON {} TO {role}, or GRANT pg_read_all_data TO {role}",
                self.unreadable.join(", ")
            )));
        }
        match self.extensions.iter().find(|(name, _)| OWN_STORAGE.contains(&name.as_str())) {
            Some((name, _)) => Err(Error::new(
                ErrorKind::Fork,
                format!("a database that uses {name} cannot be copied table by table"),
            )
            .with_hint("use --fork tiger, or --fork-db with a clone")),
            None => Ok(()),
        }
    }

    /// Refuses a server that lacks an extension that the schema is built on, and warns of the others.
    pub(super) async fn check_extensions(&self, server: &Link) -> Result<Option<String>> {
        let available: Vec<String> = server.column("SELECT name FROM pg_available_extensions").await?;
        let missing = self.extensions.iter().filter(|(name, _)| !available.contains(name));
        if let Some((name, _)) = missing.clone().find(|(_, used)| *used) {
            return Err(Error::new(
                ErrorKind::Fork,
                format!("the source uses the extension {name}, which the fork's server lacks"),
            )
            .with_hint("install it there, or name a server that has it with --fork-server"));
        }
        let names: Vec<_> = missing.map(|(name, _)| name.clone()).collect();
        Ok((!names.is_empty()).then(|| format!("The fork lacks the extension {}.", some_of(&names))))
    }

    /// The relations that hold rows.
    pub(super) fn tables(&self) -> impl Iterator<Item = &Relation> + Clone {
        self.relations.iter().filter(|relation| relation.has_rows)
    }

    pub(super) fn bytes(&self) -> u64 {
        self.tables().filter_map(|table| table.bytes).sum()
    }

    /// A query for the `pg_class` rows of those relations that a database has.
    pub(super) fn in_catalog(&self) -> String {
        let names = text_array(self.relations.iter().map(|relation| &relation.name));
        format!(
            "SELECT * FROM pg_class WHERE relname = ANY ({}) AND oid::regclass::text = ANY ({names}) AND relkind <> 'c'",
            bare(&names)
        )
    }
}

/// SQL for an array of qualified names without their schemas, by which the catalog is indexed.
pub(super) fn bare(names: &str) -> String {
    format!("ARRAY(SELECT (parse_ident(name))[2]::name FROM unnest({names}) AS name)")
}
