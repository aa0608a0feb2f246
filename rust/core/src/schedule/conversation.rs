//! One job on one stream: its turns, the pauses between them, and its sub-agents.

use std::sync::Arc;

use tokio::sync::oneshot;

use crate::clock::now_ns;
use crate::load::{Branch, Job, Origin};
use crate::record::Ticket;
use crate::request::Request;
use crate::schedule::crew::{Task, Worker};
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
            agent: 0,
            due: start.due,
            stream: start.stream,
            branches: Vec::new(),
        };
        conversation.turn_to(start.target);
        let turns = || conversation.run(start.job, start.pauses_first);
        // After a panic the stream is not given back, so that it starts nothing more.
        if shared.panics.guard_task(turns).await.is_none() {
            return;
        }
        worker = conversation.worker;
        if shared.load.scheduled {
            // A schedule's next job may go to any stream, and must not wait for a new connection.
            conversation.free_link();
            return shared.dispatcher.give_back(conversation.stream);
        }
        match shared.dispatcher.trade(conversation.stream) {
            Some(next) => start = next,
            None => return,
        }
    }
}

struct Conversation<'a> {
    shared: &'a Arc<Shared>,
    /// The one whose thread runs it.
    worker: &'a Worker,
    number: i64,
    agent: i32,
    /// Of the turn that is next to be sent.
    due: Due,
    stream: Stream,
    /// Each closes when a sub-agent has ended.
    branches: Vec<oneshot::Receiver<()>>,
}

impl Conversation<'_> {
    /// It ends when its sub-agents have too.
    async fn run(&mut self, job: Arc<Job>, pauses_first: bool) {
        if let Some(request) = Request::first_of(job, self.number) {
            self.send_turns(request, pauses_first).await;
        }
        while let Some(branch) = self.branches.pop() {
            let _closed = branch.await;
        }
    }

    async fn send_turns(&mut self, mut request: Request, pauses_first: bool) {
        self.start_branches(&request, Origin::Pause);
        if pauses_first && !self.wait_until_due().await {
            return;
        }
        let is_parent = self.agent == 0;
        self.shared.meter.load.conversations.add(is_parent.into());
        loop {
            self.start_branches(&request, Origin::Sending);
            let ticket = self.ticket(&request);
            let ended = {
                let stream = &mut self.stream;
                let mut exchange =
                    Exchange::new(self.shared, self.worker, &request, ticket, stream);
                let ended = exchange.run().await;
                self.worker = &self.shared.crew.working()[exchange.worker_index()];
                ended
            };
            let reply = match ended {
                Ended::Completed { reply } => reply,
                Ended::Failed { retry_after_s } => return self.back_off(retry_after_s).await,
            };
            self.stream.back_off.note_success();
            self.start_branches(&request, Origin::End);
            let Some(reply) = reply else {
                return;
            };
            request.advance(reply);
            self.start_branches(&request, Origin::Pause);
            self.due = Due::of_later_turn(now_ns(), request.turn().think_ns);
            if !self.wait_until_due().await {
                return;
            }
        }
    }

    /// Returns whether the next turn is still wanted. Its future is cold, and so is boxed.
    async fn wait_until_due(&mut self) -> bool {
        Box::pin(self.shared.wait_to_send(self.due.ns)).await
    }

    fn start_branches(&mut self, request: &Request, origin: Origin) {
        for branch in &request.turn().branches {
            if branch.origin == origin {
                let (ended, on_end) = oneshot::channel();
                self.worker.spawn(self.task_of(branch, ended));
                self.branches.push(on_end);
            }
        }
    }

    fn task_of(&self, branch: &Branch, ended: oneshot::Sender<()>) -> Task {
        let (shared, worker, number) = (self.shared.clone(), self.worker.index, self.number);
        let Branch { agent, job, .. } = branch.clone();
        let due = Due::of_later_turn(now_ns(), job.offset_ns.unwrap_or(0));
        let stream = Stream {
            index: self.stream.index,
            target: self.stream.target,
            // The meter counts a user's stream once.
            heard: true,
            ..Stream::default()
        };
        Box::pin(async move {
            let mut sub_agent = Conversation {
                shared: &shared,
                worker: &shared.crew.working()[worker],
                number,
                agent,
                due,
                stream,
                branches: Vec::new(),
            };
            shared.panics.guard_task(|| sub_agent.run(job, true)).await;
            sub_agent.free_link();
            drop(ended);
        })
    }

    fn turn_to(&mut self, target: usize) {
        if self.stream.target != target {
            self.free_link();
            self.stream.target = target;
        }
    }

    fn free_link(&mut self) {
        if let Some(link) = self.stream.link.take() {
            self.worker.pools[self.stream.target].put(*link);
        }
    }

    fn ticket(&self, request: &Request) -> Ticket {
        let started_before = self.shared.meter.load.started.add(1);
        let load = &self.shared.load;
        Ticket {
            request_id: load.first_request_id + load.share.number(started_before),
            conversation: self.number,
            turn: request.turn_number(),
            agent: self.agent,
            stream: load.share.number(self.stream.index as i64) as i32,
            target: self.stream.target,
            due_ns: self.due.ns,
            held_ns: self.due.held_ns,
            start_ns: now_ns(),
            sent_ns: None,
            intent: request.intent(),
            max_tokens: request.turn().max_tokens,
            reconnects: 0,
        }
    }

    /// A scheduled load keeps its times, whatever the server answers.
    async fn back_off(&mut self, retry_after_s: Option<f64>) {
        if !self.shared.load.scheduled {
            let length = self.stream.back_off.note_failure(retry_after_s);
            self.shared.pause(length).await;
        }
    }
}
