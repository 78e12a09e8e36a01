//! Cancel requests that wait for the other side to hang up, as libpq's do.
//!
//! The driver closes a request's connection as soon as it has written. That kills PgBouncer 1.18 outright, with
//! every application that is connected through it.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::future::{MapOk, TryFutureExt, join_all};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpStream, UnixStream, lookup_host};
use tokio_postgres::CancelToken;
use tokio_postgres::tls::{ChannelBinding, MakeTlsConnect, TlsConnect, TlsStream};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::parameters::Endpoint;

/// Longer than a pooler takes to pass a request on.
const LIMIT: std::time::Duration = std::time::Duration::from_secs(5);

/// Where one connection's cancel requests go.
pub(crate) struct Canceller {
    pub(super) endpoint: Endpoint,
    pub(super) tls: MakeRustlsConnect,
}

impl Canceller {
    pub async fn cancel(&self, token: &CancelToken) -> io::Result<()> {
        let Endpoint { host, address, port } = &self.endpoint;
        if self.endpoint.is_socket() {
            return self.send(token, UnixStream::connect(self.endpoint.to_string()).await?).await;
        }
        // The driver does not say which address answered. To any other server the key means nothing.
        let addresses: Vec<SocketAddr> = match address {
            Some(address) => vec![SocketAddr::new(*address, *port)],
            None => lookup_host((host.as_str(), *port)).await?.collect(),
        };
        let mut requests = Vec::new();
        for address in addresses {
            requests.push(tokio::time::timeout(LIMIT, self.send_to(token, address)));
        }
        let mut outcome = Err(io::ErrorKind::TimedOut.into());
        for sent in join_all(requests).await.into_iter().flatten() {
            outcome = outcome.or(sent);
        }
        outcome
    }

    async fn send_to(&self, token: &CancelToken, address: SocketAddr) -> io::Result<()> {
        self.send(token, TcpStream::connect(address).await?).await
    }

    async fn send<S>(&self, token: &CancelToken, socket: S) -> io::Result<()>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let tls =
            MakeTlsConnect::<Lingering<S>>::make_tls_connect(&mut self.tls.clone(), &self.endpoint.host)
                .map_err(io::Error::other)?;
        token.cancel_query_raw(Lingering(socket), Lingering(tls)).await.map_err(io::Error::other)
    }
}

/// A stream, or a maker of encrypted ones, on which shutting down means waiting for the end of input.
struct Lingering<T>(T);

impl<S: AsyncRead + Unpin> AsyncRead for Lingering<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(cx, into)
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> AsyncWrite for Lingering<S> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(cx, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A request gets no reply, so a read returns only when the connection ends, cleanly or not.
        let mut byte = [0];
        let _ = ready!(self.poll_read(cx, &mut ReadBuf::new(&mut byte)));
        Poll::Ready(Ok(()))
    }
}

impl<S: TlsStream + Unpin> TlsStream for Lingering<S> {
    fn channel_binding(&self) -> ChannelBinding {
        self.0.channel_binding()
    }
}

impl<S, T: TlsConnect<S>> TlsConnect<S> for Lingering<T> {
    type Stream = Lingering<T::Stream>;
    type Error = T::Error;
    type Future = MapOk<T::Future, fn(T::Stream) -> Lingering<T::Stream>>;

    fn connect(self, stream: S) -> Self::Future {
        self.0.connect(stream).map_ok(Lingering as fn(T::Stream) -> Lingering<T::Stream>)
    }
}
