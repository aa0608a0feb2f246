//! What a gateway remembers: how many replies are passing through it, and those that it stored.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::rc::Rc;

#[derive(Default)]
pub struct Gateway {
    open_replies: Cell<usize>,
    /// The seed of each stored reply, by the hash of its request's body.
    stored: RefCell<HashMap<u64, u64>>,
}

/// One reply's way through the gateway.
pub struct Passage {
    gateway: Rc<Gateway>,
    /// None if the reply is not to be stored.
    body_hash: Option<u64>,
}

impl Passage {
    /// `body` is given if replies are stored under it.
    pub fn open(gateway: &Rc<Gateway>, body: Option<&[u8]>) -> Self {
        gateway.open_replies.set(gateway.open_replies.get() + 1);
        let hash = |body: &[u8]| {
            let mut hasher = DefaultHasher::new();
            body.hash(&mut hasher);
            hasher.finish()
        };
        Self {
            gateway: gateway.clone(),
            body_hash: body.map(hash),
        }
    }

    pub fn is_under_load(&self) -> bool {
        self.gateway.open_replies.get() > 1
    }

    /// The seed of an earlier, whole reply to the same body.
    pub fn stored_seed(&self) -> Option<u64> {
        self.gateway.stored.borrow().get(&self.body_hash?).copied()
    }

    pub fn store(&self, seed: u64) {
        if let Some(hash) = self.body_hash {
            self.gateway.stored.borrow_mut().insert(hash, seed);
        }
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        let open = &self.gateway.open_replies;
        open.set(open.get() - 1);
    }
}
