//! The HTTP proxy that is a run's only way to the network.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Mutex, Semaphore};
use url::{Host, Position, Url};

use super::connections::Connections;
use crate::base::error::{Error, ErrorCode, Result};
use crate::base::limits::Limit;
use crate::model::config::run::HostAndPort;

const MOST_CONNECTIONS: usize = 512;
const OPENING: Limit = Limit::new(64 * 1024, "64 KiB");
const BUFFER: usize = 256 * 1024;
/// How often a connection that sends nothing is checked again. One that sends is checked first.
const BETWEEN_CHECKS: Duration = Duration::from_secs(1);

struct Request {
    to: HostAndPort,
    kind: Kind,
    /// What has come for the server so far.
    sent: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    /// `CONNECT`, usually for TLS.
    Tunnel,
    PlainHttp,
    /// Straight to a port in `run.local`, in any protocol.
    Direct,
}

/// The last listener is the proxy's, and each other stands for an entry of `run.local`.
pub fn serve(listeners: Vec<std::net::TcpListener>, connections: &Arc<Connections>) -> io::Result<()> {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    for listener in listeners {
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        let is_here =
            |it: &&HostAndPort| it.literal_address() == Some(address.ip()) && it.port == address.port();
        let direct = connections.local.iter().find(is_here).cloned();
        let (listener, connections, room) =
            (TcpListener::from_std(listener)?, Arc::clone(connections), Arc::clone(&room));
        tokio::spawn(async move {
            while let Ok(place) = Arc::clone(&room).acquire_owned().await {
                let Ok((client, _)) = listener.accept().await else {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let (connections, direct) = (Arc::clone(&connections), direct.clone());
                tokio::spawn(async move {
                    if let Err(error) = connect(client, direct, &connections).await {
                        tracing::info!("a connection of the run ended: {error}");
                    }
                    drop(place);
                });
            }
        });
    }
    Ok(())
}

async fn connect(
    mut client: TcpStream,
    direct: Option<HostAndPort>,
    connections: &Connections,
) -> Result<()> {
    let speaks_http = direct.is_none();
    let opened = async {
        let request = match direct {
            Some(to) => Request { to, kind: Kind::Direct, sent: Vec::new() },
            None => read_request(&mut client).await?,
        };
        let mut byte = [0];
        tokio::select! {
            opened = connections.open(&request.to) => Ok((opened?, request)),
            Ok(0) | Err(_) = client.peek(&mut byte), if request.kind == Kind::Tunnel => Err(Error::cancelled()),
        }
    };
    let opened: Result<_> = opened.await;
    if let Some(error) = opened.as_ref().err().filter(|_| speaks_http) {
        client.write_all(refusal(error).as_bytes()).await.map_err(broken)?;
    }
    let ((mut server, allowed), Request { to, kind, mut sent }) = opened?;
    client.set_nodelay(true).and(server.set_nodelay(true)).map_err(broken)?;
    if kind == Kind::Tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.map_err(broken)?;
    }

    let ((mut from_client, mut to_client), (from_server, mut to_server)) = (client.split(), server.split());
    let allowed = Mutex::new(allowed);
    let upload = async {
        if kind == Kind::Tunnel {
            check_tls_name(&mut from_client, &mut sent, &to).await?;
        }
        let mut from_client = BufReader::with_capacity(BUFFER, AsyncReadExt::chain(&*sent, from_client));
        while let bytes @ [_, ..] = from_client.fill_buf().await.map_err(broken)? {
            connections.check_again(&allowed).await?;
            let length = to_server.write(bytes).await.map_err(broken)?;
            from_client.consume(length);
        }
        to_server.shutdown().await.map_err(broken)
    };
    let download = async {
        let mut from_server = BufReader::with_capacity(BUFFER, from_server);
        tokio::io::copy_buf(&mut from_server, &mut to_client).await.map_err(broken)?;
        to_client.shutdown().await.map_err(broken)
    };
    let withdrawn = async {
        loop {
            tokio::time::sleep(BETWEEN_CHECKS).await;
            connections.check_again(&allowed).await?;
        }
    };
    tokio::select! {
        ended = async { tokio::try_join!(upload, download) } => ended.map(drop),
        denied = withdrawn => denied,
    }
}

async fn read_request(client: &mut TcpStream) -> Result<Request> {
    let mut bytes = Vec::new();
    loop {
        read_more(client, &mut bytes).await?;
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        let httparse::Status::Complete(length) = request.parse(&bytes).map_err(Error::invalid)? else {
            continue;
        };
        let (method, target) = (request.method.unwrap_or_default(), request.path.unwrap_or_default());
        if method == "CONNECT" {
            return Ok(Request { to: target.parse()?, kind: Kind::Tunnel, sent: bytes[length..].to_vec() });
        }
        let url = Url::parse(target).ok().filter(|url| url.scheme() == "http");
        let url = url.ok_or_else(|| Error::invalid("this proxy takes CONNECT, or a whole http:// URL"))?;
        let to = format!("{}:{}", url.host_str().unwrap_or_default(), url.port().unwrap_or(80)).parse()?;
        // The server is told the name that was decided, and takes no second request.
        let (path, host) = (
            &url[Position::BeforePath..Position::AfterQuery],
            &url[Position::BeforeHost..Position::AfterPort],
        );
        let mut sent =
            format!("{method} {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n").into_bytes();
        let replaced = ["host", "connection", "proxy-connection", "proxy-authorization"];
        for header in request.headers.iter().filter(|it| !replaced.contains(&&*it.name.to_ascii_lowercase()))
        {
            sent.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        sent.extend([b"\r\n", &bytes[length..]].concat());
        return Ok(Request { to, kind: Kind::PlainHttp, sent });
    }
}

/// Many sites share one address, and the name in the TLS greeting chooses among them.
async fn check_tls_name(
    client: &mut (impl AsyncRead + Unpin),
    sent: &mut Vec<u8>,
    to: &HostAndPort,
) -> Result<()> {
    if sent.is_empty() && client.read_buf(sent).await.map_err(broken)? == 0 {
        return Ok(());
    }
    let is_a_tls_record = matches!(sent.first(), Some(20..=23));
    if to.port != 443 && !is_a_tls_record {
        return Ok(());
    }
    let (mut greeting, mut taken) = (rustls::server::Acceptor::default(), 0);
    let named = loop {
        if taken == sent.len() {
            read_more(client, sent).await?;
        }
        taken += greeting.read_tls(&mut &sent[taken..]).map_err(broken)?;
        if let Some(accepted) = greeting.accept().map_err(|(error, _)| Error::invalid(error))? {
            break accepted.client_hello().server_name().map(str::to_ascii_lowercase);
        }
    };
    match (&to.host, named) {
        (Host::Domain(decided), Some(named)) if *decided == named => Ok(()),
        (Host::Ipv4(_) | Host::Ipv6(_), None) => Ok(()),
        (_, named) => Err(Error::forbidden(format!("the TLS name {named:?} is not that of {to}"))),
    }
}

async fn read_more(client: &mut (impl AsyncRead + Unpin), bytes: &mut Vec<u8>) -> Result<()> {
    OPENING.check("the start of a connection", bytes.len())?;
    bytes.reserve(4096);
    match client.read_buf(bytes).await.map_err(broken)? {
        0 => Err(Error::cancelled()),
        _ => Ok(()),
    }
}

fn refusal(error: &Error) -> String {
    let status = match error.code() {
        ErrorCode::Forbidden => "403 Forbidden",
        ErrorCode::InvalidInput => "400 Bad Request",
        _ => "502 Bad Gateway",
    };
    let length = error.message().len() + 1;
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nContent-Length: {length}\r\nConnection: close\r\n\r\n{error}\n"
    )
}

fn broken(error: io::Error) -> Error {
    Error::unavailable(error)
}
