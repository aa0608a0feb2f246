//! A request's state has left the cache by its next token. Asking for all of it at once costs one
//! wait for memory, where meeting its parts one after another costs a dozen.

const CACHE_LINE: usize = 64;

/// From its end, where a future keeps what it reads first.
pub fn prefetch_all<T: ?Sized>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for line in (0..=size_of_val(value) / CACHE_LINE).rev() {
        prefetch(start.wrapping_add(line * CACHE_LINE));
    }
}

/// The place where a push would write.
pub fn prefetch_end<T>(values: &[T]) {
    prefetch(values.as_ptr_range().end.cast());
}

#[cfg(target_arch = "x86_64")]
#[expect(unsafe_code, reason = "stable Rust has no safe prefetch")]
fn prefetch(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: a prefetch is a hint that cannot fault at any address, and every x86-64 has SSE.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn prefetch(_address: *const i8) {}
