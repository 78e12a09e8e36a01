//! A server is on this machine only where that is shown.

use std::sync::Mutex;

use afs_core::ErrorKind;
use tokio::io::copy_bidirectional;
use tokio::net::{TcpListener, TcpStream, UnixListener, UnixStream};

use super::*;

fn over_tcp(database: &TestDatabase, port: u16) -> String {
    format!("postgres://postgres:pw@127.0.0.1:{port}/{}", database.name())
}

/// Forwards a port, as `ssh -L` and a container's runtime do.
async fn forward_port(database: &TestDatabase) -> String {
    let (listener, far) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), database.server().port());
    let url = over_tcp(database, listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            tokio::spawn(async move {
                copy_bidirectional(&mut near, &mut TcpStream::connect(("127.0.0.1", far)).await?).await
            });
        }
    });
    url
}

fn forward_socket(database: &TestDatabase, folder: &std::path::Path) -> String {
    let listener = UnixListener::bind(folder.join(".s.PGSQL.5432")).unwrap();
    let far = database.server().socket_folder().join(format!(".s.PGSQL.{}", database.server().port()));
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let far = far.clone();
            tokio::spawn(
                async move { copy_bidirectional(&mut near, &mut UnixStream::connect(far).await?).await },
            );
        }
    });
    format!("host={} port=5432 user=postgres dbname={}", folder.display(), database.name())
}

#[tokio::test]
async fn rows_pass_a_tunnel_or_a_pooler_only_with_consent_which_is_asked_once() {
    let server = testing::start(testing::server_options().loopback());
    let source = TestDatabase::on(&server, &format!("{DOCKS} ALTER ROLE postgres PASSWORD 'pw'"));
    for direct in [source.url(), over_tcp(&source, server.port())] {
        assert!(postgres(&direct).is_local().await.unwrap(), "{direct}");
    }
    let (folder, pooler, request) =
        (tempfile::tempdir().unwrap(), Pooler::before(&source, 5), needing(&["ride"]));
    let tunnel = forward_port(&source).await;
    for far in [tunnel.clone(), forward_socket(&source, folder.path()), pooler.db()] {
        for (from, options) in
            [(&far, ForkOptions::default()), (&source.url(), ForkOptions::copy_to(postgres(&far)))]
        {
            let error = refusal(from, options, &request).await;
            assert_eq!(error.kind(), ErrorKind::Refused, "{far}: {error}");
            assert!(error.hint().unwrap().contains("--yes"));
            assert_eq!(forks_on(&source), "");
        }
    }

    let questions = Arc::new(Mutex::new(Vec::new()));
    let heard = Arc::clone(&questions);
    let confirm = Confirm::new(move |question| {
        heard.lock().unwrap().push(question.split(" (").next().unwrap().to_owned());
        true
    });
    let forks = provider(&tunnel, ForkOptions::default().confirm(confirm));
    for _ in 0..2 {
        assert_eq!(forks.create(&request).await.unwrap().info().method, "copy");
    }
    assert_eq!(*questions.lock().unwrap(), ["Copy the rows of 2 tables"]);
}

#[tokio::test]
async fn no_template_is_chosen_where_the_room_cannot_be_seen() {
    let source = TestDatabase::new(
        r"SELECT current_database() AS db \gset
        CREATE ROLE :db LOGIN CREATEDB; ALTER DATABASE :db OWNER TO :db",
    );
    let fork = fork_of(&source.url_as(source.name()), ForkOptions::default()).await;
    assert_eq!(fork.info().method, "copy");
    assert!(fork.info().reason.ends_with("its free space is unknown"), "{}", fork.info().reason);
}
