//! Nothing run on a fork reaches outside it.

use afs_core::{Call, ErrorKind};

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
        let before = definition(&clone);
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
            ask(&*fork, "CREATE INDEX by_n ON sale (n)").await.unwrap();
            assert_eq!(neighbour.psql(TOUCHES), "0|f", "{}", fork.info().method);
        }
        assert_eq!(definition(&clone), before);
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

/// An imitation of pg_net, and a webhook on it. The sequence shows every attempt, even one that was rolled back.
const WEBHOOKS: &str = "
    CREATE SCHEMA net; CREATE TABLE net.http_request_queue (id bigserial, body jsonb);
    CREATE FUNCTION net.http_post(body jsonb) RETURNS bigint LANGUAGE plpgsql AS
        'DECLARE n bigint; BEGIN INSERT INTO net.http_request_queue (body) VALUES (body) RETURNING id INTO n; RETURN n; END';
    GRANT USAGE ON SCHEMA net TO PUBLIC; GRANT ALL ON net.http_request_queue, net.http_request_queue_id_seq TO PUBLIC;
    SELECT current_database() AS db \\gset
    CREATE ROLE :db LOGIN; GRANT CREATE ON SCHEMA public TO :db; SET ROLE :db;
    CREATE TABLE shop (id int PRIMARY KEY); INSERT INTO shop VALUES (1);
    CREATE TABLE sale (shop_id int REFERENCES shop ON DELETE CASCADE); INSERT INTO sale VALUES (1);
    CREATE TABLE hook (request_id bigint NOT NULL);
    CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS
        'BEGIN INSERT INTO hook VALUES (net.http_post(to_jsonb(OLD))); RETURN NULL; END';
    CREATE TRIGGER tell AFTER INSERT OR UPDATE OR DELETE ON sale FOR EACH ROW EXECUTE FUNCTION tell();";
const ATTEMPTS: &str = "SELECT is_called FROM net.http_request_queue_id_seq";

#[tokio::test]
async fn a_write_with_a_webhook_is_committed_to_a_clone_and_queues_nothing() {
    let (source, clone) = (TestDatabase::new(WEBHOOKS), TestDatabase::new(WEBHOOKS));
    let before = definition(&clone);
    let fork = fork_of(&source.url(), ForkOptions::existing(postgres(&clone.url()))).await;
    assert_eq!(ask(&*fork, "UPDATE sale SET shop_id = 1 RETURNING 'done'").await.unwrap(), "done");
    assert_eq!(clone.psql(ATTEMPTS), "f");
    for sql in ["SELECT net.http_post('1')", "INSERT INTO net.http_request_queue DEFAULT VALUES"] {
        assert!(ask(&*fork, sql).await.unwrap_err().message().contains("cut off on this AFS fork"), "{sql}");
    }
    let (session, sale) =
        (fork.connect(&Application::default()).await.unwrap(), [TableName::new("public", "sale")]);
    let update = Call::new(afs_sql::read_statement("UPDATE sale SET shop_id = 1").unwrap().statement, LIMIT);
    let catalog = session.catalog(Some(&sale)).await.unwrap();
    crate::workload::make_room_on_pages(&*session, &update, None, &catalog).await.unwrap();
    assert_eq!(clone.psql("SELECT count(*) FROM hook"), "1");
    fork.delete().await.unwrap();
    assert_eq!(definition(&clone), before);
    assert_eq!(clone.psql("UPDATE sale SET shop_id = 1; SELECT count(*) FROM net.http_request_queue"), "1");
}

#[tokio::test]
async fn a_role_that_cannot_cut_a_way_out_runs_only_what_cannot_reach_it() {
    let setup = format!(
        "{WEBHOOKS}
        CREATE FUNCTION ping() RETURNS bigint STABLE RETURN net.http_post('1');
        CREATE FUNCTION anything(q text) RETURNS void LANGUAGE plpgsql AS 'BEGIN EXECUTE q; END';
        CREATE VIEW pinged AS SELECT ping(); CREATE MATERIALIZED VIEW kept AS TABLE pinged WITH NO DATA;
        CREATE TABLE by_default (n bigint DEFAULT ping());
        CREATE DOMAIN checked AS int CHECK (ping() > 0); CREATE TABLE by_domain (n checked);
        CREATE TABLE by_policy (n int); CREATE POLICY p ON by_policy USING (ping() > 0);
        ALTER TABLE by_policy ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        CREATE TABLE by_truncate (n int);
        CREATE TRIGGER tell AFTER TRUNCATE ON by_truncate EXECUTE FUNCTION tell();
        CREATE TABLE http_post (n int);
        RESET ROLE; CREATE EXTENSION dblink; CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE net.shop (word text) SERVER files OPTIONS (program 'echo hello');"
    );
    let (source, clone) = (TestDatabase::new(&setup), TestDatabase::new(&setup));
    let forks = provider(&source.url(), ForkOptions::existing(postgres(&clone.url_as(clone.name()))));
    let fork = forks.create(&ForkRequest::default()).await.unwrap();
    let session = fork.connect(&Application::default()).await.unwrap();
    for sql in [
        "UPDATE sale SET shop_id = 1",
        "DELETE FROM shop",
        "TABLE pinged",
        "TABLE by_policy",
        "TABLE net.shop",
        "INSERT INTO by_default DEFAULT VALUES",
        "INSERT INTO by_domain VALUES (1)",
        "INSERT INTO net.http_request_queue DEFAULT VALUES",
        "SELECT dblink_get_connections()",
        "SELECT anything('SELECT pi' || 'ng()')",
    ] {
        assert_eq!(session.explain(&call(sql)).await.unwrap_err().kind(), ErrorKind::Refused, "{sql}");
        assert_eq!(session.execute(sql, LIMIT).await.unwrap_err().kind(), ErrorKind::Refused, "{sql}");
    }
    for sql in ["REFRESH MATERIALIZED VIEW kept", "CREATE MATERIALIZED VIEW more AS TABLE pinged"] {
        assert_eq!(session.execute(sql, LIMIT).await.unwrap_err().kind(), ErrorKind::Refused, "{sql}");
    }
    let emptied = session.empty(&[TableName::new("public", "by_truncate")], LIMIT).await;
    assert_eq!(emptied.unwrap_err().kind(), ErrorKind::Refused);
    // Near misses: a read fires no trigger, and a name in another schema is another thing.
    for sql in
        ["TABLE sale", "INSERT INTO shop VALUES (2)", "TABLE by_default", "TABLE net.http_request_queue"]
    {
        session.time(&call(sql)).await.unwrap();
        session.execute(sql, LIMIT).await.unwrap();
    }
    session.execute("CREATE INDEX by_shop ON public.sale (shop_id)", LIMIT).await.unwrap();
    fork.delete().await.unwrap();

    let mut request = ForkRequest::default();
    request.calls = vec![call("DELETE FROM shop"), call("TABLE sale")];
    forks.create(&request).await.unwrap().delete().await.unwrap();
    (request.calls, request.generates_rows) = (vec![call("TABLE sale")], true);
    let error = forks.create(&request).await.err().unwrap();
    assert!(error.message().contains("a row generated to test it, can reach"), "{error}");
    // The hint leads somewhere.
    assert!(error.hint().unwrap().contains("--fork copy"));
    request.tables = needing(&["sale"]).tables;
    provider(&source.url_as(source.name()), ForkOptions::copy()).create(&request).await.unwrap();

    clone.psql(
        "CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM public.ping(); END';
         CREATE EVENT TRIGGER on_ddl ON ddl_command_end WHEN TAG IN ('CREATE INDEX') EXECUTE FUNCTION on_ddl()",
    );
    assert!(forks.create(&ForkRequest::default()).await.err().unwrap().message().contains("event trigger"));
    assert_eq!(clone.psql(ATTEMPTS), "f");
}
