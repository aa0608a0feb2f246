//! One thread's CPU clock, which any thread can read for as long as that one lives.
#![expect(
    unsafe_code,
    reason = "no safe call names a thread's clock so that others can read it"
)]

pub use system::ThreadClock;

#[cfg(all(unix, not(target_os = "macos")))]
mod system {
    use std::time::Duration;

    use nix::libc::{pthread_getcpuclockid, pthread_self};
    use nix::time::ClockId;

    pub struct ThreadClock(ClockId);

    impl ThreadClock {
        pub fn of_caller() -> Option<Self> {
            let mut clock = 0;
            // SAFETY: the calling thread is alive, and `clock` is a valid place for the answer.
            let status = unsafe { pthread_getcpuclockid(pthread_self(), &mut clock) };
            (status == 0).then(|| Self(ClockId::from_raw(clock)))
        }

        pub fn used_ns(&self) -> i64 {
            let used = self.0.now();
            used.map_or(0, |time| Duration::from(time).as_nanos() as i64)
        }
    }
}

#[cfg(target_os = "macos")]
mod system {
    use nix::libc::{
        KERN_SUCCESS, THREAD_BASIC_INFO, THREAD_BASIC_INFO_COUNT, mach_port_t,
        pthread_mach_thread_np, pthread_self, thread_basic_info, thread_info, time_value_t,
    };

    pub struct ThreadClock(mach_port_t);

    impl ThreadClock {
        pub fn of_caller() -> Option<Self> {
            // SAFETY: the calling thread is alive. It lends its port, so there is nothing to free.
            Some(Self(unsafe { pthread_mach_thread_np(pthread_self()) }))
        }

        pub fn used_ns(&self) -> i64 {
            // SAFETY: it holds only integers.
            let mut info: thread_basic_info = unsafe { std::mem::zeroed() };
            let mut room = THREAD_BASIC_INFO_COUNT;
            let kind = THREAD_BASIC_INFO as u32;
            // SAFETY: `room` is the size of `info`, the answer that goes with `kind`.
            let status = unsafe { thread_info(self.0, kind, (&raw mut info).cast(), &mut room) };
            match status {
                KERN_SUCCESS => in_ns(info.user_time) + in_ns(info.system_time),
                _ => 0,
            }
        }
    }

    fn in_ns(time: time_value_t) -> i64 {
        i64::from(time.seconds) * 1_000_000_000 + i64::from(time.microseconds) * 1000
    }
}

#[cfg(windows)]
mod system {
    use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};

    use windows_sys::Win32::Foundation::{FALSE, FILETIME};
    use windows_sys::Win32::System::Threading::{
        GetCurrentThreadId, GetThreadTimes, OpenThread, THREAD_QUERY_LIMITED_INFORMATION,
    };

    const NS_IN_A_UNIT: i64 = 100;

    pub struct ThreadClock(OwnedHandle);

    impl ThreadClock {
        pub fn of_caller() -> Option<Self> {
            let access = THREAD_QUERY_LIMITED_INFORMATION;
            // SAFETY: both calls take plain numbers.
            let thread = unsafe { OpenThread(access, FALSE, GetCurrentThreadId()) };
            // SAFETY: the handle is open, and nothing else owns it.
            (!thread.is_null()).then(|| Self(unsafe { OwnedHandle::from_raw_handle(thread) }))
        }

        pub fn used_ns(&self) -> i64 {
            let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
            let thread = self.0.as_raw_handle();
            // SAFETY: the handle is open, and each of the four is a valid place for an answer.
            match unsafe { GetThreadTimes(thread, &mut began, &mut ended, &mut kernel, &mut user) }
            {
                FALSE => 0,
                _ => in_ns(kernel) + in_ns(user),
            }
        }
    }

    fn in_ns(time: FILETIME) -> i64 {
        ((i64::from(time.dwHighDateTime) << 32) | i64::from(time.dwLowDateTime)) * NS_IN_A_UNIT
    }
}
