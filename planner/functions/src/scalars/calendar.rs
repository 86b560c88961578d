//! The parts of dates and timestamps, and their text forms. A timestamp with a time zone gets here
//! as the session's local time.

use std::fmt::Write;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, Int64Array, IntervalMonthDayNanoArray, StringViewBuilder, TimestampMicrosecondArray,
};
use arrow::compute::{binary, cast, try_binary};
use arrow::datatypes::{DataType, Date32Type, Int64Type, IntervalMonthDayNano, IntervalMonthDayNanoType, TimeUnit};
use arrow::error::ArrowError;
use chrono::format::{Parsed, StrftimeItems, parse};
use chrono::{DateTime, Datelike, NaiveDate};
use datafusion_common::{Result, exec_datafusion_err, exec_err};

use super::days::{MICROS_PER_DAY, civil, first_day, months_later};
use super::{Call, Function, Types, takes};
use crate::types::{INTERVAL, TIME, TIMESTAMP};

/// The day on which 1970 began, counted as chrono does.
const EPOCH_DAY: i32 = 719_163;

pub(super) fn functions() -> Vec<Function> {
    use DataType::{Int64, Utf8View};
    vec![
        Function::new("date_part", part_types, date_part),
        Function::new("date_trunc", |t| takes(t, &[Utf8View, TIMESTAMP], 0, TIMESTAMP), date_trunc),
        Function::new("date_diff", |t| takes(t, &[Utf8View, TIMESTAMP, TIMESTAMP], 0, Int64), date_diff),
        Function::new("date_sub", |t| takes(t, &[Utf8View, TIMESTAMP, TIMESTAMP], 0, Int64), date_sub),
        Function::new("age", |t| takes(t, &[TIMESTAMP, TIMESTAMP], 0, INTERVAL), age),
        Function::new("epoch_us", epoch_types, epoch_us),
        Function::new(
            "micros_to_timestamp",
            |t| takes(t, &[Int64], 0, TIMESTAMP),
            |call| Ok(cast(&call.args[0].array, call.output)?),
        ),
        Function::new("strftime", |t| takes(t, &[TIMESTAMP, Utf8View], 0, Utf8View), strftime),
        Function::new("strptime", |t| takes(t, &[Utf8View, Utf8View], 0, TIMESTAMP), |c| strptime(c, true)),
        Function::new("try_strptime", |t| takes(t, &[Utf8View, Utf8View], 0, TIMESTAMP), |c| strptime(c, false)),
    ]
}

/// Compiles `$kernel` once for each of the common parts, so that its divisions are by constants.
macro_rules! for_part {
    ($part:ident, $kernel:expr) => {
        for_part!($part, $kernel, Part::Months(12), Part::Months(3), Part::Months(1), Part::Day, Part::Time(3_600_000_000))
    };
    ($part:ident, $kernel:expr, $($common:expr),*) => {
        match $part {
            $(known if known.is($common) => {
                const PART: Part = $common;
                let $part = || PART;
                $kernel
            })*
            other => {
                let $part = || other;
                $kernel
            }
        }
    };
}

#[derive(Clone, Copy)]
enum Part {
    /// This many months.
    Months(i64),
    Week,
    Day,
    /// This many microseconds.
    Time(i64),
    /// A number that only `date_part` gives.
    Other(fn(NaiveDate) -> i64),
}

impl Part {
    fn named(name: &str) -> Result<Self> {
        Ok(match name.to_ascii_lowercase().as_str() {
            "millennium" | "millennia" | "millenniums" => Self::Months(12_000),
            "century" | "centuries" => Self::Months(1200),
            "decade" | "decades" => Self::Months(120),
            "year" | "years" | "y" | "yr" | "yrs" => Self::Months(12),
            "quarter" | "quarters" => Self::Months(3),
            "month" | "months" | "mon" | "mons" => Self::Months(1),
            "week" | "weeks" | "w" | "weekofyear" | "isoweek" => Self::Week,
            "day" | "days" | "d" | "dayofmonth" => Self::Day,
            "hour" | "hours" | "h" | "hr" | "hrs" => Self::Time(3_600_000_000),
            "minute" | "minutes" | "m" | "min" | "mins" => Self::Time(60_000_000),
            "second" | "seconds" | "s" | "sec" | "secs" => Self::Time(1_000_000),
            "millisecond" | "milliseconds" | "ms" => Self::Time(1000),
            "microsecond" | "microseconds" | "us" => Self::Time(1),
            "dow" | "dayofweek" | "weekday" => Self::Other(|d| d.weekday().num_days_from_sunday().into()),
            "isodow" => Self::Other(|d| d.weekday().number_from_monday().into()),
            "doy" | "dayofyear" => Self::Other(|d| d.ordinal().into()),
            "isoyear" => Self::Other(|d| d.iso_week().year().into()),
            "yearweek" => Self::Other(|d| i64::from(d.iso_week().year()) * 100 + i64::from(d.iso_week().week())),
            _ => return exec_err!("'{name}' is not a date part such as 'year', 'week' or 'hour'"),
        })
    }

    fn is(self, other: Self) -> bool {
        matches!((self, other), (Self::Months(a), Self::Months(b)) | (Self::Time(a), Self::Time(b)) if a == b)
            || matches!((self, other), (Self::Day, Self::Day))
    }

    #[inline(always)]
    fn of_day(self, day: i64) -> Result<i64, ArrowError> {
        let (year, month, day_of_month) = civil(day);
        Ok(match self {
            Self::Months(1) => month + 1,
            Self::Months(3) => month / 3 + 1,
            Self::Months(12) => year,
            Self::Months(120) => year / 10,
            Self::Months(months) if year > 0 => (year - 1) / (months / 12) + 1,
            Self::Months(months) => year / (months / 12) - 1,
            Self::Week => date(day)?.iso_week().week().into(),
            Self::Day => day_of_month + 1,
            Self::Time(_) => 0,
            Self::Other(part) => part(date(day)?),
        })
    }

    fn of_interval(self, span: IntervalMonthDayNano) -> Option<i64> {
        let months = i64::from(span.months);
        Some(match self {
            Self::Months(1) => months % 12,
            Self::Months(3) => months % 12 / 3 + 1,
            Self::Months(length) => months / length,
            Self::Day => span.days.into(),
            Self::Time(unit) => clock_part(unit, span.nanoseconds / 1000),
            Self::Week | Self::Other(_) => return None,
        })
    }

    /// The number of the period that a time falls in.
    #[inline(always)]
    fn period(self, micros: i64) -> Result<i64, ArrowError> {
        let day = micros.div_euclid(MICROS_PER_DAY);
        Ok(match self {
            Self::Months(length) => {
                let (year, month, _) = civil(day);
                (year * 12 + month).div_euclid(length)
            }
            // 1970 began on a Thursday.
            Self::Week => (day + 3).div_euclid(7),
            Self::Day => day,
            Self::Time(unit) => micros.div_euclid(unit),
            Self::Other(_) => return Err(ArrowError::ComputeError("this date part is not a length of time".into())),
        })
    }

    #[inline(always)]
    fn start(self, period: i64) -> Option<i64> {
        match self {
            Self::Months(length) => first_day(period * length).checked_mul(MICROS_PER_DAY),
            Self::Week => (period * 7 - 3).checked_mul(MICROS_PER_DAY),
            Self::Day | Self::Other(_) => period.checked_mul(MICROS_PER_DAY),
            Self::Time(unit) => period.checked_mul(unit),
        }
    }
}

fn out_of_range() -> ArrowError {
    ArrowError::ComputeError("the date is out of range".into())
}

fn date(day: i64) -> Result<NaiveDate, ArrowError> {
    let day = i32::try_from(day + i64::from(EPOCH_DAY)).ok();
    day.and_then(NaiveDate::from_num_days_from_ce_opt).ok_or_else(out_of_range)
}

/// Milliseconds and microseconds include the seconds.
fn clock_part(unit: i64, micros: i64) -> i64 {
    match unit {
        3_600_000_000 => micros / unit,
        60_000_000 => micros / unit % 60,
        _ => micros % 60_000_000 / unit,
    }
}

fn moment_type(given: &DataType) -> Option<DataType> {
    Some(match given {
        DataType::Date32 => DataType::Date32,
        DataType::Timestamp(..) | DataType::Null => TIMESTAMP,
        DataType::Time32(_) | DataType::Time64(_) => TIME,
        DataType::Interval(_) | DataType::Duration(_) => INTERVAL,
        _ => return None,
    })
}

fn part_types(given: &[DataType]) -> Types {
    takes(given, &[DataType::Utf8View, moment_type(given.get(1)?)?], 0, DataType::Int64)
}

fn epoch_types(given: &[DataType]) -> Types {
    let wanted = match given {
        [DataType::Timestamp(_, zone)] => DataType::Timestamp(TimeUnit::Microsecond, zone.clone()),
        [DataType::Date32] => TIMESTAMP,
        [other] => moment_type(other)?,
        _ => return None,
    };
    Some((vec![wanted], DataType::Int64))
}

fn date_part(call: &Call) -> Result<ArrayRef> {
    let (name, values) = (call.word(0)?, &call.args[1].array);
    let part = Part::named(name)?;
    let missing = || exec_datafusion_err!("{} has no part '{name}'", crate::type_name(values.data_type()));
    let parts: Int64Array = match (values.data_type(), part) {
        (DataType::Date32, _) => {
            for_part!(part, values.as_primitive::<Date32Type>().try_unary(|day| part().of_day(day.into()))?)
        }
        (DataType::Interval(_), _) => values
            .as_primitive::<IntervalMonthDayNanoType>()
            .try_unary(|span| part.of_interval(span).ok_or_else(missing))?,
        (_, Part::Time(unit)) => {
            let micros = cast(values, &DataType::Int64)?;
            micros.as_primitive::<Int64Type>().unary(|micros| clock_part(unit, micros.rem_euclid(MICROS_PER_DAY)))
        }
        (DataType::Time64(_), _) => return Err(missing()),
        _ => for_part!(part, timestamps(values).try_unary(|micros| part().of_day(micros.div_euclid(MICROS_PER_DAY)))?),
    };
    Ok(Arc::new(parts))
}

fn timestamps(array: &ArrayRef) -> &TimestampMicrosecondArray {
    array.as_primitive()
}

fn date_trunc(call: &Call) -> Result<ArrayRef> {
    let part = Part::named(call.word(0)?)?;
    let times = timestamps(&call.args[1].array);
    let starts: TimestampMicrosecondArray =
        for_part!(part, times.try_unary(|micros| part().start(part().period(micros)?).ok_or_else(out_of_range))?);
    Ok(Arc::new(starts))
}

/// Counts the boundaries between two times, except that weeks are whole weeks.
fn date_diff(call: &Call) -> Result<ArrayRef> {
    let (part, weeks) = match Part::named(call.word(0)?)? {
        Part::Week => (Part::Day, true),
        part => (part, false),
    };
    let (from, to) = (call.column(1)?, call.column(2)?);
    let counts: Int64Array = for_part!(
        part,
        try_binary(timestamps(&from), timestamps(&to), |from, to| {
            let count = part().period(to)?.checked_sub(part().period(from)?).ok_or_else(out_of_range)?;
            Ok(if weeks { count / 7 } else { count })
        })?
    );
    Ok(Arc::new(counts))
}

/// Counts the whole periods between two times. The last day of a month completes a month.
fn date_sub(call: &Call) -> Result<ArrayRef> {
    let (part, from, to) = (Part::named(call.word(0)?)?, call.column(1)?, call.column(2)?);
    let counts: Int64Array = try_binary(timestamps(&from), timestamps(&to), |from: i64, to: i64| {
        let (early, late) = (from.min(to), from.max(to));
        let micros = late.checked_sub(early).ok_or_else(out_of_range)?;
        let count = match part {
            Part::Months(length) => {
                let months = Part::Months(1).period(late)? - Part::Months(1).period(early)?;
                let [early, late] =
                    [early, late].map(|time| (time.div_euclid(MICROS_PER_DAY), time.rem_euclid(MICROS_PER_DAY)));
                let anniversary = (months_later(early.0, months).ok_or_else(out_of_range)?, early.1);
                (months - i64::from(anniversary > late)) / length
            }
            Part::Week => micros / (7 * MICROS_PER_DAY),
            _ => part.period(micros)?,
        };
        Ok(if from > to { -count } else { count })
    })?;
    Ok(Arc::new(counts))
}

/// Subtracts field by field, and borrows the days of the earlier time's month.
fn age(call: &Call) -> Result<ArrayRef> {
    let (to, from) = (call.column(0)?, call.column(1)?);
    let ages: IntervalMonthDayNanoArray = binary(timestamps(&to), timestamps(&from), |to: i64, from: i64| {
        let [early, late] = [from.min(to), from.max(to)].map(|time| {
            let (year, month, day) = civil(time.div_euclid(MICROS_PER_DAY));
            (year * 12 + month, day * MICROS_PER_DAY + time.rem_euclid(MICROS_PER_DAY))
        });
        let borrowed = i64::from(late.1 < early.1);
        let rest = late.1 - early.1 + borrowed * (first_day(early.0 + 1) - first_day(early.0)) * MICROS_PER_DAY;
        let sign = if to < from { -1 } else { 1 };
        let [months, days] = [late.0 - early.0 - borrowed, rest / MICROS_PER_DAY].map(|count| (sign * count) as i32);
        IntervalMonthDayNano::new(months, days, sign * (rest % MICROS_PER_DAY) * 1000)
    })?;
    Ok(Arc::new(ages))
}

fn epoch_us(call: &Call) -> Result<ArrayRef> {
    let values = &call.args[0].array;
    let Some(spans) = values.as_primitive_opt::<IntervalMonthDayNanoType>() else {
        return Ok(cast(values, &DataType::Int64)?);
    };
    Ok(Arc::new(spans.try_unary::<_, Int64Type, _>(|span| {
        let days = i64::from(span.months) * 30 + i64::from(span.days);
        let micros = days.checked_mul(MICROS_PER_DAY).and_then(|d| d.checked_add(span.nanoseconds / 1000));
        micros.ok_or_else(out_of_range)
    })?))
}

/// `%f` is microseconds and `%g` milliseconds, which chrono spells otherwise.
fn chrono_format(format: &str) -> String {
    let pieces = format.split("%%").map(|piece| piece.replace("%f", "%6f").replace("%g", "%3f"));
    pieces.collect::<Vec<_>>().join("%%")
}

fn strftime(call: &Call) -> Result<ArrayRef> {
    let written = call.word(1)?;
    let invalid = || exec_datafusion_err!("'{written}' is not a valid date format");
    let format = chrono_format(written);
    let items = StrftimeItems::new(&format).parse().map_err(|_| invalid())?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(call.rows), String::new());
    for micros in timestamps(&call.args[0].array) {
        let Some(micros) = micros else {
            texts.append_null();
            continue;
        };
        let time = DateTime::from_timestamp_micros(micros).ok_or_else(out_of_range)?;
        text.clear();
        write!(text, "{}", time.format_with_items(items.iter())).map_err(|_| invalid())?;
        texts.append_value(&text);
    }
    Ok(Arc::new(texts.finish()))
}

fn strptime(call: &Call, strict: bool) -> Result<ArrayRef> {
    let written = call.word(1)?;
    // When reading, a fraction may have any number of digits.
    let format = chrono_format(written).replace(".%6f", "%.f");
    let items = StrftimeItems::new(&format).parse();
    let items = items.map_err(|_| exec_datafusion_err!("'{written}' is not a valid date format"))?;
    let read = |text: &str| {
        let mut parsed = Parsed::new();
        parse(&mut parsed, text.trim(), items.iter()).ok()?;
        // Setting a field that the text gave fails and changes nothing.
        if parsed.timestamp().is_none() {
            if parsed.year_mod_100().is_none() {
                _ = parsed.set_year(1900);
            }
            if parsed.ordinal().is_none() {
                _ = (parsed.set_month(1), parsed.set_day(1));
            }
            _ = (parsed.set_ampm(false), parsed.set_hour12(12), parsed.set_minute(0));
        }
        let offset = parsed.offset().unwrap_or_default();
        let local = parsed.to_naive_datetime_with_offset(offset).ok()?;
        Some(local.and_utc().timestamp_micros() - i64::from(offset) * 1_000_000)
    };
    let times = call.args[0].array.as_string_view().iter().map(|text| match (text, text.and_then(read)) {
        (Some(text), None) if strict => exec_err!("cannot read '{text}' with the format '{written}'"),
        (_, micros) => Ok(micros),
    });
    Ok(Arc::new(times.collect::<Result<TimestampMicrosecondArray>>()?))
}
