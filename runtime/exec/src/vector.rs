//! Lets a loop use the widest vectors that this processor has, in a build for any, and overlap its
//! cache misses.

/// Runs `work`, compiled a second time for AVX2 on x86-64. That reaches only what is inlined, so
/// `work` should be marked `#[inline(always)]` and hold plain loops over slices.
#[inline(always)]
pub(crate) fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    #[cfg(target_arch = "x86_64")]
    {
        #[target_feature(enable = "avx2,bmi2")]
        fn with_avx2<T>(work: impl FnOnce() -> T) -> T {
            work()
        }
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
            // SAFETY: the processor has these features.
            return unsafe { with_avx2(work) };
        }
    }
    work()
}

/// Replaces the contents of `out` with `values`.
#[inline(always)]
pub(crate) fn fill<T>(out: &mut Vec<T>, values: impl ExactSizeIterator<Item = T>) {
    out.clear();
    out.reserve(values.len());
    let places = out.spare_capacity_mut();
    let written = vectorised(
        #[inline(always)]
        || {
            let mut written = 0;
            for (place, value) in places.iter_mut().zip(values) {
                place.write(value);
                written += 1;
            }
            written
        },
    );
    // SAFETY: that many places have just been written.
    unsafe { out.set_len(written) };
}

#[inline(always)]
pub(crate) fn collect<T>(values: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut out = Vec::new();
    fill(&mut out, values);
    out
}

/// A table up to this size stays in the second-level cache, where asking ahead only costs time.
pub(crate) const CACHED_BYTES: usize = 256 << 10;
/// About as many misses as a core can have under way.
const ROWS_AHEAD: usize = 32;

/// Asks for the cache line at `place`, which may be any address.
#[inline(always)]
pub(crate) fn prefetch<T>(place: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and cannot fault.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(place.cast())
    };
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) place, options(nostack, readonly, preserves_flags))
    };
}

/// Visits each of `items` with its position. If they lead into a table of more `bytes` than the
/// cache holds, each is first passed to `warm`, well ahead, which is to [`prefetch`] its place there.
/// A processor's own look-ahead covers only a few rows, and is four times slower on a large table.
#[inline(always)]
pub(crate) fn each_ahead<T: Copy>(items: &[T], bytes: usize, warm: impl Fn(T), mut visit: impl FnMut(usize, T)) {
    let (near, far) = items.split_at(if bytes > CACHED_BYTES { ROWS_AHEAD.min(items.len()) } else { items.len() });
    for (position, (&item, &later)) in items.iter().zip(far).enumerate() {
        warm(later);
        visit(position, item);
    }
    for (position, &item) in (far.len()..).zip(&items[items.len() - near.len()..]) {
        visit(position, item);
    }
}
