//! Casts that round rather than cut off, and fail rather than wrap. The second argument is a NULL
//! of the wanted type. Every conversion gives NULL where it fails; `cast` then reports that row.

use std::sync::{Arc, LazyLock};

use arrow::array::timezone::Tz;
use arrow::array::{
    Array, ArrayRef, AsArray, Decimal128Array, ListArray, StringViewArray, StructArray, new_null_array,
};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{can_cast_types, cast, is_null};
use arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type, TimeUnit};
use chrono::{DateTime, Offset, TimeDelta, TimeZone};
use datafusion_common::{Result, exec_err};
use regex::{Captures, Regex};

use super::{Call, Function, Types, text};
use crate::types::{HUGEINT, TIMESTAMP, element_type, exact_digits, type_name, whole_digits};

pub(super) fn functions() -> Vec<Function> {
    vec![
        Function::new("cast", types, |call| Caster { call, strict: true }.run()),
        Function::new("try_cast", types, |call| Caster { call, strict: false }.run()),
    ]
}

fn types(given: &[DataType]) -> Types {
    let [from, to] = given else { return None };
    can_cast(from, to).then(|| (given.to_vec(), to.clone()))
}

/// Whether some values of one type convert to the other.
pub fn can_cast(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let number = |t: &DataType| t.is_numeric() || *t == Boolean;
    match (from, to, element_type(from), element_type(to)) {
        _ if from == to || from.is_null() || to.is_string() => true,
        (.., Some(from), Some(to)) => can_cast(from, to),
        (.., None, Some(_)) | (.., Some(_), None) => false,
        (Struct(from), Struct(to), ..) => {
            from.len() == to.len() && from.iter().zip(to).all(|(a, b)| can_cast(a.data_type(), b.data_type()))
        }
        _ if number(from) => number(to),
        _ if number(to) => from.is_string(),
        _ => can_cast_types(from, to),
    }
}

struct Caster<'a> {
    call: &'a Call<'a>,
    strict: bool,
}

impl Caster<'_> {
    fn run(&self) -> Result<ArrayRef> {
        self.checked(&self.call.args[0].array, self.call.output)
    }

    fn checked(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        let result = self.convert(array, to)?;
        if !self.strict || result.logical_null_count() == array.logical_null_count() {
            return Ok(result);
        }
        let row = (0..array.len()).find(|&row| array.is_valid(row) && result.is_null(row));
        let shown = text::of(&array.slice(row.unwrap_or_default(), 1), self.call.zone()?)?;
        let shown: String = shown.value(0).chars().take(80).collect();
        if array.data_type().is_numeric() {
            return exec_err!("overflow: {shown} is out of range for {}", type_name(to));
        }
        exec_err!("cannot convert '{shown}' to {}", type_name(to))
    }

    fn convert(&self, array: &ArrayRef, to: &DataType) -> Result<ArrayRef> {
        use DataType::*;
        let through = |step: &DataType| self.convert(&self.convert(array, step)?, to);
        let from = array.data_type();
        Ok(match (from, to) {
            _ if from == to => Arc::clone(array),
            (Null, _) => new_null_array(to, array.len()),
            _ if from.is_string() && (to.is_string() || to.is_binary()) => cast(array, to)?,
            (Utf8 | LargeUtf8, _) => through(&Utf8View)?,
            (Utf8View, Float32) => through(&Float64)?,
            (Utf8View, Float64) => {
                let positive_nan = |v: f64| if v.is_nan() { f64::NAN } else { v };
                Arc::new(
                    self.parse(array.as_string_view(), to)?
                        .as_primitive::<Float64Type>()
                        .unary::<_, Float64Type>(positive_nan),
                )
            }
            (Utf8View, _) => self.parse(array.as_string_view(), to)?,
            _ if to.is_string() => cast(&text::of(array, self.call.zone()?)?, to)?,
            (Boolean, Decimal128(..)) => through(&Int8)?,
            (Decimal128(..), Boolean | Float32) => through(&Float64)?,
            (Float32, _) if to.is_integer() => through(&Float64)?,
            (Float64, _) if to.is_integer() => {
                let floats = array.as_primitive::<Float64Type>();
                cast(&floats.unary::<_, Float64Type>(f64::round_ties_even), to)?
            }
            (Float64, Float32) => {
                let narrow = |v: f64| Some(v as f32).filter(|n| n.is_finite() || !v.is_finite());
                Arc::new(array.as_primitive::<Float64Type>().unary_opt::<_, Float32Type>(narrow))
            }
            (Decimal128(_, 1..), _) if to.is_integer() => through(&HUGEINT)?,
            (Decimal128(_, scale), Float64) => {
                let unit = 10f64.powi((*scale).into());
                let float = |v: i128| i64::try_from(v).map_or_else(|_| wide_float(v), |v| v as f64) / unit;
                Arc::new(array.as_primitive::<Decimal128Type>().unary::<_, Float64Type>(float))
            }
            (_, Decimal128(digits, scale)) => match widened(array, (*digits, *scale))? {
                Some(decimals) => Arc::new(decimals.with_data_type(to.clone())),
                None => cast(array, to)?,
            },
            (Timestamp(unit, Some(_)), Timestamp(_, None) | Date32 | Time64(_)) => {
                let zone = self.call.zone()?;
                let local = shifted(array, *unit, |utc| {
                    Some(zone.offset_from_utc_datetime(&utc.naive_utc()).fix().local_minus_utc())
                })?;
                self.convert(&cast(&local, &Timestamp(*unit, None))?, to)?
            }
            (Timestamp(unit, None), Timestamp(_, Some(label))) => {
                let zone = self.call.zone()?;
                let utc = shifted(array, *unit, |local| local_offset(zone, local).map(|offset| -offset))?;
                cast(&cast(&utc, &Timestamp(*unit, Some(Arc::clone(label))))?, to)?
            }
            (Date32, Timestamp(unit, zone)) if zone.is_some() || *unit == TimeUnit::Nanosecond => through(&TIMESTAMP)?,
            (LargeList(item) | FixedSizeList(item, _), List(_)) => {
                self.convert(&cast(array, &List(Arc::clone(item)))?, to)?
            }
            (List(_), List(item)) => {
                let lists = array.as_list::<i32>();
                let values = self.checked(lists.values(), item.data_type())?;
                let (offsets, nulls) = (lists.offsets().clone(), lists.nulls().cloned());
                Arc::new(ListArray::try_new(Arc::clone(item), offsets, values, nulls)?)
            }
            (Struct(_), Struct(fields)) => {
                let rows = array.as_struct();
                let by_name = fields.iter().all(|f| rows.column_by_name(f.name()).is_some());
                let columns = fields.iter().zip(rows.columns()).map(|(field, in_place)| {
                    let named = rows.column_by_name(field.name()).filter(|_| by_name);
                    self.checked(named.unwrap_or(in_place), field.data_type())
                });
                let columns = columns.collect::<Result<_>>()?;
                Arc::new(StructArray::try_new(fields.clone(), columns, rows.nulls().cloned())?)
            }
            _ => cast(array, to)?,
        })
    }

    fn parse(&self, texts: &StringViewArray, to: &DataType) -> Result<ArrayRef> {
        if let DataType::Timestamp(unit, Some(_)) = to {
            let local = DataType::Timestamp(*unit, Some(self.call.zone_name().into()));
            return Ok(cast(&cast(&tidied(texts, to), &local)?, to)?);
        }
        let parsed = cast(texts, to)?;
        if parsed.null_count() == texts.null_count() {
            return Ok(parsed);
        }
        let texts = tidied(texts, to);
        let parsed = cast(&texts, to)?;
        if !to.is_integer() {
            return Ok(parsed);
        }
        let rounded = cast(&cast(&texts, &HUGEINT)?, to)?;
        Ok(zip(&is_null(&parsed)?, &rounded, &parsed)?)
    }
}

/// Writes text as Arrow's parsers expect it: `2024/1/2 3:04` as `2024-01-02 03:04:00`, and an
/// interval's `1:30:00` in words.
fn tidied(texts: &StringViewArray, to: &DataType) -> StringViewArray {
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})(?:[ T]([0-9]{1,2}):([0-9]{2})(:[0-9]{2})?)?")
            .expect("it is valid")
    });
    static CLOCK: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(-?)([0-9]+):([0-9]+)(?::([0-9.]+))?$").expect("it is valid"));
    let date = |found: &Captures| {
        let time = found
            .get(4)
            .map(|hour| format!(" {:0>2}:{}{}", hour.as_str(), &found[5], found.get(6).map_or(":00", |s| s.as_str())));
        format!("{}-{:0>2}-{:0>2}{}", &found[1], &found[2], &found[3], time.unwrap_or_default())
    };
    let clock = |found: &Captures| {
        let (sign, seconds) = (&found[1], found.get(4).map_or("0", |seconds| seconds.as_str()));
        format!("{sign}{} hours {sign}{} minutes {sign}{seconds} seconds", &found[2], &found[3])
    };
    let texts = texts.iter().map(|text| text.map(str::trim).filter(|text| !text.is_empty()));
    match to {
        DataType::Date32 | DataType::Timestamp(..) => texts.map(|text| Some(DATE.replace(text?, date))).collect(),
        DataType::Interval(_) => texts.map(|text| Some(CLOCK.replace(text?, clock))).collect(),
        _ => texts.collect(),
    }
}

/// Kept out of line so that the compiler does not run this slow conversion for every row.
#[cold]
#[inline(never)]
fn wide_float(value: i128) -> f64 {
    value as f64
}

/// The unscaled values, if every value of the array's type fits the decimal type.
fn widened(array: &ArrayRef, to: (u8, i8)) -> Result<Option<Decimal128Array>> {
    let fits = |from: &(u8, i8)| from.1 <= to.1 && whole_digits(*from) <= whole_digits(to);
    let Some((_, scale)) = exact_digits(array.data_type()).filter(fits) else {
        return Ok(None);
    };
    let factor = 10i128.pow((to.1 - scale) as u32);
    Ok(match array.data_type() {
        DataType::UInt64 => None,
        DataType::Decimal128(..) if factor == 1 => Some(array.as_primitive().clone()),
        DataType::Decimal128(..) => Some(array.as_primitive::<Decimal128Type>().unary(|v| v.wrapping_mul(factor))),
        _ => {
            let integers = cast(array, &DataType::Int64)?;
            Some(integers.as_primitive::<Int64Type>().unary(|v| i128::from(v).wrapping_mul(factor)))
        }
    })
}

/// A local time that occurs twice is the later one. One that a clock change skips keeps the
/// offset from before the change.
fn local_offset(zone: Tz, local: DateTime<chrono::Utc>) -> Option<i32> {
    let at = |time: DateTime<chrono::Utc>| zone.offset_from_local_datetime(&time.naive_utc()).latest();
    let offset = at(local).or_else(|| at(local.checked_sub_signed(TimeDelta::days(1))?))?;
    Some(offset.fix().local_minus_utc())
}

/// Timestamps as integers, each moved by the seconds that `offset` gives for it.
fn shifted(
    array: &ArrayRef,
    unit: TimeUnit,
    offset: impl Fn(DateTime<chrono::Utc>) -> Option<i32>,
) -> Result<ArrayRef> {
    let per_second = match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let ticks = cast(array, &DataType::Int64)?;
    Ok(Arc::new(ticks.as_primitive::<Int64Type>().unary_opt::<_, Int64Type>(|tick| {
        let seconds = offset(DateTime::from_timestamp(tick.div_euclid(per_second), 0)?)?;
        tick.checked_add(i64::from(seconds) * per_second)
    })))
}
