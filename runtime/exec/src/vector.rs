//! Lets a loop use the widest vectors that this processor has, in a build for any.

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
