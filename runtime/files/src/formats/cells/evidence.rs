//! Infers a column's type from its values: every reading that a value rules out is dropped.
//! When two readings are left that disagree, other columns decide, or else the user.

use arrow_schema::{DataType, TimeUnit};

use super::{Dates, Spelling, boolean, is_missing, moments, numbers};
use crate::formats::text::excerpt;

const BOOLEAN: u8 = 1;
const TIME: u8 = 1 << 1;
/// Numbers with a decimal point, and whole ones with commas between their thousands.
const POINT: u8 = 1 << 2;
const POINT_WHOLE: u8 = 1 << 3;
/// Numbers with a decimal comma, and whole ones with points between their thousands.
const COMMA: u8 = 1 << 4;
const COMMA_WHOLE: u8 = 1 << 5;
const DAY_FIRST: u8 = 1 << 6;
const MONTH_FIRST: u8 = 1 << 7;

const BY_POINT: u8 = POINT | POINT_WHOLE;
const BY_COMMA: u8 = COMMA | COMMA_WHOLE;
const DATE: u8 = DAY_FIRST | MONTH_FIRST;

pub(crate) const DECIMAL_HINT: &str = "say what marks decimals with the option decimal_separator: ',' or '.'";

#[derive(Debug, Clone, Default)]
pub(crate) struct Evidence {
    ruled_out: u8,
    has_values: bool,
    /// Such as `NA`, which are text if nothing else is there.
    has_missing_words: bool,
    has_times: bool,
    has_offsets: bool,
    /// A number that holds a comma, or a date that depends on the order.
    telling: Option<String>,
}

/// What options say of a file's spelling, or else what its columns show.
#[derive(Debug, Clone, Default)]
pub(crate) struct Conventions {
    pub decimal_comma: Option<bool>,
    pub dates: Dates,
}

impl Conventions {
    /// Settles what is still open by the columns that can be read only one way.
    pub fn shown_by<'a>(mut self, columns: impl Iterator<Item = &'a Evidence> + Clone) -> Self {
        let shows =
            |shown: &dyn Fn(&Evidence) -> bool| columns.clone().any(|column| column.has_values && shown(column));
        let point = shows(&Evidence::shows_point);
        let comma = shows(&Evidence::shows_comma);
        if point != comma {
            self.decimal_comma.get_or_insert(comma);
        }
        let day = shows(&|column| column.fits(DAY_FIRST) && !column.fits(MONTH_FIRST));
        let month = shows(&|column| column.fits(MONTH_FIRST) && !column.fits(DAY_FIRST));
        if day != month && self.dates == Dates::Unmistakable {
            self.dates = if day { Dates::DayFirst } else { Dates::MonthFirst };
        }
        self
    }
}

/// A column with two meanings.
pub(crate) struct Ambiguity {
    pub what: String,
    pub hint: &'static str,
}

impl Evidence {
    fn fits(&self, readings: u8) -> bool {
        !self.ruled_out & readings != 0
    }

    pub fn is_text(&self) -> bool {
        self.ruled_out == u8::MAX
    }

    pub fn is_typed(&self) -> bool {
        self.has_values && !self.is_text()
    }

    pub fn is_blank(&self) -> bool {
        !self.has_values && !self.has_missing_words
    }

    pub fn shows_point(&self) -> bool {
        self.fits(BY_POINT) && !self.fits(BY_COMMA)
    }

    pub fn shows_comma(&self) -> bool {
        self.fits(BY_COMMA) && !self.fits(BY_POINT) && self.telling.is_some()
    }

    /// Whether it has points, and each is like that of `1.234`.
    pub fn has_doubtful_points(&self) -> bool {
        self.fits(POINT) && !self.fits(POINT_WHOLE) && self.fits(COMMA_WHOLE)
    }

    /// Whether the first `length` bytes of `text` are a number that would tell nothing new.
    #[inline]
    pub fn is_like_the_rest(&self, text: &[u8], length: usize) -> bool {
        match !self.ruled_out {
            POINT => numbers::quick_float(text, length, b'.').is_some(),
            left => left == BY_POINT | BY_COMMA && length < 16 && numbers::quick_integer(text, length).is_some(),
        }
    }

    /// Takes a value without its padding.
    pub fn observe(&mut self, value: &str, dates: &Dates) {
        if self.is_text() {
            return;
        }
        if !value.starts_with(|c: char| c.is_ascii_digit()) && is_missing(value) {
            self.has_missing_words |= !value.is_empty();
            return;
        }
        self.has_values = true;
        // A pattern such as %Y%m%d claims values that are also numbers.
        let is_claimed =
            matches!(dates, Dates::Pattern(_)) && self.fits(DATE) && moments::moment(value, dates).is_some();
        let mut readings = if self.fits(BY_POINT | BY_COMMA) { self.as_number(value) } else { 0 };
        if self.fits(DATE) && (readings == 0 || is_claimed) {
            readings |= self.as_date(value, dates);
        }
        if readings == 0 && boolean(value).is_some() {
            readings = BOOLEAN;
        }
        if readings == 0 && value.matches(':').count() == 2 && super::nanoseconds_of_day(value).is_some() {
            readings = TIME;
        }
        self.ruled_out |= !readings;
    }

    /// Takes a JSON string, which is text unless it is an ISO date or timestamp.
    pub fn observe_string(&mut self, value: &str) {
        match moments::iso_date(value.as_bytes()) {
            Some(_) => self.observe(value, &Dates::Unmistakable),
            None => (self.has_values, self.ruled_out) = (true, u8::MAX),
        }
    }

    /// Takes a cell that a spreadsheet holds as text, whatever it looks like.
    pub fn observe_text(&mut self, value: &str) {
        self.observe(if is_missing(value) { value } else { "text" }, &Dates::Unmistakable);
    }

    fn as_number(&mut self, value: &str) -> u8 {
        if numbers::is_code(value) {
            return 0;
        }
        if let Ok(whole) = value.parse::<i64>() {
            let is_exact = whole.unsigned_abs() < numbers::MAX_EXACT_DOUBLE;
            return POINT_WHOLE | COMMA_WHOLE | if is_exact { POINT | COMMA } else { 0 };
        }
        let mut readings = 0;
        for (decimal_comma, float, whole) in [(false, POINT, POINT_WHOLE), (true, COMMA, COMMA_WHOLE)] {
            if self.fits(float | whole)
                && let Some(standard) = numbers::standard(value, decimal_comma)
            {
                readings |= standard.parse::<i64>().map_or(0, |_| whole);
                readings |= numbers::float(&standard, true).map_or(0, |_| float);
            }
        }
        if readings != 0 && self.telling.is_none() && value.contains(',') {
            self.telling = Some(value.to_owned());
        }
        readings
    }

    fn as_date(&mut self, value: &str, dates: &Dates) -> u8 {
        let mut read = |dates: &Dates| {
            let moment = moments::moment(value, dates)?;
            self.has_times |= moment.time.is_some();
            self.has_offsets |= moment.offset.is_some();
            Some(())
        };
        if read(dates).is_some() {
            return DATE;
        }
        if *dates != Dates::Unmistakable {
            return 0;
        }
        let readings =
            read(&Dates::DayFirst).map_or(0, |()| DAY_FIRST) | read(&Dates::MonthFirst).map_or(0, |()| MONTH_FIRST);
        self.telling.get_or_insert_with(|| value.to_owned());
        readings
    }

    pub fn merge(&mut self, other: &Self) {
        self.ruled_out |= other.ruled_out;
        self.has_values |= other.has_values;
        self.has_missing_words |= other.has_missing_words;
        self.has_times |= other.has_times;
        self.has_offsets |= other.has_offsets;
        self.telling = self.telling.take().or_else(|| other.telling.clone());
    }

    /// The column's type, which is `Null` if it showed no values, and how it is spelled.
    pub fn decide(&self, conventions: &Conventions) -> Result<(DataType, Spelling), Ambiguity> {
        let mut spelling = Spelling {
            decimal_comma: conventions.decimal_comma == Some(true),
            dates: conventions.dates.clone(),
            inferred: true,
        };
        let data_type = if !self.has_values {
            DataType::Null
        } else if self.fits(BOOLEAN) {
            DataType::Boolean
        } else if self.fits(TIME) {
            DataType::Time64(TimeUnit::Microsecond)
        } else if self.fits(DATE) {
            spelling.dates = self.date_order(&conventions.dates)?;
            match self.has_times {
                true => DataType::Timestamp(TimeUnit::Microsecond, self.has_offsets.then(|| "UTC".into())),
                false => DataType::Date32,
            }
        } else if let Some(decimal_comma) = self.decimal_comma(conventions.decimal_comma)? {
            spelling.decimal_comma = decimal_comma;
            if self.fits(if decimal_comma { COMMA_WHOLE } else { POINT_WHOLE }) {
                DataType::Int64
            } else {
                DataType::Float64
            }
        } else {
            DataType::Utf8View
        };
        Ok((data_type, spelling))
    }

    fn date_order(&self, settled: &Dates) -> Result<Dates, Ambiguity> {
        match (self.fits(DAY_FIRST), self.fits(MONTH_FIRST), &self.telling) {
            (true, false, _) => Ok(Dates::DayFirst),
            (false, true, _) => Ok(Dates::MonthFirst),
            (_, _, Some(value)) if *settled == Dates::Unmistakable => Err(Ambiguity {
                what: format!("{} can be read with the day first or the month first", excerpt(value)),
                hint: "say which with the option date_format: '%d/%m/%Y' or '%m/%d/%Y'",
            }),
            _ => Ok(settled.clone()),
        }
    }

    /// `None` if these are not numbers.
    fn decimal_comma(&self, settled: Option<bool>) -> Result<Option<bool>, Ambiguity> {
        Ok(match (self.fits(BY_POINT), self.fits(BY_COMMA), &self.telling) {
            (false, false, _) => None,
            (true, false, _) => Some(false),
            // Without a comma in sight, 192.168.100.200 and 555 010 999 are not numbers.
            (false, true, telling) => (telling.is_some() || settled == Some(true)).then_some(true),
            (true, true, Some(value)) if settled.is_none() => {
                return Err(Ambiguity {
                    what: format!("the comma in {} can mark decimals or thousands", excerpt(value)),
                    hint: DECIMAL_HINT,
                });
            }
            (true, true, _) => Some(settled == Some(true)),
        })
    }
}
