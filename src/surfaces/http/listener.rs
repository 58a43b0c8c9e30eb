//! Accepts connections, and serves HTTP/1.1 on each.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::Request;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use axum::body::Body;
use axum::response::Response;
use futures::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service as _;

use super::connections::{Activity, Connections};
use super::socket::{self, LONG_HEADERS};
use super::workers::Workers;
use crate::base::error::{Error, Result};
use crate::system::process;

/// Room for the longest token, and for other headers beside it.
const LARGEST_HEADERS: usize = 96 * 1024;
const BACKLOG: u32 = 4096;

pub struct Listener {
    pub address: SocketAddr,
    socket: TcpListener,
    connections: Connections,
    /// Other runtimes, which take connections in turn with the listener's own.
    workers: Vec<Handle>,
}

/// What answers a listener's requests.
pub trait Routes: Clone + Send + Sync + 'static {
    fn answer(&self, request: Request<Body>, connection: &Activity) -> impl Future<Output = Response> + Send;
}

impl Routes for Router {
    async fn answer(&self, mut request: Request<Body>, connection: &Activity) -> Response {
        request.extensions_mut().insert(connection.clone());
        let Ok(response) = self.clone().call(request).await;
        response
    }
}

impl Listener {
    pub fn bind(address: SocketAddr, most_connections: NonZeroU32) -> Result<Self> {
        let unusable = |error| Error::unavailable(format!("cannot listen on {address}: {error}"));
        let socket = listen(address).map_err(unusable)?;
        // A quarter of the files that the process may open is kept for the store and the upstreams.
        let possible = process::raise_open_file_limit() / 4 * 3;
        let most = possible.min(most_connections.get() as usize);
        if most < most_connections.get() as usize {
            tracing::warn!("the system's limit on open files leaves room for only {most} connections");
        }
        Ok(Self {
            address: socket.local_addr().map_err(unusable)?,
            socket,
            connections: Connections::new(most),
            workers: Vec::new(),
        })
    }

    pub fn sharing_with(self, workers: &Workers) -> Self {
        Self { workers: workers.runtimes.clone(), ..self }
    }

    /// Serves until `draining` is cancelled, and then until each connection has had its last answer.
    pub async fn serve(self, routes: impl Routes, draining: CancellationToken) {
        let served = TaskTracker::new();
        draining.run_until_cancelled(self.accept(&routes, &served, &draining)).await;
        served.close();
        served.wait().await;
    }

    async fn accept(self, routes: &impl Routes, served: &TaskTracker, draining: &CancellationToken) {
        let (long_headers, own) = (Arc::new(Semaphore::new(LONG_HEADERS)), Handle::current());
        for (number, runtime) in (0..).zip([&own].into_iter().chain(&self.workers).cycle()) {
            let stream = self.next_stream().await;
            let open = self.connections.admit(number).await;
            let (long_headers, routes, draining) =
                (Arc::clone(&long_headers), routes.clone(), draining.child_token());
            let serve = async move {
                let (activity, stream) = (&open.activity, TcpStream::from_std(stream)?);
                tokio::select! {
                 biased;
                 () = serve_connection(stream, activity, long_headers, routes, draining) => {}
                 () = activity.must_close() => {}
                }
                drop(open);
                io::Result::Ok(())
            };
            served.spawn_on(serve, runtime);
        }
    }

    async fn next_stream(&self) -> std::net::TcpStream {
        loop {
            match self.socket.accept().await.and_then(|(stream, _)| stream.into_std()) {
                Ok(stream) => return stream,
                Err(error) => tracing::warn!("a connection was not accepted: {error}"),
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

async fn serve_connection(
    mut stream: TcpStream,
    activity: &Activity,
    long_headers: Arc<Semaphore>,
    routes: impl Routes,
    draining: CancellationToken,
) {
    // A connection gets no buffers until it has something to say. An event stream is several small
    // writes, each of which would wait for the last one's acknowledgement.
    let Some(Ok(())) = draining.run_until_cancelled(stream.readable()).await else { return };
    let _ = stream.set_nodelay(true);
    let service = service_fn(|request: Request<_>| {
        routes.answer(request.map(Body::new), activity).map(Ok::<_, Infallible>)
    });
    let socket = TokioIo::new(socket::watched(&mut stream, activity, long_headers));
    let mut protocol = http1::Builder::new();
    protocol.header_read_timeout(None).max_buf_size(LARGEST_HEADERS);
    let mut connection = Box::pin(protocol.serve_connection(socket, service));
    if draining.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
