use std::path::PathBuf;
use std::sync::atomic::{AtomicIsize, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::*;

const LOCKS: &str = "SELECT count(*) FROM pg_locks l JOIN pg_database d ON d.oid = l.database
                     WHERE locktype = 'advisory' AND datname = current_database()";

/// A way to the test's server that fails at the nth statement that changes something: before that reaches the
/// server, or after. The server is never told, as when a cable is pulled.
pub(super) struct Cable {
    folder: TempDir,
    /// Two for each statement. It has failed once this is below zero.
    countdown: Arc<AtomicIsize>,
    _task: JoinSet<()>,
}

impl Cable {
    pub(super) fn to(site: &Site, countdown: isize) -> Self {
        let (server, folder) = (site.database.server(), tempfile::tempdir().unwrap());
        let socket = format!(".s.PGSQL.{}", server.port());
        let listener = UnixListener::bind(folder.path().join(&socket)).unwrap();
        let (upstream, countdown) =
            (server.socket_folder().join(socket), Arc::new(AtomicIsize::new(countdown)));
        let (shared, mut task) = (countdown.clone(), JoinSet::new());
        task.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(Self::carry(client, upstream.clone(), shared.clone()));
            }
        });
        Self { folder, countdown, _task: task }
    }

    async fn carry(
        mut client: UnixStream,
        upstream: PathBuf,
        countdown: Arc<AtomicIsize>,
    ) -> std::io::Result<()> {
        let mut server = UnixStream::connect(upstream).await?;
        let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
        loop {
            tokio::select! {
                count = server.read(&mut down) => match count? {
                    0 => return Ok(()),
                    count => client.write_all(&down[..count]).await?,
                },
                count = client.read(&mut up) => {
                    let sent = &up[..count?];
                    let text = String::from_utf8_lossy(sent);
                    let changes = text.contains("; COMMIT") || text.contains("CONCURRENTLY");
                    let left = if changes { countdown.fetch_sub(2, Ordering::Relaxed) } else { 2 };
                    if sent.is_empty() {
                        return Ok(());
                    } else if left != 0 {
                        server.write_all(sent).await?;
                    }
                    if matches!(left, 0 | 1) {
                        if left == 1 {
                            let _ = server.read(&mut down).await?;
                        }
                        drop(client);
                        return std::future::pending().await;
                    }
                }
            }
        }
    }

    pub(super) fn target(&self, site: &Site) -> Target {
        let (host, port) = (self.folder.path().display(), site.database.server().port());
        Target::new(Some(&format!("host={host} port={port} user=postgres dbname={}", site.database.name())))
    }

    pub(super) fn has_failed(&self) -> bool {
        self.countdown.load(Ordering::Relaxed) < 0
    }
}

#[tokio::test]
async fn cut_off_at_each_step_it_resumes_or_rolls_back() {
    let site = Site::new(PARTITIONED);
    site.database.psql("DROP TABLE ride_late");
    let setup = [INDEX, "ALTER TABLE ride ALTER day SET STATISTICS 20"];
    let (advice, before) = (site.advice(QUERY, &setup).await, site.schema().await);
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    let after = site.schema().await;
    expect(site.rollback(&advice).await, ApplyStatus::RolledBack);

    for point in 0.. {
        let cable = Cable::to(&site, point / 2);
        let outcome = afs::apply(&advice, &cable.target(&site), &site.options()).await;
        if !cable.has_failed() {
            assert_eq!(point / 2, 12, "{outcome:?}");
            break;
        }
        expect_error(outcome, "again to resume");
        if point % 2 == 0 {
            expect(site.apply(&advice).await, ApplyStatus::Applied);
            assert_eq!(site.schema().await, after, "at {point}");
        }
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
        assert_eq!(site.schema().await, before, "at {point}");
    }
    for point in 0..4 {
        expect(site.apply(&advice).await, ApplyStatus::Applied);
        let cable = Cable::to(&site, point);
        expect_error(afs::rollback(&advice, &cable.target(&site), &site.options()).await, "afs rollback");
        expect(site.rollback(&advice).await, ApplyStatus::RolledBack);
        assert_eq!(site.schema().await, before, "at {point}");
    }
    assert_eq!(site.database.psql(LOCKS), "0");
}

#[tokio::test]
async fn it_gives_way_to_a_long_transaction_and_can_resume_after_its_deadline() {
    for schema in [PLAIN, PARTITIONED] {
        let site = Site::new(schema);
        let (advice, before) = (site.advice(QUERY, &[INDEX]).await, site.schema().await);
        let long = site.session().await;
        let pid = long.query("SELECT pg_backend_pid()", LIMIT).await.unwrap()[0][0].clone().unwrap();
        long.begin().await.unwrap();
        long.execute("UPDATE ride SET note = '' WHERE id = 1", LIMIT).await.unwrap();

        let hasty = site.options().deadline(Duration::from_millis(100));
        let error =
            expect_error(afs::apply(&advice, &site.target(), &hasty).await, &format!("connection {pid}"));
        assert_eq!(error.kind(), afs::ErrorKind::Timeout);
        assert_eq!(site.schema().await, before);

        let meanwhile = async {
            site.until_said(&format!("Waiting for connection {pid}")).await;
            assert_eq!(
                site.database
                    .psql("SELECT count(*) FROM pg_locks WHERE NOT granted AND relation = 'ride'::regclass"),
                "0"
            );
            let second = afs::apply(&advice, &site.target(), &site.options().wait(Duration::ZERO)).await;
            expect_error(second, "another apply");
            long.commit().await.unwrap();
        };
        expect(tokio::join!(site.apply(&advice), meanwhile).0, ApplyStatus::Applied);
    }
}

#[tokio::test]
async fn a_build_that_is_held_up_midway_stops_at_the_deadline_and_resumes() {
    let site = Site::new(PLAIN);
    site.database.psql(
        "CREATE FUNCTION gated(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
         AS 'BEGIN IF $1 = 999 THEN PERFORM pg_advisory_xact_lock_shared(1); END IF; RETURN $1; END'",
    );
    let sql = "DELETE FROM ride WHERE gated(dock_id) = 7";
    let advice = site.advice(sql, &["CREATE INDEX ON ride (gated(dock_id))"]).await;
    let other = site.session().await;
    other.execute("SELECT pg_advisory_lock(1)", LIMIT).await.unwrap();
    let hasty = site.options().deadline(Duration::from_millis(100));
    expect_error(afs::apply(&advice, &site.target(), &hasty).await, "again to resume");

    // Dropped, as on Ctrl-C, it has no time to remove its unfinished index.
    tokio::select! {
        outcome = site.apply(&advice) => panic!("{outcome:?}"),
        () = site.until_said("Waiting for connection") => assert!(site.schema().await.concat().contains("afs_building")),
    }
    assert!(site.said("unfinished"));
    drop(other);
    expect(site.apply(&advice).await, ApplyStatus::Applied);
    assert!(!site.schema().await.concat().contains("afs_building"));
}
