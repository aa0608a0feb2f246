//! One job on one stream: its turns, and the pauses between them.

use std::sync::Arc;

use crate::clock::{self, now_ns};
use crate::load::Job;
use crate::record::Ticket;
use crate::request::Request;
use crate::schedule::crew::Worker;
use crate::schedule::dispatcher::Start;
use crate::schedule::exchange::{Ended, Exchange};
use crate::schedule::rules::Due;
use crate::schedule::shared::Shared;
use crate::schedule::streams::Stream;

/// Runs a conversation on the worker of that index. In a closed loop, it goes on to the next.
pub async fn run(shared: Arc<Shared>, worker: usize, mut start: Start) {
    let mut worker = &shared.crew.working()[worker];
    loop {
        let mut conversation = Conversation {
            shared: &shared,
            worker,
            number: start.number,
            due: start.due,
            stream: start.stream,
        };
        let turns = || conversation.send_turns(start.job);
        // After a panic the stream is not given back, so that it starts nothing more.
        if shared.panics.guard_task(turns).await.is_none() {
            return;
        }
        worker = conversation.worker;
        let mut stream = conversation.stream;
        if shared.load.scheduled {
            // A schedule's next job may go to any stream, and must not wait for a new connection.
            if let Some(link) = stream.link.take() {
                worker.pool.put(*link);
            }
            return shared.dispatcher.give_back(stream);
        }
        match shared.dispatcher.trade(stream) {
            Some(next) => start = next,
            None => return,
        }
    }
}

struct Conversation<'a> {
    shared: &'a Shared,
    /// The one whose thread runs it.
    worker: &'a Worker,
    number: i64,
    /// Of the turn that is next to be sent.
    due: Due,
    stream: Stream,
}

impl Conversation<'_> {
    async fn send_turns(&mut self, job: Arc<Job>) {
        let Some(mut request) = Request::first_of(job, self.number) else {
            return;
        };
        self.shared.meter.load.conversations.add(1);
        loop {
            let ticket = self.ticket(&request);
            let ended = {
                let stream = &mut self.stream;
                let mut exchange =
                    Exchange::new(self.shared, self.worker, &request, ticket, stream);
                let ended = exchange.run().await;
                self.worker = &self.shared.crew.working()[exchange.worker_index()];
                ended
            };
            let text = match ended {
                Ended::Completed { text } => text,
                Ended::Failed { retry_after_s } => return self.back_off(retry_after_s).await,
            };
            self.stream.back_off.note_success();
            let Some(text) = text else {
                return;
            };
            request.advance(text);
            if !self.think(request.turn().think_ns).await {
                return;
            }
        }
    }

    fn ticket(&self, request: &Request) -> Ticket {
        let started_before = self.shared.meter.load.started.add(1);
        Ticket {
            request_id: self.shared.load.first_request_id + started_before,
            conversation: self.number,
            turn: request.turn_index() as i32 + 1,
            stream: self.stream.index as i32,
            due_ns: self.due.ns,
            held_ns: self.due.held_ns,
            start_ns: now_ns(),
            sent_ns: None,
            intent: request.turn().intent,
            max_tokens: request.turn().max_tokens,
            reconnects: 0,
        }
    }

    /// Returns whether the next turn is still wanted.
    async fn think(&mut self, think_ns: i64) -> bool {
        self.due = Due::of_later_turn(now_ns(), think_ns);
        let is_wanted = self.shared.dispatcher.admit(self.due.ns);
        is_wanted && self.shared.pause(clock::until(self.due.ns)).await
    }

    /// A scheduled load keeps its times, whatever the server answers.
    async fn back_off(&mut self, retry_after_s: Option<f64>) {
        if !self.shared.load.scheduled {
            let length = self.stream.back_off.note_failure(retry_after_s);
            self.shared.pause(length).await;
        }
    }
}
