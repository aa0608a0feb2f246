//! The system calls on a socket. A read has the kernel's receive stamp (wall clock) where the
//! system gives one.

#[cfg(target_os = "linux")]
pub(crate) use system::watch_for_reading;
pub use system::{enable_stamps, read_stamped, write_slices};

pub struct StampedRead {
    /// 0 means that the peer has closed.
    pub length: usize,
    pub wall_ns: Option<i64>,
}

#[cfg(target_os = "linux")]
mod system {
    use std::io::{self, IoSlice, IoSliceMut};
    use std::net::UdpSocket;
    use std::os::fd::{AsFd, AsRawFd, OwnedFd};
    use std::sync::LazyLock;
    use std::time::Duration;

    use nix::sys::socket::{
        ControlMessageOwned, MsgFlags, TimestampingFlag, recvmsg, sendmsg, setsockopt, sockopt,
    };
    use tokio::io::{Interest, unix::AsyncFd};
    use tokio::net::TcpStream;

    use crate::transport::socket::StampedRead;

    /// The most that one system call takes.
    const MOST_SLICES: usize = 1024;
    const CONTROL_BYTES: usize = 96;

    /// Linux turns stamping on a moment after the first socket asks, and off with the last.
    /// This one keeps it on between connections.
    static KEEP_ON: LazyLock<Option<UdpSocket>> =
        LazyLock::new(|| UdpSocket::bind("127.0.0.1:0").ok().inspect(ask_for_stamps));

    /// Room for one `SCM_TIMESTAMPING` message, aligned as its header needs.
    #[repr(align(8))]
    struct Control([u8; CONTROL_BYTES]);

    fn ask_for_stamps(socket: &impl AsFd) {
        let flags = TimestampingFlag::SOF_TIMESTAMPING_RX_SOFTWARE
            | TimestampingFlag::SOF_TIMESTAMPING_SOFTWARE;
        // If this is refused, reads carry no stamp, and the records say so.
        let _ = setsockopt(socket, sockopt::Timestamping, &flags);
    }

    pub fn enable_stamps(socket: &impl AsFd) {
        LazyLock::force(&KEEP_ON);
        crate::clock::prepare_for_stamps();
        ask_for_stamps(socket);
    }

    #[expect(
        unsafe_code,
        reason = "tokio has no safe way to wait on a timerfd or an epoll"
    )]
    pub fn watch_for_reading(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
        // SAFETY: the `AsyncFd` owns the descriptor, so it stays open and unchanged.
        Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
    }

    pub fn write_slices(socket: &impl AsRawFd, slices: &[IoSlice]) -> io::Result<usize> {
        let slices = &slices[..slices.len().min(MOST_SLICES)];
        let flags = MsgFlags::MSG_NOSIGNAL;
        Ok(sendmsg::<()>(socket.as_raw_fd(), slices, &[], flags, None)?)
    }

    pub fn read_stamped(tcp: &TcpStream, buffer: &mut [u8]) -> io::Result<StampedRead> {
        let mut control = Control([0; CONTROL_BYTES]);
        let mut slices = [IoSliceMut::new(buffer)];
        let message = recvmsg::<()>(
            tcp.as_raw_fd(),
            &mut slices,
            Some(&mut control.0),
            MsgFlags::empty(),
        )?;
        let first_control = message.cmsgs().ok().and_then(|mut all| all.next());
        let wall_ns = match first_control {
            Some(ControlMessageOwned::ScmTimestampsns(stamps)) => {
                Duration::from(stamps.system).as_nanos() as i64
            }
            _ => 0,
        };
        Ok(StampedRead {
            length: message.bytes,
            wall_ns: (wall_ns != 0).then_some(wall_ns),
        })
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use std::io::{self, IoSlice};

    use tokio::net::TcpStream;

    use crate::transport::socket::StampedRead;

    pub fn enable_stamps<T>(_socket: &T) {}

    pub fn write_slices(tcp: &TcpStream, slices: &[IoSlice]) -> io::Result<usize> {
        tcp.try_write_vectored(slices)
    }

    pub fn read_stamped(tcp: &TcpStream, buffer: &mut [u8]) -> io::Result<StampedRead> {
        Ok(StampedRead {
            length: tcp.try_read(buffer)?,
            wall_ns: None,
        })
    }
}
