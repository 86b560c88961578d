//! Reads dates and times in their common spellings.

use chrono::{Datelike, NaiveDate, NaiveDateTime, NaiveTime};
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

const UNMISTAKABLE: &[&str] = &["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d %B %Y", "%d-%B-%Y", "%B %d, %Y", "%B %d %Y"];

pub(super) struct Moment {
    pub date: NaiveDate,
    pub time: Option<NaiveTime>,
    /// Seconds east of UTC.
    pub offset: Option<i32>,
}

impl Moment {
    pub fn utc(&self) -> Option<NaiveDateTime> {
        let local = self.date.and_time(self.time.unwrap_or_default());
        local.checked_sub_signed(chrono::TimeDelta::seconds(self.offset.unwrap_or(0).into()))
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
    let ordered: &[&str] = match dates {
        Dates::DayFirst => &["%d/%m/%Y", "%d-%m-%Y"],
        Dates::MonthFirst => &["%m/%d/%Y", "%m-%d-%Y"],
        Dates::Unmistakable | Dates::Pattern(_) => &[],
    };
    // A short year could be of any century, or be the day.
    let read =
        |pattern: &&str| NaiveDate::parse_and_remainder(text, pattern).ok().filter(|(date, _)| date.year() >= 1000);
    ordered.iter().chain(UNMISTAKABLE).find_map(read)
}

/// Returns what follows the time, too.
pub(super) fn time(text: &str) -> Option<(NaiveTime, &str)> {
    if let [h1, h2, b':', m1, m2, b':', s1, s2] = *text.as_bytes()
        && let Some(time) = NaiveTime::from_hms_opt(two_digits(h1, h2)?, two_digits(m1, m2)?, two_digits(s1, s2)?)
    {
        return Some((time, ""));
    }
    let patterns = if text.ends_with(['M', 'm']) { ["%I:%M:%S%.f %p", "%I:%M %p"] } else { ["%H:%M:%S%.f", "%H:%M"] };
    patterns.iter().find_map(|pattern| NaiveTime::parse_and_remainder(text, pattern).ok())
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
