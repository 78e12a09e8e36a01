//! The provider against the loopback stand-in.

use std::time::Duration;

use afs_bench::conformance;
use afs_core::{
    Application, Call, Database, Error, ErrorKind, Fork, ForkProvider, ForkRequest, ForkState, Progress,
    Statement, StatementKind,
};
use afs_postgres::Postgres;
use serde_json::json;
use tempfile::TempDir;

use crate::journal::{Entry, Record};
use crate::testing::{FakeTiger, Fate, Fault, use_certificate};
use crate::{Origin, TigerForks, TigerOptions};

struct Rig {
    tiger: FakeTiger,
    journal: TempDir,
}

impl Rig {
    fn new() -> Self {
        let tiger = FakeTiger::start("CREATE TABLE sale AS SELECT 1 AS n");
        Self { tiger, journal: tempfile::tempdir().unwrap() }
    }

    fn with(&self, options: TigerOptions) -> TigerForks {
        TigerForks::new(Postgres::new(Some(&self.tiger.url())).unwrap(), options, self.journal.path())
            .unwrap()
    }

    async fn fork(&self, options: TigerOptions) -> Box<dyn Fork> {
        self.with(options).create(&ForkRequest::default()).await.unwrap()
    }

    async fn failure(&self, options: TigerOptions) -> Error {
        self.with(options).create(&ForkRequest::default()).await.err().expect("no fork should be made")
    }

    fn records(&self) -> Vec<Record> {
        Entry::all(self.journal.path()).unwrap().into_iter().map(|entry| entry.record).collect()
    }

    #[track_caller]
    fn assert_nothing_left(&self) {
        assert_eq!((self.tiger.forks(), self.records().len()), (vec![], 0));
    }
}

async fn sales(fork: &dyn Database) -> String {
    let session = fork.connect(&Application::default()).await.unwrap();
    session
        .query("SELECT count(*) FROM sale", Duration::from_secs(60))
        .await
        .unwrap()
        .remove(0)
        .remove(0)
        .unwrap()
}

#[tokio::test]
async fn forks_of_now_of_the_snapshot_and_of_a_moment_run_side_by_side() {
    let rig = Rig::new();
    let moment =
        rig.tiger.psql("INSERT INTO sale VALUES (2); SELECT clock_timestamp(); INSERT INTO sale VALUES (3)");
    let from = |origin| rig.fork(rig.tiger.options().origin(origin));
    let (now, snapshot, then) =
        tokio::join!(from(Origin::Now), from(Origin::LastSnapshot), from(moment.parse().unwrap()));
    assert_eq!([sales(&*now).await, sales(&*snapshot).await, sales(&*then).await], ["3", "1", "2"]);

    let forks = rig.with(rig.tiger.options());
    assert_eq!(
        forks.list().await.unwrap().iter().map(|fork| fork.state).collect::<Vec<_>>(),
        [ForkState::InUse; 3]
    );
    assert_eq!(forks.clean().await.unwrap(), []);
    now.delete().await.unwrap();
    drop((snapshot, then));
    rig.assert_nothing_left();
}

#[tokio::test]
async fn wrong_keys_and_ids_are_named_and_cost_nothing() {
    let rig = Rig::new();
    let error = rig.failure(rig.tiger.options_with("wrong-secret")).await.to_string();
    assert!(
        error.contains("401") && error.contains("TIGER_SECRET_KEY") && !error.contains("wrong-secret"),
        "{error}"
    );
    let other = || Some("other".to_owned());
    let error = rig.failure(TigerOptions { project: other(), ..rig.tiger.options() }).await.to_string();
    assert!(error.contains("404") && error.contains("TIGER_PROJECT_ID"), "{error}");
    let error = rig.failure(TigerOptions { service: other(), ..rig.tiger.options() }).await;
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::Input, "TIGER_SERVICE_ID is other, but the source is the service source1")
    );
    rig.tiger.spoil("fork", Fault::Status(404), 1);
    assert!(rig.failure(rig.tiger.options()).await.message().contains("404"));
    assert_eq!(rig.tiger.requests("fork"), 1);
    rig.assert_nothing_left();
}

#[tokio::test]
async fn rate_limits_and_passing_faults_are_ridden_out() {
    let rig = Rig::new();
    for (kind, status) in
        [("list", 500), ("fork", 429), ("show", 500), ("show", 429), ("show", 404), ("delete", 503)]
    {
        rig.tiger.spoil(kind, Fault::Status(status), 2);
    }
    let fork = rig.fork(rig.tiger.options()).await;
    assert_eq!((rig.tiger.forks().len(), rig.tiger.requests("fork")), (1, 3));
    fork.delete().await.unwrap();
    rig.assert_nothing_left();

    rig.tiger.spoil("fork", Fault::Status(429), 7);
    assert!(rig.failure(rig.tiger.options()).await.message().contains("429"));
    rig.assert_nothing_left();
}

#[tokio::test]
async fn a_request_whose_answer_was_lost_is_never_sent_again() {
    let rig = Rig::new();
    rig.tiger.spoil("fork", Fault::LostAnswer, 1);
    let fork = rig.fork(rig.tiger.options()).await;
    assert_eq!(
        (sales(&*fork).await.as_str(), rig.tiger.requests("fork"), rig.tiger.requests("password")),
        ("1", 1, 1)
    );
    drop(fork);
    rig.assert_nothing_left();

    rig.tiger.spoil("fork", Fault::Status(500), 1);
    let error = rig.failure(rig.tiger.options()).await;
    assert_eq!(error.message(), "Tiger Cloud answered 500 Internal Server Error: no reason given");
    assert_eq!(rig.tiger.requests("fork"), 2);
    // The fork may yet appear, and then it is found by its record.
    let name = rig.records().remove(0).name;
    assert_eq!(rig.with(rig.tiger.options()).clean().await.unwrap(), []);
    rig.tiger.add_stranger(&name);
    assert_eq!(rig.with(rig.tiger.options()).clean().await.unwrap()[0].id, name);
    rig.assert_nothing_left();
}

#[tokio::test]
async fn a_fork_that_fails_or_never_gets_ready_or_is_not_waited_for_is_deleted() {
    let rig = Rig::new();
    rig.tiger.set_fate(Fate::Fails);
    assert!(rig.failure(rig.tiger.options()).await.message().ends_with("its status is FAILED"));
    rig.assert_nothing_left();

    rig.tiger.set_fate(Fate::NeverReady);
    let error = rig.failure(rig.tiger.options().ready_timeout(Duration::from_millis(200))).await;
    assert!(error.message().ends_with("was not ready after 200 ms (CONFIGURING)"), "{error}");
    rig.assert_nothing_left();

    let asked = async {
        while rig.tiger.forks().is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        assert_eq!(rig.records().len(), 1);
    };
    tokio::select! {
        _ = rig.fork(rig.tiger.options()) => unreachable!("it never gets ready"),
        () = asked => {}
    }
    rig.assert_nothing_left();
}

#[tokio::test]
async fn a_fork_that_could_not_be_deleted_is_cleaned_later_and_a_stranger_s_is_not() {
    let rig = Rig::new();
    let stranger = "afs-20251105-183000-0123456789ab";
    rig.tiger.add_stranger(stranger);
    let fork = rig.fork(rig.tiger.options()).await;
    let name = fork.info().id.clone();
    let record = std::fs::read_to_string(rig.journal.path().join(format!("{name}.json"))).unwrap();
    assert!(!record.contains("password") && !record.contains("key"), "{record}");

    rig.tiger.spoil("delete", Fault::Status(500), 7);
    assert!(fork.delete().await.unwrap_err().message().contains("may still be billed"));
    let forks = rig.with(rig.tiger.options());
    let listed = forks.list().await.unwrap();
    assert_eq!(
        listed.iter().map(|fork| (&fork.id, fork.state)).collect::<Vec<_>>(),
        [(&name, ForkState::Abandoned)]
    );
    assert_eq!(forks.clean().await.unwrap(), listed);
    assert_eq!((rig.tiger.forks(), rig.records().len()), (vec![stranger.to_owned()], 0));
}

#[tokio::test]
async fn a_service_is_found_by_any_of_its_addresses() {
    let rig = Rig::new();
    let here = json!({ "host": "127.0.0.1", "port": rig.tiger.server().port() });
    let elsewhere = json!({ "host": "db.test", "port": 5432 });
    for (field, value, is_found) in [
        ("connection_pooler", json!({ "endpoint": here }), true),
        ("vpc_endpoint", here.clone(), true),
        ("vpcEndpoint", here.clone(), true),
        ("read_replica_sets", json!([{ "endpoint": elsewhere }, { "endpoint": here }]), true),
        ("read_replica_sets", json!([{ "connection_pooler": { "endpoint": here } }]), true),
        ("connection_pooler", json!({ "endpoint": { "host": "127.0.0.1", "port": 1 } }), false),
    ] {
        rig.tiger.list_source_with(json!({ "endpoint": elsewhere, field: value }));
        rig.tiger.set_fate(Fate::Fails);
        let error = rig.failure(rig.tiger.options()).await;
        assert_eq!(error.message().ends_with("its status is FAILED"), is_found, "{field}: {error}");
    }
}

#[tokio::test]
async fn a_fork_s_certificate_is_waited_for_unless_none_could_pass() {
    let rig = Rig::new();
    let make = r#"set -e; key='-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
        openssl req -x509 $key -subj /CN=authority -keyout ca.key -out ca.crt
        openssl req -x509 $key -subj /CN=127.0.0.1 -keyout self.key -out self.crt
        echo 'subjectAltName = IP:127.0.0.1' > names
        openssl req $key -subj /CN=service -keyout server.key |
            openssl x509 -req -CA ca.crt -CAkey ca.key -CAcreateserial -extfile names -out server.crt
        chmod 600 *.key; chown "$(stat -c %u .)" *.key *.crt *.srl names"#;
    let data = rig.tiger.server().data_folder();
    assert!(
        std::process::Command::new("sh")
            .args(["-c", make])
            .current_dir(&data)
            .output()
            .unwrap()
            .status
            .success()
    );
    let trusting = |root: &str| {
        let url =
            format!("{}?sslmode=verify-full&sslrootcert={}", rig.tiger.url(), data.join(root).display());
        TigerForks::new(Postgres::new(Some(&url)).unwrap(), rig.tiger.options(), rig.journal.path()).unwrap()
    };

    use_certificate(rig.tiger.server(), "self");
    let error = trusting("self.crt").create(&ForkRequest::default()).await.err().unwrap();
    assert_eq!((error.kind(), rig.tiger.requests("fork")), (ErrorKind::Refused, 0), "{error}");

    use_certificate(rig.tiger.server(), "server");
    rig.tiger.set_fate(Fate::SelfSigned);
    let (sender, mut events) = tokio::sync::mpsc::unbounded_channel();
    let mut request = ForkRequest::default();
    request.progress = Progress::new(move |event| drop(sender.send(format!("{event:?}"))));
    let authority = async {
        while !events.recv().await.unwrap().contains("signed certificate") {}
        // Longer than a fork gets for any other failure to connect.
        tokio::time::sleep(Duration::from_secs(3)).await;
        rig.tiger.sign_forks();
    };
    let forks = trusting("ca.crt");
    let (fork, ()) = tokio::join!(async { forks.create(&request).await.unwrap() }, authority);
    assert_eq!(sales(&*fork).await, "1");
}

#[tokio::test]
async fn a_way_out_that_cannot_be_cut_is_found_before_a_fork_is_billed() {
    let rig = Rig::new();
    rig.tiger.psql("\\connect tsdb postgres\nCREATE EXTENSION dblink");
    let asking = |sql| {
        let mut request = ForkRequest::default();
        request.calls = vec![Call::new(Statement::new(sql, StatementKind::Select), Duration::from_secs(60))];
        request
    };
    let forks = rig.with(rig.tiger.options());
    let error = forks.create(&asking("SELECT dblink_get_connections() FROM sale")).await.err().unwrap();
    assert_eq!((error.kind(), rig.tiger.requests("fork")), (ErrorKind::Refused, 0), "{error}");
    assert_eq!(sales(&*forks.create(&asking("TABLE sale")).await.unwrap()).await, "1");
}

#[tokio::test]
async fn it_conforms() {
    let rig = Rig { tiger: FakeTiger::start(conformance::FIXTURE), journal: tempfile::tempdir().unwrap() };
    let source = Postgres::new(Some(&rig.tiger.url())).unwrap();
    conformance::check_provider(&rig.with(rig.tiger.options()), &source).await.unwrap();
    rig.assert_nothing_left();
}

#[test]
fn a_service_with_null_fields_is_still_read() {
    let json =
        r#"{"service_id": "a", "name": null, "status": null, "endpoint": {"host": null, "port": null}}"#;
    let service: crate::api::Service = serde_json::from_str(json).unwrap();
    assert_eq!((service.service_id.as_str(), service.status.as_str()), ("a", ""));
}
