//! Arrow's 16-byte string views, made with one load instead of a copy of unknown length.

/// A string this short lies within its view.
pub(crate) const INLINE_BYTES: usize = 12;

/// For each length, the bits of a view that an inline string fills.
const TEXT_BITS: [u128; INLINE_BYTES + 1] = {
    let mut masks = [0; INLINE_BYTES + 1];
    let mut length = 0;
    while length <= INLINE_BYTES {
        masks[length] = ((1 << (8 * length)) - 1) << 32;
        length += 1;
    }
    masks
};

/// The view of `length` bytes at `start` in `data`, which is the array's buffer number `buffer`.
#[inline(always)]
pub(crate) fn view(data: &[u8], start: usize, length: usize, buffer: u32) -> u128 {
    let Some(head) = data[start..].first_chunk::<16>() else {
        return arrow::array::make_view(&data[start..start + length], buffer, start as u32);
    };
    let text = u128::from_le_bytes(*head) << 32;
    let inline = text & TEXT_BITS[length.min(INLINE_BYTES)];
    let pointing = u128::from(text as u64) | u128::from(buffer) << 64 | (start as u128) << 96;
    std::hint::select_unpredictable(length <= INLINE_BYTES, inline, pointing) | length as u128
}
