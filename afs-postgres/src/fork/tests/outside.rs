//! Nothing run on a fork reaches outside it.

use afs_core::ErrorKind;

use super::*;

const NEIGHBOUR: &str =
    "CREATE TABLE log (id serial); CREATE VIEW ticket AS SELECT nextval('log_id_seq') AS n";
const TOUCHES: &str = "SELECT count(*), (SELECT is_called FROM log_id_seq) FROM log";

fn wired_to(neighbour: &TestDatabase) -> String {
    let (host, name) = (neighbour.server().socket_folder().display().to_string(), neighbour.name());
    let (port, link) = (neighbour.server().port(), neighbour.url());
    format!(
        "CREATE EXTENSION dblink; CREATE EXTENSION postgres_fdw; CREATE EXTENSION file_fdw;
        CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{host}', port '{port}', dbname '{name}');
        CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (user 'postgres', password 'hunter2');
        CREATE FOREIGN TABLE ticket (n bigint) SERVER far;
        CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE greeting (word text) SERVER files OPTIONS (program 'echo hello');
        CREATE TABLE sale (n int);
        CREATE FUNCTION tell() RETURNS text LANGUAGE sql
            RETURN dblink_exec('{link}', 'INSERT INTO log DEFAULT VALUES');
        CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.tell(); RETURN NEW; END';
        CREATE TRIGGER audit AFTER INSERT ON sale FOR EACH ROW EXECUTE FUNCTION audit();
        CREATE FUNCTION export() RETURNS void LANGUAGE plpgsql AS $$BEGIN COPY sale TO PROGRAM 'cat'; END$$;
        CREATE FUNCTION harmless() RETURNS int LANGUAGE plpgsql AS $$BEGIN -- copy to 'archive'\n RETURN 1; END$$;
        CREATE SUBSCRIPTION feed CONNECTION '{link}' PUBLICATION none WITH (connect = false, slot_name = NONE);
        CREATE FUNCTION audit_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.tell(); END';
        CREATE EVENT TRIGGER audit_ddl ON ddl_command_start EXECUTE FUNCTION audit_ddl();"
    )
}

#[tokio::test]
async fn every_way_out_is_cut_on_every_kind_of_fork() {
    for make in [TestDatabase::new, TestDatabase::on_newest] {
        let neighbour = make(NEIGHBOUR);
        let (source, clone) = (make(&wired_to(&neighbour)), make(&wired_to(&neighbour)));
        for options in
            [ForkOptions::template(), ForkOptions::copy(), ForkOptions::existing(postgres(&clone.url()))]
        {
            let fork = fork_of(&source.url(), options).await;
            assert!(fork.info().warnings.concat().contains("The fork is cut off from"));
            for sql in [
                "TABLE ticket",
                "TABLE greeting",
                "INSERT INTO sale VALUES (1)",
                "SELECT tell()",
                "SELECT export()",
            ] {
                let error = ask(&*fork, sql).await.unwrap_err();
                let explained = error.message().contains("cut off on this AFS fork");
                assert!(explained || error.message().contains("user mapping not found"), "{sql}: {error}");
            }
            assert_eq!(
                ask(&*fork, "SELECT harmless(), count(*) FROM pg_user_mappings").await.unwrap(),
                "1|0"
            );
            ask(&*fork, "CREATE INDEX ON sale (n)").await.unwrap();
            assert_eq!(neighbour.psql(TOUCHES), "0|f", "{}", fork.info().method);
        }
        // The same statements do reach out from the source, which is as it was.
        source.psql("INSERT INTO sale VALUES (1); TABLE ticket");
        assert_eq!(neighbour.psql(TOUCHES), "1|t");
    }
}

#[tokio::test]
async fn a_template_fork_cannot_act_on_its_server() {
    let source = TestDatabase::new("");
    let fork = fork_of(&source.url(), ForkOptions::template()).await;
    let sql = "SELECT pg_cancel_backend(0)";
    assert_eq!(ask(&*fork, sql).await.unwrap_err().sqlstate(), Some("42883"));
    assert_eq!(source.psql(sql), "f");
}

#[tokio::test]
async fn a_role_that_cannot_cut_a_way_out_gets_a_copy_or_a_refusal() {
    let source = TestDatabase::on(
        &own_server(),
        r"CREATE EXTENSION dblink; CREATE ROLE keeper LOGIN CREATEDB;
        SELECT current_database() AS db \gset
        ALTER DATABASE :db OWNER TO keeper",
    );
    let error = refusal(&source.url_as("keeper"), ForkOptions::template(), &ForkRequest::default()).await;
    assert_eq!(error.kind(), ErrorKind::Refused);
    assert!(error.message().contains("the extension dblink can reach outside"), "{error}");
    assert_eq!(forks_on(&source), "");
    assert_eq!(fork_of(&source.url_as("keeper"), ForkOptions::default()).await.info().method, "copy");
}
