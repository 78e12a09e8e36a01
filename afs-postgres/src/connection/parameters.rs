//! Where and how to connect, gathered in libpq's order: the string, its service, the environment, defaults.

use std::fmt;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use afs_core::{Error, Result, Settings};
use secrecy::SecretString;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslNegotiation};

use super::conninfo::{self, KEYWORDS, Keywords};
use super::files;

/// libpq would wait for ever, which leaves a user with no message.
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Where Debian and Red Hat builds of the server put the socket, and where all others do.
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

/// The variables that libpq turns into settings of the session.
const SETTING_VARIABLES: [(&str, &str); 3] =
    [("PGDATESTYLE", "datestyle"), ("PGGEQO", "geqo"), ("PGTZ", "timezone")];

/// One server out of those that a connection string lists.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Endpoint {
    /// A name, an address, or a socket's folder.
    pub host: String,
    /// The address to dial in place of looking the name up.
    pub address: Option<IpAddr>,
    pub port: u16,
}

impl Endpoint {
    pub fn is_socket(&self) -> bool {
        self.address.is_none() && self.host.starts_with('/')
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.host.as_str() {
            folder if self.is_socket() => write!(f, "{folder}/.s.PGSQL.{}", self.port),
            address if address.contains(':') => write!(f, "[{address}]:{}", self.port),
            name => write!(f, "{name}:{}", self.port),
        }
    }
}

/// Everything that a connection needs. It has no `Debug`, because `options` may hold secrets too.
#[derive(Clone)]
pub(super) struct Parameters {
    pub endpoints: Vec<Endpoint>,
    pub user: String,
    pub database: String,
    pub password: Option<SecretString>,
    pub connect_timeout: Duration,
    /// Those that the driver cannot send at login, or that a fork could not find out. Each transaction sets them.
    pub settings: Settings,
    /// The keywords that have no field of their own.
    keywords: Keywords,
    home: Option<PathBuf>,
    /// The driver's settings that are the same for every endpoint.
    pub driver: Config,
}

impl Parameters {
    /// Resolves `db`, reading variables through `environment`.
    pub fn resolve(db: Option<&str>, environment: &dyn Fn(&str) -> Option<String>) -> Result<Self> {
        let variable = |name: &str| environment(name).filter(|value| !value.is_empty());
        let text = db.map(str::to_owned).or_else(|| variable("DATABASE_URL"));
        let mut keywords = conninfo::parse(text.as_deref().unwrap_or_default())?;
        let home = variable("HOME").map(PathBuf::from);

        if let Some(name) = keywords.get("service").cloned().or_else(|| variable("PGSERVICE")) {
            let own = variable("PGSERVICEFILE").map(PathBuf::from);
            let own = own.or_else(|| Some(home.as_ref()?.join(".pg_service.conf")));
            let shared = variable("PGSYSCONFDIR").unwrap_or_else(|| "/etc/postgresql-common".into());
            let paths: Vec<_> = own.into_iter().chain([Path::new(&shared).join("pg_service.conf")]).collect();
            for (key, value) in files::service(&name, &paths)? {
                keywords.entry(key).or_insert(value);
            }
        }
        // An old spelling of `sslmode=require`.
        let demands_tls = |value: Option<String>| value.is_some_and(|value| value.starts_with('1'));
        if demands_tls(keywords.remove("requiressl"))
            || demands_tls(variable("PGREQUIRESSL")) && variable("PGSSLMODE").is_none()
        {
            keywords.entry("sslmode").or_insert("require".into());
        }
        for (key, value) in KEYWORDS.iter().filter_map(|(key, name)| Some((key, variable((*name)?)?))) {
            keywords.entry(key).or_insert(value);
        }
        keywords.retain(|key, value| !value.is_empty() && *key != "service");

        let user = keywords.remove("user").or_else(|| whoami::username().ok()).ok_or_else(|| {
            Error::input("no user name was given, and this account has none").with_hint("set PGUSER")
        })?;
        let setting = |(name, setting): (&str, &str)| {
            Some((setting.to_owned(), variable(name).filter(|value| !value.eq_ignore_ascii_case("default"))?))
        };
        let mut parameters = Self {
            settings: custom_settings(keywords.get("options").map_or("", String::as_str))
                .chain(SETTING_VARIABLES.into_iter().filter_map(setting))
                .collect(),
            endpoints: endpoints(&mut keywords)?,
            database: keywords.remove("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: keywords.remove("password").map(SecretString::from),
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
            keywords,
            home,
            driver: Config::new(),
        };
        parameters.refuse_unenforced()?;
        parameters.configure_driver()?;
        Ok(parameters)
    }

    pub fn get(&self, keyword: &str) -> Option<&str> {
        self.keywords.get(keyword).map(String::as_str)
    }

    pub fn require_tls(&mut self) {
        let verifies = self.get("sslrootcert") == Some("system")
            || self.get("sslmode").is_some_and(|mode| mode.starts_with("verify"));
        if !verifies {
            self.keywords.insert("sslmode", "require".to_owned());
        }
    }

    /// The keyword's value, which has to be one of `choices`. The first is the default.
    pub fn choice(&self, keyword: &str, choices: &[&'static str]) -> Result<&'static str> {
        let given = self.get(keyword);
        choices.iter().copied().find(|choice| given.is_none_or(|given| given == *choice)).ok_or_else(|| {
            Error::input(format!("the connection's {keyword} is not one that psql knows"))
                .with_hint(format!("use one of {}", choices.join(", ")))
        })
    }

    /// The file that a keyword names, or else its default under the home folder.
    pub fn file(&self, keyword: &str, default: &str) -> Option<PathBuf> {
        self.get(keyword).map(PathBuf::from).or_else(|| Some(self.home.as_ref()?.join(default)))
    }

    /// The password for one endpoint. The error says why the password file was passed over.
    pub fn password_for(&self, endpoint: &Endpoint) -> Result<Option<SecretString>, String> {
        let Some(path) = self.file("passfile", ".pgpass").filter(|_| self.password.is_none()) else {
            return Ok(self.password.clone());
        };
        let port = endpoint.port.to_string();
        let find = |host| files::password(&path, [host, &port, &self.database, &self.user]);
        let found = match find(&endpoint.host)? {
            None if SOCKET_FOLDERS.contains(&endpoint.host.as_str()) => find("localhost")?,
            found => found,
        };
        Ok(found.map(SecretString::from))
    }

    /// The keywords without a field of their own, as libpq's variables.
    pub fn variables(&self) -> impl Iterator<Item = (&'static str, String)> {
        KEYWORDS.iter().filter_map(|(key, name)| Some(((*name)?, self.keywords.get(key)?.clone())))
    }

    /// To ignore a demand for security would be to weaken it in silence.
    fn refuse_unenforced(&self) -> Result<()> {
        let gss = (self.get("gssencmode") == Some("require")).then_some("gssencmode");
        let others =
            ["require_auth", "requirepeer", "sslcrldir"].into_iter().find(|key| self.get(key).is_some());
        gss.or(others).map_or(Ok(()), |keyword| {
            Err(Error::input(format!("AFS cannot enforce the connection's {keyword}")).with_hint(
                "leave it out; sslmode=verify-full, sslcrl and channel_binding=require are enforced",
            ))
        })
    }

    fn number(&self, keyword: &str) -> Result<Option<u32>> {
        let number = self.get(keyword).map(|text| text.trim().parse::<i32>()).transpose();
        let number =
            number.map_err(|_| Error::input(format!("the connection's {keyword} is not a whole number")))?;
        Ok(number.map(|number| number.max(0).unsigned_abs()))
    }

    fn configure_driver(&mut self) -> Result<()> {
        let seconds = |number: u32| Duration::from_secs(number.into());
        let positive = |keyword| Ok::<_, Error>(self.number(keyword)?.filter(|number| *number > 0));
        let mut driver = Config::new();
        let name = self.get("application_name").or(self.get("fallback_application_name"));
        driver.application_name(name.unwrap_or("afs"));
        if let Some(options) = self.get("options") {
            driver.options(options);
        }
        driver.keepalives(self.number("keepalives")? != Some(0));
        // An index build says nothing for long enough that a firewall would forget the connection.
        driver.keepalives_idle(seconds(positive("keepalives_idle")?.unwrap_or(60)));
        if let Some(interval) = positive("keepalives_interval")? {
            driver.keepalives_interval(seconds(interval));
        }
        if let Some(count) = positive("keepalives_count")? {
            driver.keepalives_retries(count);
        }
        if let Some(milliseconds) = positive("tcp_user_timeout")? {
            driver.tcp_user_timeout(Duration::from_millis(milliseconds.into()));
        }
        driver.channel_binding(match self.choice("channel_binding", &["prefer", "disable", "require"])? {
            "disable" => ChannelBinding::Disable,
            "require" => ChannelBinding::Require,
            _ => ChannelBinding::Prefer,
        });
        if self.choice("sslnegotiation", &["postgres", "direct"])? == "direct" {
            driver.ssl_negotiation(SslNegotiation::Direct);
        }
        self.connect_timeout = match self.number("connect_timeout")? {
            Some(0) => Duration::MAX,
            Some(limit) => seconds(limit),
            None => DEFAULT_CONNECT_TIMEOUT,
        };
        if self.choice("load_balance_hosts", &["disable", "random"])? == "random" {
            self.endpoints.sort_by_cached_key(|_| uuid::Uuid::new_v4());
        }
        self.driver = driver;
        Ok(())
    }
}

/// The application's own settings among `options`, such as `-c app.tenant=7`. No catalog lists these.
fn custom_settings(options: &str) -> impl Iterator<Item = (String, String)> {
    let (mut words, mut chars) = (vec![String::new()], options.chars());
    while let Some(next) = chars.next() {
        let last = words.len() - 1;
        match next {
            '\\' => words[last].extend(chars.next()),
            space if space.is_whitespace() => words.push(String::new()),
            other => words[last].push(other),
        }
    }
    words.into_iter().filter_map(|word| {
        let (name, value) =
            word.strip_prefix("-c").or(word.strip_prefix("--")).unwrap_or(&word).split_once('=')?;
        name.contains('.').then(|| (name.to_lowercase().replace('-', "_"), value.to_owned()))
    })
}

fn endpoints(keywords: &mut Keywords) -> Result<Vec<Endpoint>> {
    let mut list = |key| -> Vec<String> {
        keywords.remove(key).iter().flat_map(|text| text.split(',')).map(|item| item.trim().into()).collect()
    };
    let (hosts, addresses, ports) = (list("host"), list("hostaddr"), list("port"));
    let count = hosts.len().max(addresses.len()).max(1);
    if [&hosts, &addresses].iter().any(|list| ![0, count].contains(&list.len()))
        || ![0, 1, count].contains(&ports.len())
    {
        return Err(Error::input("the connection's lists of hosts, addresses and ports differ in length")
            .with_hint("give one port for all hosts, or one for each"));
    }
    let endpoint = |index: usize| {
        let given = |item: Option<&String>| item.filter(|text| !text.is_empty()).cloned();
        let port = given(ports.get(index).or(ports.first())).map_or(Ok(5432), |port| port.parse());
        let port = port.ok().filter(|port| *port > 0).ok_or_else(|| {
            Error::input("the connection's port is not a number from 1 to 65535")
                .with_hint("in a URL, percent-encode any / or ? in the password")
        })?;
        let address = given(addresses.get(index)).map(|address| address.parse::<IpAddr>()).transpose();
        let address = address.map_err(|_| Error::input("the connection's hostaddr is not an IP address"))?;
        let host = given(hosts.get(index)).or(address.map(|address| address.to_string()));
        Ok(Endpoint { host: host.unwrap_or_else(|| default_host(port)), address, port })
    };
    (0..count).map(endpoint).collect()
}

fn default_host(port: u16) -> String {
    let listens = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    let fallback = if cfg!(unix) { SOCKET_FOLDERS[0] } else { "localhost" };
    SOCKET_FOLDERS.into_iter().find(listens).unwrap_or(fallback).to_owned()
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn resolve(db: Option<&str>, variables: &[(&str, &str)]) -> Result<Parameters> {
        Parameters::resolve(db, &|name| {
            variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into())
        })
    }

    #[test]
    fn the_string_beats_its_service_which_beats_the_environment() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join(".pg_service.conf"), "[s]\nhost=service\nport=2\n").unwrap();
        let variables = [
            ("HOME", home.path().to_str().unwrap()),
            ("PGSERVICE", "s"),
            ("PGPORT", "3"),
            ("PGUSER", "ann"),
            ("DATABASE_URL", "postgres://url/shop"),
        ];
        let found = resolve(Some("host=given"), &variables).unwrap();
        assert_eq!(found.endpoints[0].to_string(), "given:2");
        assert_eq!((found.user.as_str(), found.database.as_str()), ("ann", "ann"));
        let found = resolve(None, &variables).unwrap();
        assert_eq!((found.endpoints[0].to_string().as_str(), found.database.as_str()), ("url:2", "shop"));
    }

    #[test]
    fn hosts_pair_with_ports() {
        let found = resolve(Some("postgres://u@[::1]:7,b,%2Frun:9/d"), &[]).unwrap();
        let shown: Vec<_> = found.endpoints.iter().map(Endpoint::to_string).collect();
        assert_eq!(shown, ["[::1]:7", "b:5432", "/run/.s.PGSQL.9"]);
    }

    #[test]
    fn the_client_s_settings_are_gathered() {
        let options = r"-c App.User=ann\ lee --app.plan-tier=2 -cwork_mem=1MB endpoint=a.b";
        let variables = [("PGOPTIONS", options), ("PGTZ", "Asia/Tokyo"), ("PGGEQO", "Default")];
        let found = resolve(Some("shop"), &variables).unwrap().settings;
        let found: Vec<_> = found.iter().map(|(name, value)| format!("{name}={value}")).collect();
        assert_eq!(found, ["app.plan_tier=2", "app.user=ann lee", "timezone=Asia/Tokyo"]);
    }

    #[test]
    fn the_old_demand_for_tls_holds_unless_sslmode_is_given() {
        let mode = |db, variables| resolve(Some(db), variables).unwrap().get("sslmode").map(str::to_owned);
        assert_eq!(mode("host=a", &[("PGREQUIRESSL", "1")]).unwrap(), "require");
        assert_eq!(mode("host=a requiressl=1", &[]).unwrap(), "require");
        assert_eq!(
            mode("host=a", &[("PGREQUIRESSL", "1"), ("PGSSLMODE", "verify-ca")]).unwrap(),
            "verify-ca"
        );
        assert_eq!(mode("host=a requiressl=0", &[]), None);
    }

    #[test]
    fn bad_options_are_named_without_their_values() {
        for (text, named) in [
            ("postgres://u:hunter2/d", "port"),
            ("host=a,b,c port=1,2", "differ in length"),
            ("host=a connect_timeout=hunter2", "connect_timeout"),
            ("host=a channel_binding=hunter2", "channel_binding"),
            ("host=a require_auth=md5", "require_auth"),
        ] {
            let error = resolve(Some(text), &[]).map(drop).unwrap_err().to_string();
            assert!(error.contains(named) && !error.contains("hunter2"), "{error}");
        }
    }
}
