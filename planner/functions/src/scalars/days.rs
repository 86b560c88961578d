//! The Gregorian calendar as arithmetic, without branches or failures, for kernels' inner loops.
//! A year that starts in March has its leap day last, and then months follow a straight line.

pub const MICROS_PER_DAY: i64 = 86_400_000_000;

const DAYS_PER_400_YEARS: u64 = 146_097;
/// Counting starts this many times 400 years before year zero, so that no day is negative.
const ERAS_BEFORE: u64 = 15_000;
/// The days from 1 March of that first year to 1970.
const DAYS_BEFORE: i64 = (ERAS_BEFORE * DAYS_PER_400_YEARS) as i64 + 719_468;
const YEARS_BEFORE: i64 = ERAS_BEFORE as i64 * 400;

/// The year, month and day of the month of a day since 1970. Months and days count from zero.
#[inline(always)]
pub fn civil(day: i64) -> (i64, i64, i64) {
    let quarters = (day + DAYS_BEFORE) as u64 * 4 + 3;
    let (century, in_century) = (quarters / DAYS_PER_400_YEARS, (quarters % DAYS_PER_400_YEARS) as u32 | 3);
    let (year, in_year) = (in_century / 1461, in_century % 1461 / 4);
    let month = (5 * in_year + 2) / 153;
    let next_year = u32::from(month >= 10);
    let year = century as i64 * 100 + i64::from(year + next_year) - YEARS_BEFORE;
    (year, (month + 2 - 12 * next_year).into(), (in_year - (153 * month + 2) / 5).into())
}

/// The day since 1970 on which a month begins. Months count from January of year zero.
#[inline(always)]
pub fn first_day(month: i64) -> i64 {
    let since_march = (month + YEARS_BEFORE * 12 - 2) as u64;
    let (year, month) = (since_march / 12, since_march % 12);
    (year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5) as i64 - DAYS_BEFORE
}

/// The same day some months on, or the last of that month if it is shorter.
#[inline(always)]
pub fn months_later(day: i64, months: i64) -> Option<i64> {
    let (year, month, day_of_month) = civil(day);
    let month = Some(year * 12 + month + months).filter(|month| month.abs() < YEARS_BEFORE * 6)?;
    Some((first_day(month) + day_of_month).min(first_day(month + 1) - 1))
}

#[cfg(test)]
mod tests {
    use chrono::{Datelike, Months, NaiveDate};

    use super::*;

    #[test]
    fn days_agree_with_chrono() {
        for day in (-200_000..200_000).chain((-90_000_000..90_000_000).step_by(9973)) {
            let date = NaiveDate::from_epoch_days(day).unwrap();
            let (year, month, day_of_month) = civil(day.into());
            assert_eq!((year, month, day_of_month), (date.year().into(), date.month0().into(), date.day0().into()));
            assert_eq!(first_day(year * 12 + month) + day_of_month, i64::from(day));
            assert_eq!(months_later(day.into(), 13), Some((date + Months::new(13)).to_epoch_days().into()));
        }
    }
}
