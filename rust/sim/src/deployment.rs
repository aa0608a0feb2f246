//! All that stands behind the address: a gateway, its replicas, and each replica's ranks.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::rc::Rc;

use llmload_core::clock::now_ns;

use crate::config::Config;
use crate::engine::Engine;
use crate::gateway::Gateway;
use crate::truth::TruthLog;

/// Real replicas never start at the same moment.
const SECONDS_BETWEEN_STARTS: f64 = 1.25;

pub struct Deployment {
    pub config: Rc<Config>,
    pub gateway: Rc<Gateway>,
    pub replicas: Vec<Replica>,
    pub send_log: Option<Rc<File>>,
    pub truth_log: Option<TruthLog>,
    requests: Cell<u64>,
    turns: Cell<usize>,
}

/// One server process, with an engine for each data-parallel rank.
pub struct Replica {
    pub ranks: Vec<Rc<Engine>>,
    pub started_s: f64,
    turns: Cell<usize>,
}

impl Deployment {
    pub fn new(config: Config) -> io::Result<Self> {
        let config = Rc::new(config);
        let send_log = config.send_log.as_ref().map(File::create).transpose()?;
        let truth_log = config.truth_log.as_deref().map(TruthLog::create);
        let truth_log = truth_log.transpose()?;
        let engine = |number| Rc::new(Engine::new(config.clone(), number, truth_log.clone()));
        let replica = |index: usize| Replica {
            ranks: Vec::from_iter((index * config.ranks..(index + 1) * config.ranks).map(engine)),
            started_s: (now_ns() / 1_000_000_000) as f64 - SECONDS_BETWEEN_STARTS * index as f64,
            turns: Cell::new(0),
        };
        Ok(Self {
            replicas: (0..config.replicas).map(replica).collect(),
            config,
            gateway: Rc::default(),
            send_log: send_log.map(Rc::new),
            truth_log,
            requests: Cell::new(0),
            turns: Cell::new(0),
        })
    }

    pub fn engines(&self) -> impl Iterator<Item = &Rc<Engine>> {
        self.replicas.iter().flat_map(|replica| &replica.ranks)
    }

    /// Returns the request's number, from 0.
    pub fn count_request(&self) -> u64 {
        self.requests.replace(self.requests.get() + 1)
    }

    /// The index of each replica in turn.
    pub fn next_replica(&self) -> usize {
        self.turns.replace(self.turns.get() + 1) % self.replicas.len()
    }
}

impl Replica {
    /// The rank that was asked for, else the least busy. Equally busy ones take turns.
    pub fn choose_rank(&self, asked: Option<usize>) -> &Engine {
        let count = self.ranks.len();
        let first = self.turns.replace(self.turns.get() + 1);
        let in_turn = (first..first + count).map(|place| &self.ranks[place % count]);
        asked
            .and_then(|rank| self.ranks.get(rank))
            .or_else(|| in_turn.min_by_key(|engine| engine.sequences()))
            .expect("a replica has a rank")
    }
}
