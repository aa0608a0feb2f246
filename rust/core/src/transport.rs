//! Connections to the server: TCP, TLS, proxies, and the time at which bytes arrive.

mod channel;
mod dial;
pub mod fetch;
pub mod link;
mod polled;
pub(crate) mod pool;
#[cfg_attr(not(target_os = "linux"), path = "transport/no_ring.rs")]
pub(crate) mod ring;
pub mod socket;
pub mod target;
pub mod tls;
