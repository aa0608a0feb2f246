//! A ring's sockets, and the reads that wait for their tasks.
//!
//! Reading goes in rounds. A round lends each read's buffer to its socket, and wakes the task. The
//! next round takes every buffer back, copying what is unread, so that no socket can starve another.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::fd::AsRawFd;
use std::task::{Poll, Waker};

use nix::libc::{ECANCELED, ENOBUFS};

use crate::clock::{self, Arrival, StampConverter};
use crate::transport::ring::bell::Bell;
use crate::transport::ring::kernel::{Completion, Filled, Kernel};

/// A socket is read no further while this many of its reads wait for its task.
const MOST_KEPT_READS: usize = 4;

/// An operation's key is its slot's index and one of these.
const RECEIVE: u64 = 0;
const WAIT_FOR_ROOM: u64 = 1;
const CANCEL: u64 = 2;
const OPERATIONS: u64 = 3;

fn key(index: usize, operation: u64) -> u64 {
    index as u64 * OPERATIONS + operation
}

struct Lent {
    slot: usize,
    filled: Filled,
    arrival: Arrival,
    /// The socket's next read in this round.
    next: Option<u16>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Receiving {
    #[default]
    No,
    Yes,
    Cancelled,
}

/// One cache line, as every token touches it.
#[derive(Default)]
#[repr(align(64))]
struct Slot {
    /// It stays open while the kernel has an operation on it, so that its number is not reused.
    tcp: Option<TcpStream>,
    waker: Option<Waker>,
    /// Its first and last unread reads in this round.
    lent: Option<(u16, u16)>,
    /// Those of earlier rounds, and what came after them.
    rest: Option<Box<Rest>>,
    receiving: Receiving,
    waits_for_room: bool,
    /// Its task is to hear when the kernel has let go of it.
    is_leaving: bool,
    is_abandoned: bool,
}

#[derive(Default)]
struct Rest {
    kept: Vec<(Vec<u8>, Arrival)>,
    /// `Ok` if the peer has closed.
    end: Option<io::Result<()>>,
}

impl Slot {
    fn tcp(&self) -> &TcpStream {
        self.tcp.as_ref().expect("a slot in use has a socket")
    }

    fn is_with_kernel(&self) -> bool {
        self.receiving != Receiving::No || self.waits_for_room
    }

    fn set_waker(&mut self, waker: &Waker) {
        match &mut self.waker {
            Some(known) => known.clone_from(waker),
            None => self.waker = Some(waker.clone()),
        }
    }
}

pub struct Sockets {
    kernel: Kernel,
    bell: Bell,
    slots: Vec<Slot>,
    vacant: Vec<usize>,
    round: Vec<Lent>,
    completions: Vec<Completion>,
    stamps: StampConverter,
    /// Wakes whoever runs the rounds.
    runner: Waker,
}

impl Sockets {
    pub fn new(bell: Bell) -> io::Result<Self> {
        Ok(Self {
            kernel: Kernel::new(bell.signal())?,
            bell,
            slots: Vec::new(),
            vacant: Vec::new(),
            round: Vec::new(),
            completions: Vec::new(),
            stamps: StampConverter::default(),
            runner: Waker::noop().clone(),
        })
    }

    pub fn close(&mut self) {
        self.kernel.close();
    }

    /// Returns its slot.
    pub fn add(&mut self, tcp: TcpStream) -> io::Result<usize> {
        self.bell.attach(&tcp)?;
        let index = self.vacant.pop().unwrap_or_else(|| {
            self.slots.push(Slot::default());
            self.slots.len() - 1
        });
        self.slots[index].tcp = Some(tcp);
        Ok(index)
    }

    pub fn tcp(&self, index: usize) -> &TcpStream {
        self.slots[index].tcp()
    }

    /// Ends the connection. That ends the kernel's operations too, and then the slot is free.
    pub fn abandon(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        slot.lent = None;
        slot.is_abandoned = true;
        if slot.is_with_kernel() {
            // This fails only for a connection that has ended already.
            let _ = slot.tcp().shutdown(Shutdown::Both);
        } else {
            self.vacate(index);
        }
    }

    fn vacate(&mut self, index: usize) -> Option<TcpStream> {
        self.vacant.push(index);
        std::mem::take(&mut self.slots[index]).tcp
    }

    /// The socket, if nothing of it is left here. Otherwise its operations are stopped, and
    /// `poll_receive` gives what is left, or else a read of nothing, when that is done.
    pub fn try_remove(&mut self, index: usize) -> Option<TcpStream> {
        let slot = &mut self.slots[index];
        if !slot.is_with_kernel() && slot.lent.is_none() && slot.rest.is_none() {
            self.bell.detach(slot.tcp());
            return self.vacate(index);
        }
        slot.is_leaving = true;
        if slot.waits_for_room {
            self.kernel
                .cancel(key(index, WAIT_FOR_ROOM), key(index, CANCEL));
            self.runner.wake_by_ref();
        }
        self.stop_receiving(index);
        None
    }

    fn stop_receiving(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        if slot.receiving == Receiving::Yes {
            slot.receiving = Receiving::Cancelled;
            self.kernel.cancel(key(index, RECEIVE), key(index, CANCEL));
            self.runner.wake_by_ref();
        }
    }

    /// Wakes the task when the socket can take more bytes.
    pub fn wait_for_room(&mut self, index: usize, waker: &Waker) {
        let slot = &mut self.slots[index];
        slot.set_waker(waker);
        if !std::mem::replace(&mut slot.waits_for_room, true) {
            let socket = slot.tcp().as_raw_fd();
            self.kernel.wait_for_room(socket, key(index, WAIT_FOR_ROOM));
            self.runner.wake_by_ref();
        }
    }

    /// Gives `sink` every read that waits, and returns the time of the last. `None` means that the
    /// peer has closed.
    pub fn poll_receive(
        &mut self,
        index: usize,
        waker: &Waker,
        sink: &mut impl FnMut(&[u8], Arrival) -> io::Result<()>,
    ) -> Poll<io::Result<Option<Arrival>>> {
        let slot = &mut self.slots[index];
        let mut last = None;
        let Rest { kept, end } = slot.rest.take().map(|rest| *rest).unwrap_or_default();
        for (bytes, arrival) in kept {
            sink(&bytes, arrival)?;
            last = Some(arrival);
        }
        for lent in chain(&self.round, slot.lent.take()) {
            sink(self.kernel.contents(lent.filled).0, lent.arrival)?;
            last = Some(lent.arrival);
        }
        match (last, end) {
            (None, Some(end)) => Poll::Ready(end.map(|()| None)),
            (None, None) => self.wait_for_bytes(index, waker),
            (Some(_), end) => {
                if end.is_some() {
                    slot.rest.get_or_insert_default().end = end;
                }
                Poll::Ready(Ok(last))
            }
        }
    }

    fn wait_for_bytes(&mut self, index: usize, waker: &Waker) -> Poll<io::Result<Option<Arrival>>> {
        let slot = &mut self.slots[index];
        if slot.is_leaving {
            if !slot.is_with_kernel() {
                slot.is_leaving = false;
                return Poll::Ready(Ok(Some(Arrival::read_at(clock::now_ns()))));
            }
        } else if slot.receiving == Receiving::No {
            slot.receiving = Receiving::Yes;
            let socket = slot.tcp().as_raw_fd();
            self.kernel.receive(socket, key(index, RECEIVE));
            self.runner.wake_by_ref();
        }
        slot.set_waker(waker);
        Poll::Pending
    }

    /// Runs one round. If there is more to do, `runner` is woken behind the tasks that it woke.
    pub fn run_round(&mut self, runner: &Waker) -> io::Result<()> {
        self.runner.clone_from(runner);
        if !self.kernel.has_work() {
            return Ok(());
        }
        self.take_buffers_back();
        let mut completions = std::mem::take(&mut self.completions);
        self.kernel.run(&mut completions)?;
        let read_ns = clock::now_ns();
        self.stamps.follow_wall_clock(read_ns);
        for completion in completions.drain(..) {
            self.complete(completion, read_ns);
        }
        self.completions = completions;
        if self.kernel.has_work() {
            runner.wake_by_ref();
        }
        Ok(())
    }

    fn take_buffers_back(&mut self) {
        for place in 0..self.round.len() {
            let Lent { slot, filled, .. } = self.round[place];
            if self.slots[slot].lent.is_some() {
                self.keep_unread(slot);
            }
            self.kernel.give_back(filled);
        }
        self.round.clear();
    }

    #[cold]
    fn keep_unread(&mut self, index: usize) {
        let slot = &mut self.slots[index];
        let copy = |lent: &Lent| (self.kernel.contents(lent.filled).0.to_vec(), lent.arrival);
        let kept = &mut slot.rest.get_or_insert_default().kept;
        kept.extend(chain(&self.round, slot.lent.take()).map(copy));
        if kept.len() >= MOST_KEPT_READS {
            self.stop_receiving(index);
        }
    }

    fn complete(&mut self, completion: Completion, read_ns: i64) {
        let index = (completion.key / OPERATIONS) as usize;
        match completion.key % OPERATIONS {
            RECEIVE => self.note_read(index, &completion, read_ns),
            WAIT_FOR_ROOM => self.slots[index].waits_for_room = false,
            _ => return,
        }
        let slot = &self.slots[index];
        if !slot.is_abandoned {
            slot.waker.iter().for_each(Waker::wake_by_ref);
        } else if !slot.is_with_kernel() {
            self.vacate(index);
        }
    }

    fn note_read(&mut self, index: usize, completion: &Completion, read_ns: i64) {
        let filled = completion.filled;
        let had_bytes = filled.is_some_and(|filled| self.lend(index, filled, read_ns));
        if !completion.is_last {
            return;
        }
        let slot = &mut self.slots[index];
        slot.receiving = Receiving::No;
        let end = match completion.error {
            None if !had_bytes => Ok(()),
            // The socket is well, and its task will ask again.
            None | Some(ENOBUFS | ECANCELED) => return,
            Some(code) => Err(io::Error::from_raw_os_error(code)),
        };
        slot.rest.get_or_insert_default().end = Some(end);
    }

    /// Returns whether the buffer holds any bytes.
    fn lend(&mut self, index: usize, filled: Filled, read_ns: i64) -> bool {
        let slot = &mut self.slots[index];
        let (bytes, wall_ns) = self.kernel.contents(filled);
        let has_bytes = !bytes.is_empty();
        if !has_bytes || slot.is_abandoned {
            self.kernel.give_back(filled);
            return has_bytes;
        }
        let place = self.round.len() as u16;
        self.round.push(Lent {
            slot: index,
            filled,
            arrival: self.stamps.arrival(wall_ns, read_ns),
            next: None,
        });
        let first = slot.lent.map_or(place, |(first, last)| {
            self.round[usize::from(last)].next = Some(place);
            first
        });
        slot.lent = Some((first, place));
        true
    }
}

/// One socket's reads in a round.
fn chain(round: &[Lent], ends: Option<(u16, u16)>) -> impl Iterator<Item = &Lent> {
    let at = |place: u16| &round[usize::from(place)];
    let first = ends.map(|(first, _)| at(first));
    std::iter::successors(first, move |lent| lent.next.map(at))
}
