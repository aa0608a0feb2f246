//! A vLLM-style server with no model in it: continuous batching, a finite KV cache, a prefix cache,
//! and speeds that are settings. One thread runs it all.

pub mod config;
mod connection;
mod engine;
pub mod faults;
mod kv;
mod metrics;
pub mod pace;
mod routes;
mod scheduler;
mod stream;
mod tokenizer;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::{LocalSet, spawn_local};

use crate::config::Config;
use crate::engine::Engine;

/// Starts the server on a thread of its own, for the life of the process, and returns its port.
pub fn start(config: Config) -> io::Result<u16> {
    let (report, started) = mpsc::channel();
    std::thread::Builder::new()
        .name("llmload-sim".into())
        .spawn(move || {
            let served = tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
                .and_then(|runtime| LocalSet::new().block_on(&runtime, serve(config, &report)));
            served.map_err(|error| report.send(Err(error)))
        })?;
    started.recv().map_err(io::Error::other)?
}

async fn serve(config: Config, report: &mpsc::Sender<io::Result<u16>>) -> io::Result<()> {
    let tls = config
        .tls
        .as_ref()
        .map(|(certificate, key)| tls_config(certificate, key))
        .transpose()?;
    let listener = listen(config.port)?;
    let engine = Rc::new(Engine::new(config)?);
    spawn_local(engine.clone().run());
    let _ = report.send(Ok(listener.local_addr()?.port()));
    loop {
        match listener.accept().await {
            Ok((tcp, _)) => drop(spawn_local(connection::serve(
                engine.clone(),
                tcp,
                tls.clone(),
            ))),
            // Out of files: the connection waits in the queue until one closes.
            Err(_) => tokio::time::sleep(Duration::from_millis(20)).await,
        }
    }
}

fn listen(port: u16) -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(true)?;
    llmload_core::transport::socket::enable_stamps(&socket);
    socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port)))?;
    socket.listen(16_384)
}

fn tls_config(certificate: &str, key: &str) -> io::Result<Arc<rustls::ServerConfig>> {
    let chain = CertificateDer::pem_slice_iter(certificate.as_bytes())
        .flatten()
        .collect();
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(io::Error::other)?;
    let config =
        rustls::ServerConfig::builder_with_provider(llmload_core::transport::tls::crypto())
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    config.map(Arc::new).map_err(io::Error::other)
}
