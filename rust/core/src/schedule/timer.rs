//! A timer finer than tokio's millisecond wheel, where the system has one.

#[cfg(not(target_os = "linux"))]
pub use portable::Timer;
#[cfg(target_os = "linux")]
pub use timerfd::Timer;

#[cfg(target_os = "linux")]
mod timerfd {
    use std::io;
    use std::os::fd::{AsFd, OwnedFd};

    use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
    use tokio::io::unix::AsyncFd;

    use crate::clock;
    use crate::transport::socket::watch_for_reading;

    pub struct Timer {
        timer: TimerFd,
        expiry: AsyncFd<OwnedFd>,
    }

    impl Timer {
        pub fn new() -> io::Result<Self> {
            let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
            let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
            let expiry = watch_for_reading(timer.as_fd().try_clone_to_owned()?)?;
            Ok(Self { timer, expiry })
        }

        pub async fn sleep_until(&mut self, ns: i64) -> io::Result<()> {
            loop {
                let left = clock::until(ns);
                if left.is_zero() {
                    return Ok(());
                }
                // Setting the timer clears its count, so it never needs reading.
                self.timer
                    .set(Expiration::OneShot(left.into()), TimerSetTimeFlags::empty())?;
                self.expiry.readable().await?.clear_ready();
            }
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod portable {
    /// Windows otherwise wakes a process every 15.6 ms, which would make each request late and
    /// a worker's beat look like a stall. It lasts until the process ends.
    #[cfg(windows)]
    #[expect(unsafe_code, reason = "no safe call sets the length of a tick")]
    fn tick_each_millisecond() {
        static ASKED: std::sync::Once = std::sync::Once::new();
        ASKED.call_once(|| {
            // SAFETY: it takes a plain number. If it is refused, the records show the lateness.
            unsafe { windows_sys::Win32::Media::timeBeginPeriod(1) };
        });
    }

    pub struct Timer;

    impl Timer {
        pub fn new() -> std::io::Result<Self> {
            #[cfg(windows)]
            tick_each_millisecond();
            Ok(Self)
        }

        pub async fn sleep_until(&mut self, ns: i64) -> std::io::Result<()> {
            let left = crate::clock::until(ns);
            if !left.is_zero() {
                tokio::time::sleep(left).await;
            }
            Ok(())
        }
    }
}
