//! The one server that a client talks to: how to reach it, and the head of each request.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::Deserialize;
use tokio::net::{TcpStream, lookup_host};

use crate::failure::{Failure, Kind};
use crate::transport::link::Link;
use crate::transport::tls;
use crate::wire::http::Response;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetSpec {
    pub host: String,
    pub port: u16,
    /// Host and port as a URL writes them.
    pub authority: String,
    pub tls: bool,
    /// Whole header lines, each ending in CRLF, `Host` among them.
    pub headers: String,
    pub ca_pem: Option<String>,
    pub insecure: bool,
    pub proxy: Option<Proxy>,
    /// Strings that must not reach a record, even if the server echoes them.
    pub secrets: Vec<String>,
}

#[derive(Deserialize)]
pub struct Proxy {
    pub host: String,
    pub port: u16,
    pub headers: String,
}

pub struct Target {
    pub spec: TargetSpec,
    tls: Option<Arc<rustls::ClientConfig>>,
    /// The address that first answered: later connections skip the look-up and the dead ones.
    address: OnceLock<SocketAddr>,
}

impl Target {
    pub fn new(spec: TargetSpec) -> Result<Self, Failure> {
        let client_config = || tls::client_config(spec.ca_pem.as_deref(), spec.insecure);
        let tls = spec.tls.then(client_config).transpose()?;
        Ok(Self {
            spec,
            tls,
            address: OnceLock::new(),
        })
    }

    pub fn request_head(&self, path: &str, body_bytes: Option<usize>) -> String {
        let TargetSpec {
            authority, headers, ..
        } = &self.spec;
        let (method, length) = match body_bytes {
            Some(bytes) => ("POST", format!("Content-Length: {bytes}\r\n")),
            None => ("GET", String::new()),
        };
        // With TLS, the proxy sees only its tunnel.
        let plain_proxy = self.spec.proxy.as_ref().filter(|_| !self.spec.tls);
        let Some(proxy) = plain_proxy else {
            return format!("{method} {path} HTTP/1.1\r\n{headers}{length}\r\n");
        };
        let url = format!("http://{authority}{path}");
        let proxy_headers = &proxy.headers;
        format!("{method} {url} HTTP/1.1\r\n{headers}{proxy_headers}{length}\r\n")
    }

    pub async fn connect(&self) -> Result<Link, Failure> {
        let Ok(opened) = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await else {
            let seconds = CONNECT_TIMEOUT.as_secs();
            return Err(Kind::Connect.because(format!("no connection within {seconds} s")));
        };
        opened.map_err(|error| Failure::from_io(&error, Kind::Connect))
    }

    async fn open(&self) -> io::Result<Link> {
        let mut link = Link::new(self.dial().await?)?;
        if let Some(config) = &self.tls {
            if let Some(proxy) = &self.spec.proxy {
                self.tunnel(&mut link, proxy).await?;
            }
            let name = ServerName::try_from(self.spec.host.clone()).map_err(io::Error::other)?;
            let session =
                rustls::ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
            link.secure(session.into()).await?;
        }
        Ok(link)
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        if let Some(address) = self.address.get() {
            return TcpStream::connect(address).await;
        }
        let peer = match &self.spec.proxy {
            Some(proxy) => (proxy.host.as_str(), proxy.port),
            None => (self.spec.host.as_str(), self.spec.port),
        };
        let mut first_error = None;
        for address in lookup_host(peer).await? {
            match TcpStream::connect(address).await {
                Ok(tcp) => {
                    self.address.get_or_init(|| address);
                    return Ok(tcp);
                }
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address")))
    }

    async fn tunnel(&self, link: &mut Link, proxy: &Proxy) -> io::Result<()> {
        let authority = &self.spec.authority;
        let headers = &proxy.headers;
        let head = format!("CONNECT {authority} HTTP/1.1\r\nHost: {authority}\r\n{headers}\r\n");
        link.queue(head.as_bytes())?;
        link.flush().await?;
        let mut response = Response::default();
        let mut fed = Ok(());
        while response.head.status == 0 && fed.is_ok() {
            let feed = |bytes: &[u8], _| fed = response.feed(bytes, |_, _| Ok(()));
            if link.receive(feed).await?.is_none() {
                break;
            }
        }
        match response.head.status {
            200 => Ok(()),
            status => Err(io::Error::other(format!(
                "the proxy refused the tunnel (HTTP {status})"
            ))),
        }
    }
}
