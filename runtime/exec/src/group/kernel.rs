//! Updates several states of each row's group in one pass. A group's states are 64-bit cells that
//! lie side by side, so a row costs one cache miss however many aggregates there are.

use crate::vector::{each_ahead, prefetch, vectorised};

/// How a value enters a cell. An untouched cell is zero.
pub(super) trait Fold {
    /// Returns the new cell, or nothing if it would overflow.
    fn fold(cell: i64, value: i64) -> Option<i64>;
}

pub(super) struct Add;
/// Cells and values are the bits of floats.
pub(super) struct AddFloats;
/// The cell holds the value XOR `i64::MIN`.
pub(super) struct Greatest;
/// The cell holds the value XOR `i64::MAX`.
pub(super) struct Least;

impl Fold for Add {
    fn fold(cell: i64, value: i64) -> Option<i64> {
        cell.checked_add(value)
    }
}

impl Fold for AddFloats {
    fn fold(cell: i64, value: i64) -> Option<i64> {
        Some((f64::from_bits(cell as u64) + f64::from_bits(value as u64)).to_bits() as i64)
    }
}

impl Fold for Greatest {
    fn fold(cell: i64, value: i64) -> Option<i64> {
        Some((cell as u64).max((value ^ i64::MIN) as u64) as i64)
    }
}

impl Fold for Least {
    fn fold(cell: i64, value: i64) -> Option<i64> {
        Some((cell as u64).max((value ^ i64::MAX) as u64) as i64)
    }
}

/// A value for each row, and which of its group's cells it enters.
#[derive(Clone, Copy)]
pub(super) struct Term<'a> {
    pub cell: usize,
    pub values: &'a [i64],
}

/// One batch's way into the cells.
pub(super) struct Update<'a> {
    cells: &'a mut [i64],
    stride: usize,
    ids: &'a [u32],
    /// What the next pass adds to cell 0, the count of rows, for each row.
    count: i64,
    /// The position of each cell that would have overflowed, and the value that it did not take.
    pub refused: Vec<(usize, i64)>,
}

/// More terms of a kind in one pass would not fit in registers.
const MAX_TERMS: usize = 3;

impl<'a> Update<'a> {
    pub fn new(cells: &'a mut [i64], stride: usize, ids: &'a [u32], count: i64) -> Self {
        let highest = vectorised(
            #[inline(always)]
            || ids.iter().fold(0, |highest, &id| id.max(highest)),
        ) as usize;
        assert!(stride > 0 && (highest + 1) * stride <= cells.len(), "every id has its cells");
        Self { cells, stride, ids, count, refused: Vec::new() }
    }

    pub fn apply<A: Fold, B: Fold>(&mut self, mut a: &[Term], mut b: &[Term]) {
        while !a.is_empty() || !b.is_empty() {
            let (now_a, now_b);
            (now_a, a) = a.split_at(a.len().min(MAX_TERMS));
            (now_b, b) = b.split_at(b.len().min(MAX_TERMS));
            match now_a.len() {
                0 => self.apply_some::<A, 0, B>(now_a, now_b),
                1 => self.apply_some::<A, 1, B>(now_a, now_b),
                2 => self.apply_some::<A, 2, B>(now_a, now_b),
                _ => self.apply_some::<A, MAX_TERMS, B>(now_a, now_b),
            }
        }
    }

    /// Counts the rows, if no pass has yet.
    pub fn finish(&mut self) {
        if self.count != 0 {
            self.pass::<Add, 0, Add, 0>(&[], &[]);
        }
    }

    fn apply_some<A: Fold, const N: usize, B: Fold>(&mut self, a: &[Term], b: &[Term]) {
        match b.len() {
            0 => self.pass::<A, N, B, 0>(a, b),
            1 => self.pass::<A, N, B, 1>(a, b),
            2 => self.pass::<A, N, B, 2>(a, b),
            _ => self.pass::<A, N, B, MAX_TERMS>(a, b),
        }
    }

    #[inline(never)]
    fn pass<A: Fold, const N: usize, B: Fold, const M: usize>(&mut self, a: &[Term], b: &[Term]) {
        let (a, b): ([Term; N], [Term; M]) = (std::array::from_fn(|n| a[n]), std::array::from_fn(|n| b[n]));
        let (cells, stride, count) = (&mut *self.cells, self.stride, std::mem::take(&mut self.count));
        assert!(a.iter().chain(&b).all(|term| term.cell < stride && term.values.len() == self.ids.len()));
        let (start, bytes) = (cells.as_ptr(), size_of_val(cells));
        let warm = |id: u32| {
            [0, stride - 1].into_iter().for_each(|cell| prefetch(start.wrapping_add(id as usize * stride + cell)))
        };
        each_ahead(
            self.ids,
            bytes,
            warm,
            #[inline(always)]
            |row, id| {
                let first = id as usize * stride;
                // SAFETY: `new` checked that each id has `stride` cells, and the assertion above that
                // each term names one of them and has a value for each row.
                unsafe {
                    *cells.get_unchecked_mut(first) += count;
                    for term in a {
                        enter::<A>(cells, first + term.cell, *term.values.get_unchecked(row), &mut self.refused);
                    }
                    for term in b {
                        enter::<B>(cells, first + term.cell, *term.values.get_unchecked(row), &mut self.refused);
                    }
                }
            },
        );
    }
}

/// # Safety
/// `at` must be within `cells`.
#[inline(always)]
unsafe fn enter<F: Fold>(cells: &mut [i64], at: usize, value: i64, refused: &mut Vec<(usize, i64)>) {
    // SAFETY: the caller's promise.
    let cell = unsafe { cells.get_unchecked_mut(at) };
    match F::fold(*cell, value) {
        Some(folded) => *cell = folded,
        None => refuse(refused, at, value),
    }
}

#[cold]
#[inline(never)]
fn refuse(refused: &mut Vec<(usize, i64)>, at: usize, value: i64) {
    refused.push((at, value));
}
