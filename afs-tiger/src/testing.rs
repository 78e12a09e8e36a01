//! A stand-in for Tiger Cloud on the loopback interface, for tests. It follows the API as the official client
//! uses it, and its forks are real: PostgreSQL servers restored from base backups and archived WAL.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

pub use afs_postgres::testing::wait_until;
use afs_postgres::{PrivateServer, ServerOptions, testing};
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{HeaderMap, Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::TigerOptions;

/// The secret key that it accepts.
pub const SECRET_KEY: &str = "s3cret-key";
const PUBLIC_KEY: &str = "public-key";
const AUTHORIZATION: &str = "Basic cHVibGljLWtleTpzM2NyZXQta2V5";
const PROJECT: &str = "project1";
const SOURCE: &str = "source1";

/// What goes wrong with one request.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// It is turned down with this status. A 5xx has no body.
    Status(u16),
    /// It is carried out, and then answered with a 500 that has no body.
    LostAnswer,
}

/// What becomes of the forks that are asked for.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fate {
    /// They work.
    #[default]
    Ready,
    /// They stay `CONFIGURING`.
    NeverReady,
    /// They become `FAILED`.
    Fails,
    /// They are of the present, whatever time was asked for.
    IgnoresTime,
    /// They are of the last snapshot, whatever was asked for.
    Stale,
    /// They have the certificate `self.crt` of the source's data folder, until [`FakeTiger::sign_forks`].
    SelfSigned,
}

struct Service {
    id: String,
    name: String,
    status: &'static str,
    server: Option<Arc<PrivateServer>>,
}

#[derive(Default)]
struct Books {
    services: Vec<Service>,
    requests: Vec<String>,
    faults: VecDeque<(String, Fault)>,
    fate: Fate,
    /// More fields of the source's service.
    more: serde_json::Map<String, Value>,
}

struct Cloud {
    source: Arc<PrivateServer>,
    snapshot: TempDir,
    books: Mutex<Books>,
}

/// One project with one service, whose role is `tsdbadmin` and whose database is `tsdb`.
pub struct FakeTiger {
    cloud: Arc<Cloud>,
    api_url: String,
    _stop: tokio::sync::oneshot::Sender<()>,
}

impl FakeTiger {
    /// Starts the service, fills it by a psql script, and takes its snapshot.
    pub fn start(setup_sql: &str) -> Self {
        let archive = "mkdir -p ../run/wal && cp %p ../run/next && mv ../run/next ../run/wal/%f";
        let source = testing::start(
            server_options().setting("archive_mode", "on").setting("archive_command", archive),
        );
        let role = "CREATE ROLE tsdbadmin LOGIN CREATEDB CREATEROLE PASSWORD 'source-password'";
        run(
            &source,
            &format!("{role}; CREATE DATABASE tsdb OWNER tsdbadmin;\n\\connect tsdb tsdbadmin\n{setup_sql}"),
        );
        let service = Service {
            id: SOURCE.into(),
            name: "shop".into(),
            status: "READY",
            server: Some(Arc::clone(&source)),
        };
        let books = Mutex::new(Books { services: vec![service], ..Books::default() });
        let cloud = Arc::new(Cloud { snapshot: base_backup(&source), source, books });

        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a free port");
        let api_url = format!("http://{}/public/api/v1", listener.local_addr().expect("its address"));
        let router = Router::new().fallback(answer).with_state(Arc::clone(&cloud));
        let (stop, stopped) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            afs_postgres::finish_blocking(async {
                listener.set_nonblocking(true).expect("a socket");
                let serving =
                    axum::serve(tokio::net::TcpListener::from_std(listener).expect("a socket"), router);
                tokio::select! { _ = serving.into_future() => Ok(()), _ = stopped => Ok(()) }
            })
        });
        Self { cloud, api_url, _stop: stop }
    }

    /// The source's URL.
    pub fn url(&self) -> String {
        format!("postgresql://tsdbadmin:source-password@127.0.0.1:{}/tsdb", self.cloud.source.port())
    }

    /// Runs a script on the source.
    pub fn psql(&self, sql: &str) -> String {
        run(&self.cloud.source, &format!("\\connect tsdb tsdbadmin\n{sql}"))
    }

    /// The source's server.
    pub fn server(&self) -> &PrivateServer {
        &self.cloud.source
    }

    /// Has the source listed with these fields in place of its own.
    pub fn list_source_with(&self, fields: Value) {
        self.cloud.books().more = serde_json::from_value(fields).expect("an object");
    }

    /// Gives each fork its source's certificate.
    pub fn sign_forks(&self) {
        for server in self.cloud.books().services.iter().filter_map(|service| service.server.as_ref()) {
            use_certificate(server, "server");
        }
    }

    /// Options that lead here, with these keys.
    pub fn options_with(&self, secret_key: &str) -> TigerOptions {
        let (api_url, poll_interval) = (self.api_url.clone(), Duration::from_millis(40));
        TigerOptions { api_url, poll_interval, ..TigerOptions::new(PUBLIC_KEY, secret_key) }
    }

    /// Options that lead here.
    pub fn options(&self) -> TigerOptions {
        self.options_with(SECRET_KEY)
    }

    /// The variables that lead here.
    pub fn environment(&self) -> [(&'static str, &str); 5] {
        [
            ("TIGER_API_URL", &self.api_url),
            ("TIGER_PUBLIC_KEY", PUBLIC_KEY),
            ("TIGER_SECRET_KEY", SECRET_KEY),
            ("TIGER_PROJECT_ID", PROJECT),
            ("TIGER_SERVICE_ID", SOURCE),
        ]
    }

    /// Spoils the next `times` requests of a kind: `projects`, `list`, `show`, `fork`, `password` or `delete`.
    pub fn spoil(&self, kind: &str, fault: Fault, times: usize) {
        self.cloud.books().faults.extend(std::iter::repeat_n((kind.to_owned(), fault), times));
    }

    /// Decides what becomes of forks from now on.
    pub fn set_fate(&self, fate: Fate) {
        self.cloud.books().fate = fate;
    }

    /// Adds somebody else's fork.
    pub fn add_stranger(&self, name: &str) {
        self.cloud.books().services.push(Service {
            id: "stranger".into(),
            name: name.into(),
            status: "READY",
            server: None,
        });
    }

    /// How many requests of a kind have come.
    pub fn requests(&self, kind: &str) -> usize {
        self.cloud.books().requests.iter().filter(|request| *request == kind).count()
    }

    /// The names of the forks that would be billed.
    pub fn forks(&self) -> Vec<String> {
        self.cloud
            .books()
            .services
            .iter()
            .filter(|service| service.id != SOURCE)
            .map(|service| service.name.clone())
            .collect()
    }
}

async fn answer(
    State(cloud): State<Arc<Cloud>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    if headers.get(header::AUTHORIZATION).is_none_or(|given| given != AUTHORIZATION) {
        return refuse(401, "invalid credentials");
    }
    let path: Vec<_> = uri.path().trim_start_matches("/public/api/v1/").split('/').collect();
    let (kind, id) = match (method.as_str(), path.as_slice()) {
        ("GET", ["projects"]) => ("projects", SOURCE),
        ("GET", ["projects", PROJECT, "services"]) => ("list", SOURCE),
        ("GET", ["projects", PROJECT, "services", id]) => ("show", *id),
        ("DELETE", ["projects", PROJECT, "services", id]) => ("delete", *id),
        ("POST", ["projects", PROJECT, "services", id, "forkService"]) => ("fork", *id),
        ("POST", ["projects", PROJECT, "services", id, "updatePassword"]) => ("password", *id),
        _ => return refuse(404, "project not found"),
    };
    let mut books = cloud.books();
    books.requests.push(kind.to_owned());
    let fault =
        books.faults.iter().position(|(spoiled, _)| spoiled == kind).and_then(|at| books.faults.remove(at));
    let body = serde_json::from_slice(&body).unwrap_or_default();
    match fault {
        None => cloud.carry_out(&mut books, kind, id, body),
        Some((_, Fault::Status(status))) => refuse(status, "try again later"),
        Some((_, Fault::LostAnswer)) => {
            cloud.carry_out(&mut books, kind, id, body);
            refuse(500, "")
        }
    }
}

fn refuse(status: u16, message: &str) -> Response {
    let status = StatusCode::from_u16(status).expect("a status");
    if status.is_server_error() {
        return status.into_response();
    }
    (status, Json(json!({ "code": status.as_str(), "message": message }))).into_response()
}

impl Cloud {
    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("no request has panicked")
    }

    fn carry_out(self: &Arc<Self>, books: &mut Books, kind: &str, id: &str, body: Value) -> Response {
        let Some(at) = books.services.iter().position(|service| service.id == id) else {
            return refuse(404, "service not found");
        };
        match kind {
            "projects" => Json(json!([{ "id": PROJECT, "name": "Shop" }])).into_response(),
            "list" => {
                let mut listed: Vec<_> = books.services.iter().map(Service::shown).collect();
                listed[0].as_object_mut().expect("a service").extend(books.more.clone());
                Json(listed).into_response()
            }
            "show" if books.services[at].status == "DELETING" => {
                Json(books.services.remove(at).shown()).into_response()
            }
            "show" => Json(books.services[at].shown()).into_response(),
            "delete" => {
                (books.services[at].status, books.services[at].server) = ("DELETING", None);
                StatusCode::ACCEPTED.into_response()
            }
            "password" => {
                set_password(
                    books.services[at].server.as_ref().expect("it is ready"),
                    body["password"].as_str().expect("a password"),
                );
                StatusCode::NO_CONTENT.into_response()
            }
            _ => self.accept_fork(books, body),
        }
    }

    fn accept_fork(self: &Arc<Self>, books: &mut Books, body: Value) -> Response {
        let (name, time) = (body["name"].as_str().unwrap_or_default(), body["target_time"].as_str());
        let valid = matches!(
            (body["fork_strategy"].as_str(), time),
            (Some("NOW" | "LAST_SNAPSHOT"), None) | (Some("PITR"), Some(_))
        );
        if !valid || !(1..=128).contains(&name.len()) {
            return refuse(400, "invalid request");
        }
        let (id, fate) = (format!("fork{}", books.requests.len()), books.fate);
        let status = if fate == Fate::Fails { "FAILED" } else { "CONFIGURING" };
        let service = Service { id: id.clone(), name: name.to_owned(), status, server: None };
        let (mut shown, password) = (service.shown(), format!("password-of-{id}"));
        (shown["status"], shown["initial_password"]) = ("QUEUED".into(), password.as_str().into());
        books.services.push(service);
        if !matches!(fate, Fate::Fails | Fate::NeverReady) {
            let cloud = Arc::clone(self);
            std::thread::spawn(move || {
                let server = cloud.restore(&body, fate);
                set_password(&server, &password);
                if fate == Fate::SelfSigned {
                    use_certificate(&server, "self");
                }
                let mut books = cloud.books();
                if let Some(service) =
                    books.services.iter_mut().find(|service| service.id == id && service.status != "DELETING")
                {
                    (service.status, service.server) = ("READY", Some(server));
                }
            });
        }
        (StatusCode::ACCEPTED, Json(shown)).into_response()
    }

    fn restore(&self, request: &Value, fate: Fate) -> Arc<PrivateServer> {
        if fate == Fate::Stale || request["fork_strategy"] == "LAST_SNAPSHOT" {
            return testing::start(server_options().restore(self.snapshot.path()));
        }
        let Some(time) = request["target_time"].as_str().filter(|_| fate != Fate::IgnoresTime) else {
            return testing::start(server_options().restore(base_backup(&self.source).path()));
        };
        // Recovery stops at the first commit after its target, so the archive must hold one.
        let last = run(
            &self.source,
            "SELECT txid_current() \\gset\nSET synchronous_commit = on; SELECT pg_walfile_name(pg_switch_wal())",
        );
        let archive = self.source.socket_folder().join("wal");
        wait_until(|| archive.join(&last).exists());
        let backup = tempfile::tempdir().expect("a folder");
        let copied = std::process::Command::new("cp")
            .arg("-R")
            .arg(self.snapshot.path().join("."))
            .arg(backup.path())
            .status();
        assert!(copied.is_ok_and(|status| status.success()));
        std::fs::write(backup.path().join("recovery.signal"), "").expect("room for the backup");
        let options = server_options()
            .restore(backup.path())
            .setting("restore_command", format!("cp {}/%f %p", archive.display()))
            .setting("recovery_target_time", time.replace('T', " ").replace('Z', "+00"))
            .setting("recovery_target_action", "promote");
        let server = testing::start(options);
        wait_until(|| run(&server, "SELECT pg_is_in_recovery()") == "f");
        server
    }
}

impl Service {
    fn shown(&self) -> Value {
        json!({
            "service_id": self.id,
            "name": self.name,
            "status": self.status,
            "endpoint": self.server.as_ref().map(|server| json!({ "host": "127.0.0.1", "port": server.port() })),
            "forked_from": (self.id != SOURCE).then(|| json!({ "project_id": PROJECT, "service_id": SOURCE })),
        })
    }
}

fn server_options() -> ServerOptions {
    ServerOptions::default().loopback()
}

fn run(server: &PrivateServer, sql: &str) -> String {
    testing::psql(server.programs(), &server.url("postgres"), sql).unwrap_or_else(|error| panic!("{error}"))
}

fn set_password(server: &PrivateServer, password: &str) {
    run(server, &format!("ALTER ROLE tsdbadmin PASSWORD {}", afs_core::quote_literal(password)));
}

/// Has a server show `NAME.crt` of its data folder.
pub fn use_certificate(server: &PrivateServer, name: &str) {
    run(
        server,
        &format!(
            "ALTER SYSTEM SET ssl = on; ALTER SYSTEM SET ssl_cert_file = '{name}.crt';
             ALTER SYSTEM SET ssl_key_file = '{name}.key'; SELECT pg_reload_conf()"
        ),
    );
    wait_until(|| run(server, "SHOW ssl; SHOW ssl_cert_file") == format!("on\n{name}.crt"));
}

fn base_backup(server: &PrivateServer) -> TempDir {
    let backup = tempfile::tempdir().expect("a folder");
    let mut command = server.programs().command("pg_basebackup");
    command.args([
        "--checkpoint=fast",
        "--no-sync",
        "--no-manifest",
        "--dbname",
        &server.url("postgres"),
        "--pgdata",
    ]);
    assert!(command.arg(backup.path()).output().is_ok_and(|output| output.status.success()));
    backup
}
