//! A server that a client talks to: how to reach it, and the head of each request.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use rustls::pki_types::ServerName;
use serde::Deserialize;

use crate::clock::now_ns;
use crate::failure::{Failure, Kind};
use crate::transport::dial::Dialler;
use crate::transport::link::Link;
use crate::transport::tls;
use crate::wire::http::Response;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TargetSpec {
    /// Copied into the records of its requests.
    pub name: Option<String>,
    pub host: String,
    pub port: u16,
    /// Host and port as a URL writes them.
    pub authority: String,
    pub tls: bool,
    /// What stands before and after a turn's route, such as `/v1` and `?key=1`.
    #[serde(default)]
    pub before_route: String,
    #[serde(default)]
    pub after_route: String,
    /// Whole header lines, each ending in CRLF, `Host` among them.
    pub headers: String,
    /// The names of the headers that carry a routing key.
    #[serde(default)]
    pub routing_headers: Vec<String>,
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
    dialler: Dialler,
    quickest_opening_ns: AtomicI64,
    /// A reply had one count on every chunk, and its total showed that to be false. Replies that
    /// we cut have no total, so this outlasts the load.
    pub sends_false_counts: AtomicBool,
}

impl Target {
    pub fn new(spec: TargetSpec) -> Result<Self, Failure> {
        let client_config = || tls::client_config(spec.ca_pem.as_deref(), spec.insecure);
        let tls = spec.tls.then(client_config).transpose()?;
        Ok(Self {
            spec,
            tls,
            dialler: Dialler::default(),
            quickest_opening_ns: AtomicI64::new(CONNECT_TIMEOUT.as_nanos() as i64),
            sends_false_counts: AtomicBool::new(false),
        })
    }

    /// At least one round trip: the least time in which a connection was opened.
    pub fn round_trip_ns(&self) -> i64 {
        self.quickest_opening_ns.load(Relaxed)
    }

    pub fn path_of(&self, route: &str) -> String {
        [&self.spec.before_route, route, &self.spec.after_route].concat()
    }

    pub fn request_head(
        &self,
        path: &str,
        body_bytes: Option<usize>,
        routing_key: Option<i64>,
    ) -> String {
        let TargetSpec {
            authority, headers, ..
        } = &self.spec;
        let (method, mut own) = match body_bytes {
            Some(bytes) => ("POST", format!("Content-Length: {bytes}\r\n")),
            None => ("GET", String::new()),
        };
        if let Some(key) = routing_key {
            let names = self.spec.routing_headers.iter();
            own.extend(names.map(|name| format!("{name}: llmload-{key}\r\n")));
        }
        // With TLS, the proxy sees only its tunnel.
        let plain_proxy = self.spec.proxy.as_ref().filter(|_| !self.spec.tls);
        let Some(proxy) = plain_proxy else {
            return format!("{method} {path} HTTP/1.1\r\n{headers}{own}\r\n");
        };
        let url = format!("http://{authority}{path}");
        let proxy_headers = &proxy.headers;
        format!("{method} {url} HTTP/1.1\r\n{headers}{proxy_headers}{own}\r\n")
    }

    pub async fn connect(&self) -> Result<Link, Failure> {
        let Ok(opened) = tokio::time::timeout(CONNECT_TIMEOUT, self.open()).await else {
            self.dialler.forget();
            let seconds = CONNECT_TIMEOUT.as_secs();
            return Err(Kind::Connect.because(format!("no connection within {seconds} s")));
        };
        opened.map_err(|error| Failure::from_io(&error, Kind::Connect))
    }

    async fn open(&self) -> io::Result<Link> {
        let began_ns = now_ns();
        let (host, port) = match &self.spec.proxy {
            Some(proxy) => (&proxy.host, proxy.port),
            None => (&self.spec.host, self.spec.port),
        };
        let mut link = Link::new(self.dialler.dial(host, port).await?)?;
        if let Some(config) = &self.tls {
            if let Some(proxy) = &self.spec.proxy {
                self.tunnel(&mut link, proxy).await?;
            }
            let name = ServerName::try_from(self.spec.host.clone()).map_err(io::Error::other)?;
            let session =
                rustls::ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
            link.secure(session.into()).await?;
        }
        self.quickest_opening_ns
            .fetch_min(now_ns() - began_ns, Relaxed);
        Ok(link)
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
