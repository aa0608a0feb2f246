//! Connections to the server: TCP, TLS, proxies, and the time at which bytes arrive.

mod dial;
pub mod fetch;
pub mod link;
pub(crate) mod pool;
pub mod socket;
pub mod target;
pub mod tls;
