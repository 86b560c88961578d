//! Reads dates and times in their common spellings.

use arrow::array::timezone::Tz;
use chrono::{Datelike, Days, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone};
use serde::{Deserialize, Serialize};

/// How a column spells its dates.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Dates {
    /// Only in ways that can mean one day.
    #[default]
    Unmistakable,
    DayFirst,
    MonthFirst,
    /// Also by this `strftime` pattern, which is tried first.
    Pattern(String),
}

const WITH_MONTH_NAMES: &[&str] = &["%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];

pub(super) struct Moment {
    pub date: NaiveDate,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    /// Without an offset it is in `zone`. As in a cast, a time that a change of clocks repeats is
    /// the later one, and one that it skips has the offset from before.
    pub fn utc(&self, zone: Option<Tz>) -> Option<NaiveDateTime> {
        let local = self.date.and_time(self.time.unwrap_or_default());
        let in_zone = |time| Some(zone?.offset_from_local_datetime(&time).latest()?.fix().local_minus_utc());
        let offset = self.offset.or_else(|| in_zone(local)).or_else(|| in_zone(local.checked_sub_days(Days::new(1))?));
        local.checked_sub_signed(chrono::TimeDelta::seconds(offset.unwrap_or(0).into()))
    }
}

fn two_digits(tens: u8, ones: u8) -> Option<u32> {
    (tens.is_ascii_digit() && ones.is_ascii_digit()).then(|| u32::from(tens - b'0') * 10 + u32::from(ones - b'0'))
}

/// Reads `2024-01-31` at the start of `text`.
#[inline]
pub(super) fn iso_date(text: &[u8]) -> Option<NaiveDate> {
    let [y1, y2, y3, y4, b'-', m1, m2, b'-', d1, d2] = *text.first_chunk()? else { return None };
    let year = two_digits(y1, y2)? * 100 + two_digits(y3, y4)?;
    NaiveDate::from_ymd_opt(year as i32, two_digits(m1, m2)?, two_digits(d1, d2)?)
}

pub(super) fn moment(text: &str, dates: &Dates) -> Option<Moment> {
    if let Dates::Pattern(pattern) = dates
        && let Ok(both) = NaiveDateTime::parse_from_str(text, pattern)
    {
        let offset = chrono::DateTime::parse_from_str(text, pattern).ok().map(|zoned| zoned.offset().local_minus_utc());
        return Some(Moment { date: both.date(), time: Some(both.time()), offset });
    }
    let (date, rest) = date(text, dates)?;
    if rest.is_empty() {
        return Some(Moment { date, time: None, offset: None });
    }
    let (time, zone) = time(rest.strip_prefix(['T', ' '])?)?;
    let offset = if zone.is_empty() { None } else { Some(offset(zone.trim_start())?) };
    Some(Moment { date, time: Some(time), offset })
}

fn date<'a>(text: &'a str, dates: &Dates) -> Option<(NaiveDate, &'a str)> {
    if let Dates::Pattern(pattern) = dates
        && let Ok(found) = NaiveDate::parse_and_remainder(text, pattern)
    {
        return Some(found);
    }
    if let Some(date) = iso_date(text.as_bytes()) {
        return Some((date, &text[10..]));
    }
    // A short year could be of any century, or be the day.
    let by_name =
        |pattern: &&str| NaiveDate::parse_and_remainder(text, pattern).ok().filter(|(date, _)| date.year() >= 1000);
    in_numbers(text, dates).or_else(|| WITH_MONTH_NAMES.iter().find_map(by_name))
}

/// The number at the start of `text`, how many digits it has, and what follows it.
#[inline]
fn leading_number(text: &str, max_digits: usize) -> Option<(u32, usize, &str)> {
    let digits = text.bytes().take(max_digits).take_while(u8::is_ascii_digit);
    let (number, count) =
        digits.fold((0, 0), |(number, count), digit| (number * 10 + u32::from(digit - b'0'), count + 1));
    (count > 0).then(|| (number, count, &text[count..]))
}

fn in_numbers<'a>(text: &'a str, dates: &Dates) -> Option<(NaiveDate, &'a str)> {
    let (first, first_digits, rest) = leading_number(text, 4)?;
    let mark = *rest.as_bytes().first().filter(|mark| matches!(mark, b'/' | b'-' | b'.'))?;
    let (second, _, rest) = leading_number(&rest[1..], 2)?;
    let (third, third_digits, rest) = leading_number(rest.strip_prefix(char::from(mark))?, 4)?;
    let (year, month, day) = match (first_digits, third_digits, mark, dates) {
        (4, ..=2, b'/' | b'-', _) => (first, second, third),
        (..=2, 4, b'.', _) | (..=2, 4, _, Dates::DayFirst) => (third, second, first),
        (..=2, 4, _, Dates::MonthFirst) => (third, first, second),
        _ => return None,
    };
    Some((NaiveDate::from_ymd_opt(year as i32, month, day).filter(|_| year >= 1000)?, rest))
}

/// Returns what follows the time, too.
pub(super) fn time(text: &str) -> Option<(NaiveTime, &str)> {
    let after = |mark: char, text, max_digits| leading_number(str::strip_prefix(text, mark)?, max_digits);
    let (mut hour, _, rest) = leading_number(text, 2)?;
    let (minute, _, mut rest) = after(':', rest, 2)?;
    let (mut second, mut nanosecond) = (0, 0);
    if let Some(seconds) = after(':', rest, 2) {
        (second, _, rest) = seconds;
        if let Some((fraction, digits, more)) = after('.', rest, 9) {
            (nanosecond, rest) = (fraction * 10u32.pow(9 - digits as u32), more);
        }
    }
    if let Some(half) = [" AM", " PM"].iter().position(|half| half.eq_ignore_ascii_case(rest)) {
        (hour, rest) = ((1..=12).contains(&hour).then_some(hour % 12 + 12 * half as u32)?, "");
    }
    Some((NaiveTime::from_hms_nano_opt(hour, minute, second, nanosecond)?, rest))
}

fn offset(zone: &str) -> Option<i32> {
    let (sign, hours, minutes) = match *zone.as_bytes() {
        [b'Z'] | [b'U', b'T', b'C'] => return Some(0),
        [sign @ (b'+' | b'-'), h1, h2] => (sign, two_digits(h1, h2)?, 0),
        [sign @ (b'+' | b'-'), h1, h2, b':', m1, m2] | [sign @ (b'+' | b'-'), h1, h2, m1, m2] => {
            (sign, two_digits(h1, h2)?, two_digits(m1, m2)?)
        }
        _ => return None,
    };
    let seconds = (hours * 3600 + minutes * 60) as i32;
    Some(if sign == b'-' { -seconds } else { seconds })
}
