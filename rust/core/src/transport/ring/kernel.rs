//! All that is shared with the kernel: io_uring's queues, and the buffers that it reads into.
//!
//! The ring defers its work, so the kernel touches a buffer only inside [`Kernel::run`].
#![expect(unsafe_code, reason = "io_uring is memory shared with the kernel")]

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Duration;

use io_uring::types::{BufRingEntry, Fd, RecvMsgOut};
use io_uring::{IoUring, cqueue, opcode, squeue};
use nix::libc;

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 2048;
const BUFFERS: u16 = 256;
/// Not a power of two, which would put the start of every buffer in one set of the cache.
const BUFFER_BYTES: usize = (16 << 10) + 7 * 64;
const BUFFER_GROUP: u16 = 0;

/// The kernel's list of free buffers, aligned to the largest size of page.
#[repr(C, align(65536))]
struct FreeList([BufRingEntry; BUFFERS as usize]);

/// An `SCM_TIMESTAMPING` message. The first of its times is the software's.
#[repr(C)]
struct StampMessage {
    header: libc::cmsghdr,
    times: [libc::timespec; 3],
}

/// Tells the kernel how much of each buffer to keep for the stamp.
struct Layout(libc::msghdr);

// SAFETY: its pointers are all null.
unsafe impl Send for Layout {}

struct Memory {
    free: FreeList,
    layout: Layout,
    buffers: Vec<u8>,
}

/// A buffer that the kernel has filled, and must be given back.
#[derive(Clone, Copy)]
pub struct Filled {
    buffer: u16,
    length: u32,
}

pub struct Completion {
    /// As given with the operation.
    pub key: u64,
    pub error: Option<i32>,
    pub filled: Option<Filled>,
    pub is_last: bool,
}

pub struct Kernel {
    ring: IoUring,
    memory: Option<Box<Memory>>,
    /// How many buffers have ever been put on the free list, wrapping.
    freed: u16,
    unsubmitted: VecDeque<squeue::Entry>,
    may_use_memory: bool,
}

impl Kernel {
    /// Only the calling thread may run it. `bell` is rung when it has work. Needs Linux 6.1.
    pub fn new(bell: BorrowedFd) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_taskrun_flag()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        // A sandbox may allow a ring, and refuse the call that runs it.
        ring.submit()?;
        ring.submitter().register_eventfd(bell.as_raw_fd())?;
        // SAFETY: both are C structures, for which zeros are valid.
        let (free, mut layout): (FreeList, Layout) = unsafe { std::mem::zeroed() };
        layout.0.msg_controllen = size_of::<StampMessage>() as _;
        let mut memory = Box::new(Memory {
            free,
            layout,
            buffers: vec![0; usize::from(BUFFERS) * BUFFER_BYTES],
        });
        let address = memory.free.0.as_mut_ptr() as u64;
        // SAFETY: the list has that many entries, and `drop` frees it only after `close`.
        unsafe {
            ring.submitter()
                .register_buf_ring_with_flags(address, BUFFERS, BUFFER_GROUP, 0)?;
        }
        let mut kernel = Self {
            ring,
            memory: Some(memory),
            freed: 0,
            unsubmitted: VecDeque::new(),
            may_use_memory: true,
        };
        (0..BUFFERS).for_each(|buffer| kernel.give_back(Filled { buffer, length: 0 }));
        Ok(kernel)
    }

    fn memory(&self) -> &Memory {
        self.memory.as_ref().expect("only `drop` takes it")
    }

    /// Reads again and again, until the socket ends, no buffer is free, or it is cancelled.
    pub fn receive(&mut self, socket: RawFd, key: u64) {
        let receive = opcode::RecvMsgMulti::new(Fd(socket), &self.memory().layout.0, BUFFER_GROUP);
        self.unsubmitted.push_back(receive.build().user_data(key));
    }

    pub fn wait_for_room(&mut self, socket: RawFd, key: u64) {
        let poll = opcode::PollAdd::new(Fd(socket), libc::POLLOUT as u32);
        self.unsubmitted.push_back(poll.build().user_data(key));
    }

    pub fn cancel(&mut self, cancelled_key: u64, key: u64) {
        let cancel = opcode::AsyncCancel::new(cancelled_key);
        self.unsubmitted.push_back(cancel.build().user_data(key));
    }

    /// If this is false, the bell will ring when it becomes true of any socket.
    pub fn has_work(&mut self) -> bool {
        let queue = self.ring.submission();
        queue.taskrun() || queue.cq_overflow() || !queue.is_empty() || !self.unsubmitted.is_empty()
    }

    /// One system call, which never waits. It may leave work for the next.
    pub fn run(&mut self, completions: &mut Vec<Completion>) -> io::Result<()> {
        let mut queue = self.ring.submission();
        let room = queue.capacity() - queue.len();
        for entry in self.unsubmitted.drain(..room.min(self.unsubmitted.len())) {
            // SAFETY: an entry points only at `memory`, which outlives the kernel's use of it.
            unsafe { queue.push(&entry) }.expect("there is room");
        }
        drop(queue);
        // We are about to read the completions, so they need not ring the bell.
        self.ring.completion().disable_eventfd();
        let submitted = self.ring.submit();
        self.ring.completion().enable_eventfd();
        // Work that came while the bell was off must show in `has_work`.
        fence(SeqCst);
        completions.extend(self.ring.completion().map(|entry| Completion {
            key: entry.user_data(),
            error: (entry.result() < 0).then(|| -entry.result()),
            filled: cqueue::buffer_select(entry.flags()).map(|buffer| Filled {
                buffer,
                length: entry.result().max(0) as u32,
            }),
            is_last: !cqueue::more(entry.flags()),
        }));
        match submitted {
            Err(error) if !passes_by_itself(&error) => Err(error),
            _ => Ok(()),
        }
    }

    /// The bytes that were read, and the wall-clock time at which they arrived.
    pub fn contents(&self, filled: Filled) -> (&[u8], Option<i64>) {
        let Memory {
            layout, buffers, ..
        } = self.memory();
        let start = usize::from(filled.buffer) * BUFFER_BYTES;
        let buffer = &buffers[start..][..filled.length as usize];
        let Ok(message) = RecvMsgOut::parse(buffer, &layout.0) else {
            return (&[], None);
        };
        let bytes = &buffer[buffer.len() - message.payload_data().len()..];
        (bytes, stamp_in(message.control_data()))
    }

    pub fn give_back(&mut self, filled: Filled) {
        let memory = self.memory.as_mut().expect("only `drop` takes it");
        let start = usize::from(filled.buffer) * BUFFER_BYTES;
        let entry = &mut memory.free.0[usize::from(self.freed % BUFFERS)];
        entry.set_addr(memory.buffers[start..].as_mut_ptr() as u64);
        entry.set_len(BUFFER_BYTES as u32);
        entry.set_bid(filled.buffer);
        self.freed = self.freed.wrapping_add(1);
        // SAFETY: this is the registered list, and its entries up to that tail are set.
        unsafe { BufRingEntry::publish_tail(memory.free.0.as_mut_ptr(), self.freed) };
    }

    /// Takes the buffers away from the kernel. Only the thread that made the ring can.
    pub fn close(&mut self) {
        let taken = self.ring.submitter().unregister_buf_ring(BUFFER_GROUP);
        self.may_use_memory &= taken.is_err();
    }
}

impl Drop for Kernel {
    fn drop(&mut self) {
        if self.may_use_memory {
            std::mem::forget(self.memory.take());
        }
    }
}

fn passes_by_itself(error: &io::Error) -> bool {
    use ErrorKind::{Interrupted, ResourceBusy, WouldBlock};
    matches!(error.kind(), Interrupted | ResourceBusy | WouldBlock)
}

fn stamp_in(control: &[u8]) -> Option<i64> {
    let control = control.get(..size_of::<StampMessage>())?;
    // SAFETY: there are bytes enough, and any bytes are a valid value of these C structures.
    let message = unsafe { control.as_ptr().cast::<StampMessage>().read_unaligned() };
    let kind = (message.header.cmsg_level, message.header.cmsg_type);
    let [time, ..] = message.times;
    let ns = Duration::new(time.tv_sec as u64, time.tv_nsec as u32).as_nanos() as i64;
    (kind == (libc::SOL_SOCKET, libc::SCM_TIMESTAMPING) && ns != 0).then_some(ns)
}
