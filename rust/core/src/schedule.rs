//! When each request is sent. `rules` decides, and the rest waits and acts.

mod conversation;
pub(crate) mod crew;
mod dispatcher;
mod exchange;
mod rules;
pub(crate) mod send_loop;
pub(crate) mod shared;
mod streams;
pub mod timer;
