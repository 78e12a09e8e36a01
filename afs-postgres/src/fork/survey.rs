//! What has to be known about a database and its server before it is forked, or holds a fork.

use afs_core::{Result, Settings};
use serde::Deserialize;

use super::link::Link;
use super::settings::Carried;
use crate::Postgres;

const FACTS: &str = "
    SELECT current_setting('server_version_num')::int / 10000 AS major,
           d.datname AS database,
           d.datname || '@' || extract(epoch FROM pg_postmaster_start_time()) AS key,
           pg_get_userbyid(d.datdba) AS owner,
           r.rolname AS login,
           r.rolsuper AS superuser,
           r.rolsuper OR r.rolcreatedb AS creates_databases,
           d.datistemplate OR pg_has_role(d.datdba, 'USAGE') AS may_be_template,
           pg_is_in_recovery() AS standby,
           (SELECT setting FROM pg_settings WHERE name = 'data_directory') AS data_folder,
           ARRAY(SELECT pg_tablespace_location(oid) FROM pg_tablespace
                 WHERE oid = d.dattablespace OR oid IN (SELECT reltablespace FROM pg_class)) AS tablespaces,
           pg_encoding_to_char(d.encoding) AS encoding,
           to_json(d) AS locale
    FROM pg_database d, pg_roles r
    WHERE d.datname = current_database() AND r.rolname = current_user";

#[derive(Clone, Debug, Deserialize)]
pub(super) struct Survey {
    pub(super) major: u32,
    pub(super) database: String,
    /// Tells this database from those of other running servers.
    pub(super) key: String,
    pub(super) owner: String,
    pub(super) login: String,
    pub(super) superuser: bool,
    pub(super) creates_databases: bool,
    pub(super) may_be_template: bool,
    pub(super) standby: bool,
    /// Hidden from ordinary roles.
    pub(super) data_folder: Option<String>,
    /// The folders of the database's tablespaces; empty text for the data folder itself.
    pub(super) tablespaces: Vec<String>,
    pub(super) encoding: String,
    pub(super) locale: Locale,
    #[serde(skip)]
    pub(super) settings: Carried,
}

/// The columns of `pg_database` that decide how text sorts. They differ between versions.
#[derive(Clone, Debug, Deserialize)]
pub(super) struct Locale {
    pub(super) datcollate: String,
    pub(super) datctype: String,
    pub(super) datlocprovider: Option<char>,
    #[serde(alias = "daticulocale")]
    pub(super) datlocale: Option<String>,
    pub(super) daticurules: Option<String>,
}

impl Survey {
    pub(super) async fn of(database: &Postgres) -> Result<Self> {
        Self::through(&Link::reading(database).await?).await
    }

    pub(super) async fn through(link: &Link) -> Result<Self> {
        Ok(Self { settings: Carried::read(link).await?, ..link.row(FACTS).await? })
    }

    /// The options of a `CREATE DATABASE` whose text is stored and sorted as this one's is.
    pub(super) fn locale_options(&self) -> Settings {
        let locale = &self.locale;
        let (provider, locale_option) = match locale.datlocprovider {
            Some('i') => ("icu", "ICU_LOCALE"),
            Some('b') => ("builtin", "BUILTIN_LOCALE"),
            _ => ("libc", ""),
        };
        let options = [
            ("ENCODING", Some(&*self.encoding)),
            ("LC_COLLATE", Some(&locale.datcollate)),
            ("LC_CTYPE", Some(&locale.datctype)),
            ("LOCALE_PROVIDER", Some(provider)),
            (locale_option, locale.datlocale.as_deref()),
            ("ICU_RULES", locale.daticurules.as_deref()),
        ];
        options.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect()
    }

    /// The options of a `CREATE DATABASE` that copies this one.
    pub(super) fn as_template(&self) -> String {
        // The default since 15 writes the whole database to the log, and from there to every standby and archive.
        let strategy = if self.major >= 15 { "STRATEGY file_copy" } else { "" };
        format!("TEMPLATE {} {strategy}", afs_core::quote_ident(&self.database))
    }

    /// The role that stands for the source's login on a fork that is entered as another role.
    pub(super) async fn stand_in(&self, fork: &Link) -> Result<Option<String>> {
        fork.value(&format!(
            "SELECT rolname FROM pg_roles WHERE rolname = {} AND rolname <> current_user \
             AND pg_has_role(oid, 'MEMBER')",
            afs_core::quote_literal(&self.login)
        ))
        .await
    }
}
