//! Connection strings, in libpq's two spellings.
//!
//! No message here repeats any of the text: in a string that is mistyped, any part may be the password.

use std::collections::BTreeMap;

use afs_core::{Error, Result};
use percent_encoding::percent_decode_str;

/// libpq's keywords with their values. It may hold a password, so it is never printed.
pub(super) type Keywords = BTreeMap<&'static str, String>;

/// Every keyword that libpq knows, with the variable that stands in for it.
pub(super) const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", Some("PGLOADBALANCEHOSTS")),
    ("max_protocol_version", None),
    ("min_protocol_version", None),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("requiressl", None),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// The keyword spelled so, if libpq has it.
pub(super) fn keyword(name: &str) -> Option<&'static str> {
    KEYWORDS.iter().map(|(keyword, _)| *keyword).find(|keyword| *keyword == name)
}

/// Reads a URL, a key-value string or a database's name.
pub(super) fn parse(text: &str) -> Result<Keywords> {
    let text = text.trim();
    // SQLAlchemy names its driver after a plus.
    let is_ours = |scheme: &str| {
        let (name, driver) = scheme.split_once('+').unwrap_or((scheme, ""));
        matches!(name, "postgresql" | "postgres")
            && driver.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    if let Some((_, rest)) = text.split_once("://").filter(|(scheme, _)| is_ours(scheme)) {
        return parse_url(rest);
    }
    let first_key = text.split('=').next().unwrap_or_default();
    if first_key.contains(":/") || (first_key.contains(':') && text.contains('@')) {
        return Err(malformed("a URL has to begin with postgresql:// or postgres://"));
    }
    if text.contains('=') {
        return parse_pairs(text);
    }
    Ok((!text.is_empty()).then(|| ("dbname", text.to_owned())).into_iter().collect())
}

fn malformed(cause: &str) -> Error {
    Error::input(format!("the connection string cannot be read: {cause}")).with_hint(
        "write postgresql://user:password@host:5432/database, with @ / ? and % in a password \
         percent-encoded, or \"host=... dbname=... user=...\", with a value that has spaces in single quotes",
    )
}

fn parse_url(rest: &str) -> Result<Keywords> {
    let before_path = rest.split('/').next().unwrap_or_default();
    // An @ among the options, as in `host?user=a@b`, does not end a user's name.
    let options_start = before_path
        .match_indices('?')
        .map(|(at, _)| at)
        .find(|at| before_path[at + 1..].split_once('=').is_some_and(|(key, _)| keyword(key).is_some()));
    let (login, rest) = match before_path[..options_start.unwrap_or(before_path.len())].rfind('@') {
        Some(at) => (&rest[..at], &rest[at + 1..]),
        None => ("", rest),
    };
    let (location, options) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, database) = location.split_once('/').unwrap_or((location, ""));
    if database.contains('@') {
        return Err(malformed("it has an @ after a /"));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) = servers.split(',').map(host_and_port).collect::<Result<_>>()?;

    let mut keywords = Keywords::new();
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts =
        [("user", user), ("password", password), ("host", &hosts), ("port", &ports), ("dbname", database)];
    for (key, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
        keywords.insert(key, decode(value)?);
    }
    for (index, option) in options.split('&').filter(|option| !option.is_empty()).enumerate() {
        let (key, value) =
            option.split_once('=').ok_or_else(|| malformed(&format!("option {} has no =", index + 1)))?;
        match (key, value) {
            ("ssl", "true") => keywords.insert("sslmode", "require".into()),
            _ => keywords.insert(known(&decode(key)?, index)?, decode(value)?),
        };
    }
    Ok(keywords)
}

fn host_and_port(server: &str) -> Result<(&str, &str)> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let (host, port) = bracketed.split_once(']').ok_or_else(|| malformed("an IPv6 address has no ]"))?;
    Ok((host, port.strip_prefix(':').unwrap_or(port)))
}

fn decode(text: &str) -> Result<String> {
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| malformed("a percent-encoded part is not UTF-8"))?.into_owned())
}

fn known(key: &str, index: usize) -> Result<&'static str> {
    keyword(key).ok_or_else(|| malformed(&format!("option {} is not one that psql knows", index + 1)))
}

fn parse_pairs(text: &str) -> Result<Keywords> {
    let mut keywords = Keywords::new();
    let mut rest = text;
    for index in 0.. {
        if rest.is_empty() {
            break;
        }
        let (key, after) =
            rest.split_once('=').ok_or_else(|| malformed(&format!("option {} has no =", index + 1)))?;
        let (value, after) = take_value(after.trim_start())?;
        keywords.insert(known(key.trim(), index)?, value);
        rest = after.trim_start();
    }
    Ok(keywords)
}

fn take_value(text: &str) -> Result<(String, &str)> {
    let quoted = text.starts_with('\'');
    let mut chars = text[usize::from(quoted)..].chars();
    let mut value = String::new();
    loop {
        match chars.next() {
            Some('\\') => value.extend(chars.next()),
            Some('\'') if quoted => break,
            Some(space) if !quoted && space.is_whitespace() => break,
            Some(other) => value.push(other),
            None if quoted => return Err(malformed("a quote is not closed")),
            None => break,
        }
    }
    Ok((value, chars.as_str()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> String {
        let pairs: Vec<_> =
            parse(text).unwrap().iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.join("|")
    }

    #[test]
    fn urls_are_read_as_libpq_reads_them() {
        assert_eq!(read("postgresql://"), "");
        assert_eq!(read("postgres://a:p%2Fw@h:1/d%20b"), "dbname=d b|host=h|password=p/w|port=1|user=a");
        assert_eq!(read("postgres://a:p@s?s@h"), "host=h|password=p@s?s|user=a");
        assert_eq!(read("postgres://h?user=a@b"), "host=h|user=a@b");
        assert_eq!(read("postgres://[::1]:7,b/d?sslmode=allow"), "dbname=d|host=::1,b|port=7,|sslmode=allow");
        assert_eq!(read("postgres://%2Frun%2Fpg/d"), "dbname=d|host=/run/pg");
        assert_eq!(read("postgres:///d?host=/run/pg&ssl=true\n"), "dbname=d|host=/run/pg|sslmode=require");
    }

    #[test]
    fn pairs_take_quotes_escapes_and_spaces() {
        assert_eq!(
            read(r"host = h password='a \'b\' \\' dbname=x\ y"),
            r"dbname=x y|host=h|password=a 'b' \"
        );
        assert_eq!(read("password=a://b:c@d"), "password=a://b:c@d");
        assert_eq!(read("shop"), "dbname=shop");
    }

    #[test]
    fn a_url_may_name_a_driver() {
        assert_eq!(read("postgresql+psycopg2://a@h/d"), read("postgresql://a@h/d"));
    }

    #[test]
    fn a_mistyped_string_is_never_repeated() {
        for text in [
            "mysql://a:hunter2@h/d",
            "mysql+pymysql://a:hunter2@h/d?sslmode=require",
            "postgres:/a:hunter2@h",
            "a:hunter2@h/d",
            "postgres://a:12/hunter2@h/d",
            "postgres://h/d?password=a&hunter2",
            "postgres://h/d?password=a&hunter2=b",
            "password=my hunter2",
            "password=my hunter2 host=h",
            "password='hunter2",
        ] {
            let error = parse(text).map(drop).unwrap_err();
            assert!(!format!("{error} {error:?}").contains("hunter2"), "{text}");
        }
    }
}
