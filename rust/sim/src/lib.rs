//! A vLLM-style server with no model in it: continuous batching, a finite KV cache, a prefix
//! cache, and speeds that are settings. One thread runs it all.

mod answer;
mod api;
mod client;
pub mod config;
mod connection;
mod delays;
mod deployment;
mod engine;
pub mod faults;
mod gateway;
mod generate;
mod kv;
mod metrics;
pub mod pace;
mod prompt;
mod reply;
mod request;
mod routes;
mod scheduler;
mod send_log;
mod sequence;
pub mod speculation;
mod tokenizer;
mod truth;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use llmload_core::transport::{socket::enable_stamps, tls::crypto};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::task::{LocalSet, spawn_local};

use crate::config::{Balance, Config};
use crate::deployment::Deployment;

const LISTEN_QUEUE: u32 = 16_384;
const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// Takes the ports once the server listens, or why it cannot.
type Report = mpsc::Sender<io::Result<Vec<u16>>>;

/// Starts the server on a thread of its own, for the life of the process.
///
/// It returns the port of the whole, and then each replica's own if there are several.
pub fn start(config: Config) -> io::Result<Vec<u16>> {
    let (report, started) = mpsc::channel();
    let thread = std::thread::Builder::new().name("llmload-sim".into());
    thread.spawn(move || run(config, &report).map_err(|error| report.send(Err(error))))?;
    started.recv().map_err(io::Error::other)?
}

fn run(config: Config, report: &Report) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    LocalSet::new().block_on(&runtime, serve(config, report))
}

async fn serve(config: Config, report: &Report) -> io::Result<()> {
    let tls = match &config.tls {
        Some((certificate, key)) => Some(tls_config(certificate, key)?),
        None => None,
    };
    let host = config.host;
    let listener = listen(host, config.port)?;
    let mut ports = vec![listener.local_addr()?.port()];
    let deployment = Rc::new(Deployment::new(config)?);
    for engine in deployment.engines() {
        spawn_local(engine.clone().run());
    }
    if deployment.replicas.len() > 1 {
        for replica in 0..deployment.replicas.len() {
            let own = listen(host, 0)?;
            ports.push(own.local_addr()?.port());
            spawn_local(accept(own, deployment.clone(), Some(replica), tls.clone()));
        }
    }
    let _ = report.send(Ok(ports));
    accept(listener, deployment, None, tls).await;
    Ok(())
}

/// `replica` is the one whose own port this is.
async fn accept(
    listener: TcpListener,
    deployment: Rc<Deployment>,
    replica: Option<usize>,
    tls: Option<Arc<ServerConfig>>,
) {
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => {
                let by_connection = deployment.config.balance == Balance::Connection;
                let replica = replica.or_else(|| by_connection.then(|| deployment.next_replica()));
                spawn_local(connection::serve(
                    deployment.clone(),
                    replica,
                    tcp,
                    tls.clone(),
                ));
            }
            // Out of files: the connection waits in the queue until one closes.
            Err(_) => tokio::time::sleep(ACCEPT_AGAIN_AFTER).await,
        }
    }
}

fn listen(host: Ipv4Addr, port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    // Windows reuses a closed port unasked. There, this would let us take one that is in use.
    socket.set_reuseaddr(cfg!(unix))?;
    enable_stamps(&socket);
    socket.bind(SocketAddr::from((host, port)))?;
    socket.listen(LISTEN_QUEUE)
}

fn tls_config(certificate: &str, key: &str) -> io::Result<Arc<ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
        .flatten()
        .collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(io::Error::other)?;
    let config = ServerConfig::builder_with_provider(crypto())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map(Arc::new).map_err(io::Error::other)
}
