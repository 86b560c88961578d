//! A hash index from tags to dense ids, worked a batch at a time. Each pass looks one slot further
//! for the rows that are still open, without a branch, so that many cache misses overlap.

use super::hash::fold;
use crate::vector::{collect, each_ahead, prefetch, vectorised};

const ID_BITS: u32 = 28;
const ID_MASK: u32 = (1 << ID_BITS) - 1;

/// A table is emptied at this many keys, well before its ids outgrow their bits.
pub(crate) const MAX_KEYS: usize = 1 << (ID_BITS - 1);

/// The slots of so many rows are still in the cache when the next pass comes.
const ROWS_AT_ONCE: usize = 1024;

/// The id of a key that is not there.
pub(crate) const MISSING: u32 = u32::MAX;
/// The id of a key that has yet to be looked for.
pub(super) const UNKNOWN: u32 = u32::MAX - 1;

/// A tag above the low 28 bits, and in them an id plus one. An empty slot is zero. A tag is the
/// key itself if that fits, or else its hash.
pub(super) trait Slot: Copy + Default + PartialEq {
    fn tag(self) -> Self;
    fn id(self) -> u32;
    fn with_id(self, id: u32) -> Self;
    fn hash(self) -> u64;
}

macro_rules! slot {
    ($slot:ty, |$tag:ident| $digest:expr) => {
        impl Slot for $slot {
            fn tag(self) -> Self {
                self & !Self::from(ID_MASK)
            }

            fn id(self) -> u32 {
                (self as u32 & ID_MASK).wrapping_sub(1)
            }

            fn with_id(self, id: u32) -> Self {
                self | Self::from(id + 1)
            }

            fn hash(self) -> u64 {
                let $tag = self;
                $digest.wrapping_mul(0x9e37_79b9_7f4a_7c15)
            }
        }
    };
}
slot!(u64, |tag| fold(tag, 0xbf58_476d_1ce4_e5b9));
slot!(u128, |tag| fold(tag as u64 ^ 0x94d0_49bb_1331_11eb, (tag >> 64) as u64 ^ 0xe703_7ed1_a0b4_28db));

pub(super) const fn tag_bits<S>() -> u32 {
    8 * size_of::<S>() as u32 - ID_BITS
}

/// The keys that a table has, beside those of a batch's rows.
pub(super) trait Keys {
    /// Whether a row has the key of an id with its tag.
    fn same(&self, row: usize, id: u32) -> bool;

    /// The rows that do not have the key of the id that their tag found.
    fn mismatches(&self, ids: &[u32]) -> Vec<usize>;

    /// Stores a row's key, and returns its id.
    fn add(&mut self, row: usize) -> u32;
}

pub(super) struct Slots<S> {
    slots: Vec<S>,
    used: usize,
}

impl<S: Slot> Slots<S> {
    pub fn new() -> Self {
        Self { slots: vec![S::default(); 16], used: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    /// Indexes keys that are known to be new, with ids from `first` on.
    pub fn extend(&mut self, tags: &[S], first: u32) {
        self.reserve(tags.len());
        self.used += tags.len();
        each_ahead(tags, self.bytes(), self.warmer(), |row, tag| {
            let free = self.seek(tag, |_| false);
            self.slots[free] = tag.with_id(first + row as u32);
        });
    }

    /// Keeps room for as many keys as it held.
    pub fn clear(&mut self) {
        let keys = std::mem::take(&mut self.used);
        self.slots = vec![S::default(); Self::slots_for(keys)];
    }

    fn slots_for(keys: usize) -> usize {
        (2 * keys).next_power_of_two().max(16)
    }

    pub fn reserve(&mut self, more: usize) {
        let wanted = Self::slots_for(self.used + more);
        if wanted > self.slots.len() {
            for slot in std::mem::replace(&mut self.slots, vec![S::default(); wanted]) {
                if slot != S::default() {
                    let free = self.seek(slot.tag(), |_| false);
                    self.slots[free] = slot;
                }
            }
        }
    }

    /// A key's home slot is the high bits of its hash.
    fn shift(&self) -> u32 {
        64 - self.slots.len().trailing_zeros()
    }

    /// Prefetches a tag's home slot, for as long as the table keeps its size.
    fn warmer(&self) -> impl Fn(S) + use<S> {
        let (first, shift) = (self.slots.as_ptr(), self.shift());
        move |tag| prefetch(first.wrapping_add((tag.hash() >> shift) as usize))
    }

    /// The slot that holds the key, or the empty one where it belongs.
    #[inline]
    fn seek(&self, tag: S, is_key: impl Fn(u32) -> bool) -> usize {
        let mut at = (tag.hash() >> self.shift()) as usize;
        loop {
            let slot = self.slots[at];
            if slot == S::default() || (slot.tag() == tag && is_key(slot.id())) {
                return at;
            }
            at = (at + 1) & (self.slots.len() - 1);
        }
    }

    /// Gives each row the id of its key, or `MISSING`.
    pub fn find(&self, tags: &[S], ids: &mut Vec<u32>, keys: &impl Keys) {
        ids.resize(tags.len(), 0);
        for (tags, ids) in tags.chunks(ROWS_AT_ONCE).zip(ids.chunks_mut(ROWS_AT_ONCE)) {
            self.find_tags(tags, ids);
        }
        for row in keys.mismatches(ids) {
            ids[row] = self.slots[self.seek(tags[row], |id| keys.same(row, id))].id();
        }
    }

    fn find_tags(&self, tags: &[S], ids: &mut [u32]) {
        let (slots, shift, ids) = (&self.slots[..], self.shift(), &mut ids[..tags.len()]);
        let last = slots.len().checked_sub(1).expect("there is a slot");
        let look = move |tag: S, at: u32| {
            let slot = slots[at as usize & last];
            std::hint::select_unpredictable((slot.tag() == tag) | (slot == S::default()), slot.id(), UNKNOWN)
        };
        let homes = collect(tags.iter().map(move |tag| (tag.hash() >> shift) as u32));
        let warm = |home: u32| prefetch(slots.as_ptr().wrapping_add(home as usize));
        each_ahead(&homes[..tags.len()], self.bytes(), warm, |row, home| ids[row] = look(tags[row], home));
        let (mut open, mut distance) = (rows_where(ids, |id| id == UNKNOWN), 0);
        while !open.is_empty() {
            distance += 1;
            open.iter().for_each(|&row| warm(homes[row as usize] + distance));
            let mut left = 0;
            for index in 0..open.len() {
                let row = open[index];
                let id = look(tags[row as usize], homes[row as usize] + distance);
                (ids[row as usize], open[left]) = (id, row);
                left += usize::from(id == UNKNOWN);
            }
            open.truncate(left);
        }
    }

    /// Like [`Self::find`], but adds the keys that are new, in order.
    pub fn insert(&mut self, tags: &[S], ids: &mut Vec<u32>, keys: &mut impl Keys) {
        self.find(tags, ids, keys);
        let warm = self.warmer();
        each_ahead(
            &rows_where(ids, |id| id == MISSING),
            self.bytes(),
            |row| warm(tags[row as usize]),
            |_, row| {
                ids[row as usize] = self.insert_one(tags[row as usize], row as usize, keys);
            },
        );
    }

    #[inline]
    fn insert_one(&mut self, tag: S, row: usize, keys: &mut impl Keys) -> u32 {
        let at = self.seek(tag, |id| keys.same(row, id));
        if self.slots[at] != S::default() {
            return self.slots[at].id();
        }
        let id = keys.add(row);
        (self.slots[at], self.used) = (tag.with_id(id), self.used + 1);
        if 2 * self.used > self.slots.len() {
            self.reserve(0);
        }
        id
    }
}

/// Lists rows without a branch on each.
pub(crate) fn rows_where(ids: &[u32], wanted: impl Fn(u32) -> bool) -> Vec<u32> {
    let count = vectorised(
        #[inline(always)]
        || ids.iter().fold(0, |count, &id| count + u32::from(wanted(id))),
    ) as usize;
    if count == 0 {
        return Vec::new();
    }
    let (mut rows, mut next) = (vec![0; count + 1], 0);
    for (row, &id) in ids.iter().enumerate() {
        rows[next] = row as u32;
        next += usize::from(wanted(id));
    }
    rows.truncate(count);
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Numbers<'a> {
        stored: Vec<u64>,
        rows: &'a [u64],
    }

    impl Keys for Numbers<'_> {
        fn same(&self, row: usize, id: u32) -> bool {
            self.stored[id as usize] == self.rows[row]
        }

        fn mismatches(&self, ids: &[u32]) -> Vec<usize> {
            (0..ids.len()).filter(|&row| ids[row] != MISSING && !self.same(row, ids[row])).collect()
        }

        fn add(&mut self, row: usize) -> u32 {
            self.stored.push(self.rows[row]);
            self.stored.len() as u32 - 1
        }
    }

    #[test]
    fn keys_that_share_a_tag_stay_apart() {
        let rows: Vec<u64> = (0..100).collect();
        let tags: Vec<u64> = rows.iter().map(|key| (key % 3) << ID_BITS).collect();
        let (mut slots, mut ids, mut keys) = (Slots::new(), Vec::new(), Numbers { stored: Vec::new(), rows: &rows });
        slots.insert(&tags[..60], &mut ids, &mut keys);
        slots.find(&tags, &mut ids, &keys);
        assert_eq!(ids, Vec::from_iter((0..60).chain([MISSING; 40])));
        slots.insert(&tags, &mut ids, &mut keys);
        assert_eq!(ids, Vec::from_iter(0..100));
    }
}
