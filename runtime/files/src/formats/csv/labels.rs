//! Tells a header of numbers, as in `country,2022,2023`, from a row of data.

/// What the numbers in a table's first row are.
#[derive(PartialEq)]
pub(super) enum Numbers {
    Values,
    Names,
    /// They have a pattern that names have and the rows below lack, which may be chance.
    Either,
}

impl Numbers {
    /// Each row is given as its cells in the columns of numbers.
    pub fn of(first: &[&str], below: &[Vec<&str>]) -> Self {
        let Some(first) = whole(first).filter(|numbers| !numbers.is_empty()) else { return Self::Values };
        let whole_below: Vec<Vec<i64>> = below.iter().filter_map(|row| whole(row)).collect();
        let stands_out = |pattern: fn(&[i64]) -> bool| {
            pattern(&first)
                && whole_below.iter().filter(|row| !row.is_empty() && pattern(row)).count() * 2 < below.len()
        };
        let is_alone_whole = first.len() > 1 && first.is_sorted_by(|a, b| a < b) && whole_below.is_empty();
        if stands_out(are_years) {
            let are_distinct = (1..first.len()).all(|place| !first[..place].contains(&first[place]));
            if first.len() > 1 && are_distinct { Self::Names } else { Self::Either }
        } else if is_alone_whole || stands_out(is_a_count) {
            Self::Either
        } else {
            Self::Values
        }
    }
}

/// The cells that are not empty, if they are all whole numbers.
fn whole(cells: &[&str]) -> Option<Vec<i64>> {
    cells.iter().filter(|cell| !cell.is_empty()).map(|cell| cell.parse().ok()).collect()
}

pub(super) fn is_year(number: i64) -> bool {
    (1900..2100).contains(&number)
}

fn are_years(numbers: &[i64]) -> bool {
    numbers.iter().copied().all(is_year)
}

/// Months, weeks, years or the places of columns.
fn is_a_count(numbers: &[i64]) -> bool {
    let has_start = match numbers {
        [0 | 1, _, _, ..] => true,
        [first, _, ..] => is_year(*first),
        _ => false,
    };
    has_start && numbers.is_sorted_by(|a, b| a.checked_add(1) == Some(*b))
}
