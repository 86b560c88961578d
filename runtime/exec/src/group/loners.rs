//! Where nearly every partial group is a whole one, finding those few that are not costs far less than
//! putting every key in a table and taking it out again.

use arrow::buffer::BooleanBuffer;

/// About 3 loners in 100 then share a place, and are taken for what they are not.
const PLACES_PER_ROW: usize = 32;

/// Marks only rows whose hash no other row has, and most of those.
pub(super) fn loners(hashes: &[u64]) -> BooleanBuffer {
    // For 64 places each: those that have been hit, and those hit again.
    let mut words = vec![[0u64; 2]; (hashes.len() * PLACES_PER_ROW / 64).next_power_of_two()];
    // A partition's rows share their high bits.
    let last = words.len() - 1;
    let place = |hash: u64| ((hash >> 6) as usize & last, 1 << (hash % 64));
    for (word, bit) in hashes.iter().map(|&hash| place(hash)) {
        let [once, again] = &mut words[word];
        *again |= *once & bit;
        *once |= bit;
    }
    BooleanBuffer::collect_bool(hashes.len(), |row| {
        let (word, bit) = place(hashes[row]);
        words[word][1] & bit == 0
    })
}
