//! How far the kernel's stamps are from the wall clock as this process reads it.
//!
//! They differ where a library such as libfaketime gives the process a clock of its own. Taken as
//! they came, the stamps would then put every token at the wrong time.

/// 0 where the two agree, or the system gives no stamps.
pub fn stamps_ahead_ns(wall_ns: fn() -> i64) -> i64 {
    const ATTEMPTS: usize = 5;
    let readings = (0..ATTEMPTS).filter_map(|_| {
        let before_ns = wall_ns();
        let stamp_ns = stamp_of_now()?;
        Some((before_ns, stamp_ns, wall_ns()))
    });
    match readings.min_by_key(|(before_ns, _, after_ns)| after_ns - before_ns) {
        Some((before_ns, stamp_ns, after_ns)) if !(before_ns..=after_ns).contains(&stamp_ns) => {
            stamp_ns - before_ns.midpoint(after_ns)
        }
        _ => 0,
    }
}

#[cfg(target_os = "linux")]
fn stamp_of_now() -> Option<i64> {
    use std::io::IoSliceMut;
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixDatagram;
    use std::time::Duration;

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt};
    use nix::sys::time::TimeSpec;

    let (sender, receiver) = UnixDatagram::pair().ok()?;
    setsockopt(&receiver, sockopt::ReceiveTimestampns, &true).ok()?;
    sender.send(&[0]).ok()?;
    let (mut byte, mut control) = ([0], nix::cmsg_space!(TimeSpec));
    let mut slices = [IoSliceMut::new(&mut byte)];
    let flags = MsgFlags::MSG_DONTWAIT;
    let message =
        recvmsg::<()>(receiver.as_raw_fd(), &mut slices, Some(&mut control), flags).ok()?;
    match message.cmsgs().ok()?.next()? {
        ControlMessageOwned::ScmTimestampns(stamp) => Some(Duration::from(stamp).as_nanos() as i64),
        _ => None,
    }
}

#[cfg(not(target_os = "linux"))]
fn stamp_of_now() -> Option<i64> {
    None
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::{SystemTime, UNIX_EPOCH};

    use super::*;

    const SECOND: i64 = 1_000_000_000;

    fn true_ns() -> i64 {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        since_epoch.unwrap().as_nanos() as i64
    }

    #[test]
    fn only_a_clock_of_the_process_s_own_is_corrected() {
        assert_eq!(stamps_ahead_ns(true_ns), 0);
        let of_a_fast_clock = stamps_ahead_ns(|| true_ns() + 60 * SECOND);
        assert!((of_a_fast_clock + 60 * SECOND).abs() < SECOND);
    }
}
