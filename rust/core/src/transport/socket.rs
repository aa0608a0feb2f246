//! One socket read, with the kernel's receive stamp (wall clock) where the system gives one.

pub use system::{enable_stamps, read_stamped};

#[cfg(target_os = "linux")]
mod system {
    use std::io::{self, IoSliceMut};
    use std::net::UdpSocket;
    use std::os::fd::{AsFd, AsRawFd};
    use std::sync::LazyLock;

    use nix::sys::socket::{
        ControlMessageOwned, MsgFlags, TimestampingFlag, recvmsg, setsockopt, sockopt,
    };
    use tokio::net::TcpStream;

    /// Linux turns stamping on a moment after the first socket asks, and off with the last.
    /// This one keeps it on between connections.
    static KEEP_ON: LazyLock<Option<UdpSocket>> =
        LazyLock::new(|| UdpSocket::bind("127.0.0.1:0").ok().inspect(ask));

    /// Room for one `SCM_TIMESTAMPING` message, aligned as its header needs.
    #[repr(align(8))]
    struct Control([u8; 96]);

    fn ask(socket: &impl AsFd) {
        let flags = TimestampingFlag::SOF_TIMESTAMPING_RX_SOFTWARE
            | TimestampingFlag::SOF_TIMESTAMPING_SOFTWARE;
        // If this is refused, reads carry no stamp, and the records say so.
        let _ = setsockopt(socket, sockopt::Timestamping, &flags);
    }

    pub fn enable_stamps(socket: &impl AsFd) {
        LazyLock::force(&KEEP_ON);
        ask(socket);
    }

    pub fn read_stamped(tcp: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Option<i64>)> {
        let mut control = Control([0; 96]);
        let mut slices = [IoSliceMut::new(buffer)];
        let message = recvmsg::<()>(
            tcp.as_raw_fd(),
            &mut slices,
            Some(&mut control.0),
            MsgFlags::empty(),
        )?;
        let stamp = match message.cmsgs().ok().and_then(|mut all| all.next()) {
            Some(ControlMessageOwned::ScmTimestampsns(stamps)) => {
                Some(std::time::Duration::from(stamps.system).as_nanos() as i64)
                    .filter(|&ns| ns != 0)
            }
            _ => None,
        };
        Ok((message.bytes, stamp))
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    use tokio::net::TcpStream;

    pub fn enable_stamps<T>(_socket: &T) {}

    pub fn read_stamped(
        tcp: &TcpStream,
        buffer: &mut [u8],
    ) -> std::io::Result<(usize, Option<i64>)> {
        Ok((tcp.try_read(buffer)?, None))
    }
}
