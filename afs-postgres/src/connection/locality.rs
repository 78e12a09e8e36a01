//! Whether a server runs on this machine.
//!
//! An address does not say: a tunnel, a pooler or a container's port listens here and leads anywhere. Each of
//! those connects onward by itself, though, so only a server that is here holds the other end of AFS's socket.

use std::error::Error;
use std::net::{IpAddr, SocketAddr};

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Config, SimpleQueryMessage};

use super::parameters::Endpoint;
use super::tls::Tls;

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

const SEEN: &str = "SELECT pg_catalog.json_build_object('process', pg_catalog.pg_backend_pid(),
    'address', pg_catalog.host(pg_catalog.inet_client_addr()), 'port', pg_catalog.inet_client_port())";

/// A connection as the server sees it. A Unix socket has no address and no port.
#[derive(Deserialize)]
struct Seen {
    process: i32,
    address: Option<IpAddr>,
    port: Option<u16>,
}

/// Dials by itself, because the driver does not show its sockets.
pub(super) async fn probe(endpoint: &Endpoint, config: &Config, tls: &Tls) -> Outcome<bool> {
    if endpoint.is_socket() {
        let socket = UnixStream::connect(endpoint.to_string()).await?;
        let listener = socket.peer_cred()?.pid();
        let is_its_child = |seen: Seen| listener.is_some() && listener == parent_of(seen.process);
        return judge(socket, endpoint, config, tls, is_its_child).await;
    }
    let socket = match endpoint.address {
        Some(address) => TcpStream::connect((address, endpoint.port)).await?,
        None => TcpStream::connect((endpoint.host.as_str(), endpoint.port)).await?,
    };
    let plain = |at: SocketAddr| (at.ip().to_canonical(), at.port());
    let (ours, (theirs, _)) = (plain(socket.local_addr()?), plain(socket.peer_addr()?));
    if !theirs.is_loopback() && theirs != ours.0 {
        return Ok(false);
    }
    let sees_ours = |seen: Seen| seen.address.map(|ip| ip.to_canonical()).zip(seen.port) == Some(ours);
    judge(socket, endpoint, config, tls, sees_ours).await
}

/// Logs in, and applies `test` while the session's process still lives.
async fn judge<S>(
    socket: S,
    endpoint: &Endpoint,
    config: &Config,
    tls: &Tls,
    test: impl FnOnce(Seen) -> bool,
) -> Outcome<bool>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let tls = MakeTlsConnect::<S>::make_tls_connect(&mut tls.connector.clone(), &endpoint.host)?;
    let (client, connection) = config.connect_raw(socket, tls).await?;
    let ask = async move {
        for message in client.simple_query(SEEN).await? {
            if let SimpleQueryMessage::Row(row) = message {
                return Ok(test(serde_json::from_str(row.get(0).unwrap_or_default())?));
            }
        }
        Ok(false)
    };
    // The connection ends once its client is dropped.
    tokio::join!(ask, connection).0
}

fn parent_of(process: i32) -> Option<i32> {
    if cfg!(target_os = "linux") {
        let status = std::fs::read_to_string(format!("/proc/{process}/status")).ok()?;
        return status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok();
    }
    let listed = std::process::Command::new("ps").args(["-o", "ppid=", "-p", &process.to_string()]).output();
    String::from_utf8(listed.ok()?.stdout).ok()?.trim().parse().ok()
}
