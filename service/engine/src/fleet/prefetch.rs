//! Nova's candidates are scattered through memory, and judging one takes far less time than
//! waiting for it. So a pass over them asks the CPU for those that come next.

use super::HostState;

const CACHE_LINE: usize = 64;
/// In hosts. Its held loads are found through the host, so they are asked for at half the distance.
const AHEAD: usize = 6;

/// Each of `positions`, while the hosts a little further on are being fetched.
pub(crate) fn in_turn<'a>(
    hosts: &'a [HostState],
    positions: &'a [usize],
) -> impl Iterator<Item = usize> + 'a {
    positions.iter().enumerate().map(move |(n, at)| {
        if let Some(far) = positions.get(n + AHEAD) {
            fetch(&hosts[*far]);
        }
        if let Some(held) = positions.get(n + AHEAD / 2).and_then(|near| hosts[*near].held.as_ref())
        {
            fetch(&**held);
        }
        *at
    })
}

#[inline]
fn fetch<T>(value: &T) {
    let start = std::ptr::from_ref(value).cast::<i8>();
    for offset in (0..size_of::<T>()).step_by(CACHE_LINE) {
        fetch_line(start.wrapping_add(offset));
    }
}

#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
#[inline]
fn fetch_line(address: *const i8) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    // SAFETY: it is only a hint, which reads nothing, and every x86-64 CPU has the instruction.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address) }
}

#[cfg(not(target_arch = "x86_64"))]
fn fetch_line(_: *const i8) {}
