//! Tables whose rows lie in their heirs: by plain inheritance, and in an imitation of a hypertable.

use afs::{Change, Framework, Index, TuneOptions};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::*;

const METRICS: &str = "
CREATE SCHEMA _timescaledb_internal;
CREATE TABLE metrics (at int NOT NULL, device int NOT NULL, value float8);
CREATE INDEX metrics_at_idx ON metrics (at);
CREATE PROCEDURE add_chunk(n int, size int) LANGUAGE plpgsql AS $$
DECLARE chunk text := format('_timescaledb_internal._hyper_1_%s_chunk', n);
BEGIN
  EXECUTE format('CREATE TABLE %s (CHECK (at = %s)) INHERITS (metrics)', chunk, n);
  EXECUTE format('INSERT INTO %s SELECT %s, i %% 997, i FROM generate_series(1, %s) i', chunk, n, size);
  EXECUTE format('CREATE INDEX _hyper_1_%s_chunk_metrics_at_idx ON %s (at)', n, chunk);
END $$;
CALL add_chunk(1, 30000); CALL add_chunk(2, 30000); CALL add_chunk(3, 50);
ANALYZE;";

/// What TimescaleDB's manual and source say of indexes: they spread to the chunks, follow a rename and a drop, and
/// are not built concurrently.
const TIMESCALEDB: &str = "
CREATE SCHEMA timescaledb_information;
CREATE VIEW timescaledb_information.hypertables AS SELECT 'public'::name hypertable_schema, 'metrics'::name hypertable_name;
CREATE FUNCTION spread() RETURNS event_trigger LANGUAGE plpgsql AS $$
DECLARE command text;
BEGIN
  IF current_query() ~ 'INDEX CONCURRENTLY' THEN RAISE 'not supported on a hypertable'; END IF;
  IF tg_event = 'ddl_command_start' OR current_setting('imitation.busy', true) = 'on' THEN RETURN; END IF;
  PERFORM set_config('imitation.busy', 'on', true);
  FOR command IN
    WITH wanted AS (
      SELECT chunk.oid::regclass, chunk.relname || '_' || indexname AS name, substring(indexdef FROM ' USING .*') AS rest
      FROM pg_indexes, pg_inherits JOIN pg_class chunk ON chunk.oid = inhrelid WHERE tablename = 'metrics')
    SELECT format('DROP INDEX _timescaledb_internal.%I', indexname) FROM pg_indexes
    WHERE schemaname = '_timescaledb_internal' AND indexname NOT IN (SELECT name FROM wanted)
    UNION ALL SELECT format('CREATE INDEX IF NOT EXISTS %I ON %s %s', name, oid, rest) FROM wanted
  LOOP EXECUTE command; END LOOP;
  PERFORM set_config('imitation.busy', 'off', true);
END $$;
CREATE EVENT TRIGGER refuse ON ddl_command_start EXECUTE FUNCTION spread();
CREATE EVENT TRIGGER spread ON ddl_command_end WHEN TAG IN ('CREATE INDEX', 'ALTER INDEX', 'DROP INDEX') EXECUTE FUNCTION spread();";

const BY_DEVICE: &str = "SELECT at, value FROM metrics WHERE device = 7";
const PER_CHUNK: &str = "WITH (timescaledb.transaction_per_chunk)";
const ROTATE: &str = "DROP TABLE _timescaledb_internal._hyper_1_1_chunk; CALL add_chunk(4, 30000); ANALYZE";
const INDEXED: &str = "SELECT string_agg(tablename, ' ' ORDER BY tablename COLLATE \"C\") FROM pg_indexes WHERE indexdef ~ '\\(device'";

/// A way to the test's server that blanks out the one option which only the real extension can read.
fn without_the_option(site: &Site) -> (Target, TempDir, JoinSet<()>) {
    async fn carry(mut client: UnixStream, mut server: UnixStream) -> std::io::Result<()> {
        let ((mut from_client, mut to_client), (mut from_server, mut to_server)) =
            (client.split(), server.split());
        let up = async {
            let mut buffer = vec![0; 1 << 16];
            while let count @ 1.. = from_client.read(&mut buffer).await? {
                if let Some(at) =
                    buffer[..count].windows(PER_CHUNK.len()).position(|text| text == PER_CHUNK.as_bytes())
                {
                    buffer[at..at + PER_CHUNK.len()].fill(b' ');
                }
                to_server.write_all(&buffer[..count]).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = up => ended,
            ended = tokio::io::copy(&mut from_server, &mut to_client) => ended.map(drop),
        }
    }
    let (server, folder, mut task) = (site.database.server(), tempfile::tempdir().unwrap(), JoinSet::new());
    let socket = format!(".s.PGSQL.{}", server.port());
    let (listener, upstream) =
        (UnixListener::bind(folder.path().join(&socket)).unwrap(), server.socket_folder().join(socket));
    task.spawn(async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            connections.spawn(carry(client, UnixStream::connect(&upstream).await.unwrap()));
        }
    });
    let (host, port, name) = (folder.path().display(), server.port(), site.database.name());
    (Target::new(Some(&format!("host={host} port={port} user=postgres dbname={name}"))), folder, task)
}

async fn optimize(site: &Site, sql: &str) -> Optimization {
    let options = OptimizeOptions::default().kinds_named("index").unwrap().state_dir(None);
    afs::optimize(sql, &site.target(), &options).await.unwrap()
}

#[track_caller]
fn only_index(changes: &[Change]) -> &Index {
    let [Change::Index(index)] = changes else { panic!("{changes:#?}") };
    index
}

#[tokio::test]
async fn a_parent_is_indexed_with_all_of_its_heirs_as_they_are_by_then() {
    let site = Site::on(TestDatabase::new(METRICS));
    let result = optimize(&site, "SELECT m.value FROM metrics m WHERE device = 7 AND at < 3").await;
    let index = only_index(&result.winner.as_ref().unwrap().proposal.changes);
    assert_eq!((&*index.table.name, index.partitions.as_ref().unwrap().len()), ("metrics", 3));

    site.database.psql(ROTATE);
    let advice = Advice::from_optimization(&result).unwrap();
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    assert_eq!(site.database.psql(INDEXED), "_hyper_1_2_chunk _hyper_1_3_chunk _hyper_1_4_chunk metrics");
    site.database.psql("DROP TABLE _timescaledb_internal._hyper_1_3_chunk");
    assert!(expect(site.apply(&advice).await, ApplyStatus::Applied).steps.is_empty());
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert_eq!(site.database.psql(INDEXED), "");
}

#[tokio::test]
async fn an_heir_that_is_named_or_alone_lacks_the_index_gets_only_its_own() {
    let site = Site::on(TestDatabase::new(METRICS));
    let chunk = "_timescaledb_internal._hyper_1_2_chunk";
    let named = optimize(&site, &format!("SELECT value FROM {chunk} WHERE device = 7")).await;
    assert_eq!(only_index(&named.winner.unwrap().proposal.changes).table.to_string(), chunk);

    site.database.psql(&format!("DROP INDEX {chunk}_metrics_at_idx"));
    let lacking =
        site.result(BY_DEVICE, &["CREATE INDEX ON metrics (at)"], None).await.winner.unwrap().proposal;
    assert_eq!(lacking.setup, [format!("CREATE INDEX CONCURRENTLY _hyper_1_2_chunk_at_idx ON {chunk} (at)")]);
}

#[tokio::test]
async fn a_hypertable_is_one_table_from_the_proposal_to_the_rollback() {
    let site = Site::on(TestDatabase::new(&format!("{METRICS}{TIMESCALEDB}")));
    let result = optimize(&site, BY_DEVICE).await;
    let winner = &result.winner.as_ref().unwrap().proposal;
    assert_eq!(only_index(&winner.changes).table.name, "metrics");
    assert!(winner.setup.len() == 1 && winner.setup[0].ends_with(PER_CHUNK), "{:?}", winner.setup);

    site.database.psql(ROTATE);
    let (advice, before) = (Advice::from_optimization(&result).unwrap(), site.schema().await);
    let migration = afs::emit(&advice, Some(&site.target()), Framework::Sql, None).await.unwrap().file.text;
    assert!(migration.contains(PER_CHUNK) && !migration.contains("CONCURRENTLY"), "{migration}");

    let (target, _folder, _task) = without_the_option(&site);
    let applied = expect(afs::apply(&advice, &target, &site.options()).await, ApplyStatus::Applied);
    assert!(!applied.warnings.concat().contains("No plan"), "{applied:#?}");
    assert_eq!(site.database.psql(INDEXED), "_hyper_1_2_chunk _hyper_1_3_chunk _hyper_1_4_chunk metrics");
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
    assert_eq!(site.schema().await, before);
}

#[tokio::test]
async fn tune_indexes_the_hypertable_and_counts_its_chunks_scans_as_its_own() {
    let site = Site::on(TestDatabase::new(&format!("{METRICS}{TIMESCALEDB}")));
    site.database.psql(
        "SET enable_seqscan = off; SELECT FROM metrics WHERE at = 3; SELECT pg_stat_force_next_flush()",
    );
    let options = TuneOptions::default().kinds_named("index").unwrap().state_dir(None);
    let tuning = afs::tune(&afs::Workload::default().sql("by_device", BY_DEVICE), &site.target(), &options)
        .await
        .unwrap();
    assert_eq!(only_index(&tuning.changes).table.name, "metrics");
    assert_eq!(tuning.needless_indexes, []);
}
