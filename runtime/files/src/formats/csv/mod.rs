//! CSV, as people save it. Planning works out each file's [`Layout`]; tasks only follow it.
//!
//! ```text
//! planning   head: delimiter, title, header ─► sample: evidence of types ─► Layout
//! a task     quotes: first record of the split ─► block: fields ─► cells: arrays
//! ```

mod block;
mod head;
mod labels;
mod quotes;
mod read;
mod sample;

use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields};
use serde::{Deserialize, Serialize};

pub(crate) use read::CsvDecoder;

use super::cells::{Conventions, DECIMAL_HINT, Dates, Evidence, Spelling};
use super::text::{Extent, Text, TextOptions};
use super::{Part, Source};
use crate::options::Options;
use crate::system::Input;
use crate::types::{distinct_names, position};
use crate::{Error, Format, Result, Split};
use head::Head;
use quotes::Dialect;
use sample::Sample;

/// A split of a file without quotes reads this far back to be sure that it is not within any.
const MAX_RECORD_BYTES: usize = 4 << 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CsvOptions {
    pub format: Format,
    pub text: TextOptions,
    delimiter: Option<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    header: Option<bool>,
    skip: Option<usize>,
    null: Option<String>,
    decimal_comma: Option<bool>,
    dates: Dates,
    all_text: bool,
    null_padding: bool,
    keep_empty_rows: bool,
    sheet: Option<String>,
}

impl CsvOptions {
    pub fn new(format: Format, options: &mut Options) -> Result<Self> {
        let mut optional = |key| {
            options.parsed(key, "one ASCII character or ''", |value| match value.as_bytes() {
                [] => Some(None),
                [b'\n' | b'\r' | b' '] => None,
                [byte] => Some(Some(*byte)),
                _ => None,
            })
        };
        let quote = optional("quote")?.unwrap_or(Some(b'"'));
        let escape = optional("escape")?.flatten().filter(|&escape| Some(escape) != quote);
        let delimiter = options.character("delimiter")?;
        if delimiter.is_some() && [quote, escape].contains(&delimiter) {
            return Err(Error::invalid("the delimiter must differ from the quote and the escape"));
        }
        let pattern = |pattern: &str| {
            chrono::format::StrftimeItems::new(pattern).parse().ok().map(|_| Dates::Pattern(pattern.to_owned()))
        };
        let is_comma = |mark: &str| [".", ","].contains(&mark).then_some(mark == ",");
        Ok(Self {
            format,
            text: TextOptions::new(options, MAX_RECORD_BYTES)?,
            delimiter,
            quote,
            escape,
            decimal_comma: options.parsed("decimal_separator", "'.' or ','", is_comma)?,
            dates: options.parsed("date_format", "a pattern such as '%d/%m/%Y'", pattern)?.unwrap_or_default(),
            null_padding: options.flag("null_padding")?.unwrap_or(false),
            ..Self::for_any_table(options)?
        })
    }

    pub fn for_workbook(options: &mut Options) -> Result<Self> {
        Ok(Self { sheet: options.text("sheet"), ..Self::for_any_table(options)? })
    }

    /// Takes the options that are not about spelling. The others fit what a workbook is turned into.
    fn for_any_table(options: &mut Options) -> Result<Self> {
        Ok(Self {
            header: options.flag("header")?,
            skip: options.count("skip")?,
            null: options.text("null"),
            all_text: options.flag("all_varchar")?.unwrap_or(false),
            keep_empty_rows: options.flag("keep_empty_rows")?.unwrap_or(false),
            format: Format::Xlsx,
            text: TextOptions { encoding: None, max_record_bytes: MAX_RECORD_BYTES, sample_rows: Some(u64::MAX) },
            delimiter: Some(b','),
            quote: Some(b'"'),
            escape: None,
            decimal_comma: Some(false),
            dates: Dates::Unmistakable,
            null_padding: false,
            sheet: None,
        })
    }

    pub fn open(&self, input: Input) -> Result<Text> {
        if self.format != Format::Xlsx {
            return Text::open(input, &self.text);
        }
        let text = super::xlsx::as_csv(&input, self.sheet.as_deref())?;
        Ok(Text::made_from(input, text, &self.text))
    }
}

/// How to read one file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    dialect: Dialect,
    is_padded: bool,
    /// Where the first record is.
    start: u64,
    names: Vec<String>,
    spellings: Vec<Spelling>,
    row_bytes: u64,
}

/// A file whose types wait on what the other files show.
pub(crate) struct Sampled {
    path: String,
    has_header: bool,
    layout: Layout,
    columns: Vec<Evidence>,
    extent: Extent,
}

impl Sampled {
    pub fn new(input: Input, options: &CsvOptions, declared: Option<&[Field]>, budget: u64) -> Result<Self> {
        let text = options.open(input)?;
        let head = Head::read(&text, options)?;
        let Sample { mut columns, rows, bytes, is_whole } = Sample::take(&text, &head, options, budget)?;
        let has_header =
            options.header.or_else(|| head.is_header(&columns, declared, &options.dates)).ok_or_else(|| {
                text.error_at(
                    head.offset,
                    "the numbers in this row can be the names of columns or their first values".to_owned(),
                )
                .with_hint("say which with the option header: true or false")
            })?;
        let mut names = head.cells.clone();
        // A delimiter at the end of each row starts no column.
        while names.len() > declared.map_or(1, <[Field]>::len)
            && names.last().is_some_and(String::is_empty)
            && columns.pop_if(|column| column.is_blank()).is_some()
        {
            names.pop();
        }
        if !has_header {
            for (column, cell) in columns.iter_mut().zip(&mut names) {
                let cell = std::mem::take(cell);
                if options.null.as_ref() != Some(&cell) {
                    column.observe(&cell, &options.dates);
                }
            }
        }
        let names = match declared {
            Some(declared) if !(names.is_empty() || has_header && head.names_any(declared)) => {
                if declared.len() != names.len() {
                    let what =
                        format!("the row has {} fields, but {} columns are declared", names.len(), declared.len());
                    return Err(text
                        .error_at(head.offset, what)
                        .with_hint("declare them all, or name them as the header does"));
                }
                declared.iter().map(|field| field.name().clone()).collect()
            }
            _ => distinct_names(names),
        };
        let start = if has_header { head.next } else { head.offset };
        let row_bytes = bytes.div_ceil(rows.max(1)).max(1);
        let rows = if is_whole { rows } else { text.estimated_length() * rows / bytes.max(1) };
        Ok(Self {
            path: text.path().to_owned(),
            has_header,
            extent: text.extent(start, true, rows + u64::from(!has_header && !names.is_empty())),
            layout: Layout {
                dialect: head.dialect,
                is_padded: head.is_padded,
                start,
                names,
                spellings: Vec::new(),
                row_bytes,
            },
            columns,
        })
    }
}

pub(crate) struct CsvFile {
    pub fields: Fields,
    layout: Arc<Layout>,
    extent: Extent,
}

/// Decides each file's types. What one file leaves open, the same column of another may settle.
pub(crate) fn decide(files: Vec<Sampled>, options: &CsvOptions, declared: Option<&[Field]>) -> Result<Vec<CsvFile>> {
    let first = |has_header| files.iter().find(|file| file.has_header == has_header && !file.layout.names.is_empty());
    if let (None, Some(with), Some(without)) = (declared, first(true), first(false)) {
        let what =
            format!("{} has a header and {} has none, so their columns cannot be matched", with.path, without.path);
        return Err(
            Error::invalid(what).with_hint("declare the columns with CREATE EXTERNAL TABLE, or set the option header")
        );
    }
    let mut shared = std::collections::HashMap::<String, Evidence>::new();
    for file in &files {
        for (name, column) in file.layout.names.iter().zip(&file.columns) {
            shared.entry(name.to_lowercase()).or_default().merge(column);
        }
    }
    let decide_file = |Sampled { path, mut layout, columns, extent, .. }| {
        let widest = |(name, own): (&String, &'_ Evidence)| {
            Some(&shared[&name.to_lowercase()]).filter(|all| !all.is_text()).unwrap_or(own).clone()
        };
        let columns: Vec<Evidence> = layout.names.iter().zip(&columns).map(widest).collect();
        let given = Conventions { decimal_comma: options.decimal_comma, dates: options.dates.clone() };
        let mut conventions = given.clone().shown_by(columns.iter());
        if layout.dialect.delimiter == b',' && conventions.decimal_comma == Some(true) {
            // A quoted list such as "1,2" is too little reason to read 1.234 as thousands.
            conventions.decimal_comma = given.decimal_comma;
        }
        let has_decimal_points = columns.iter().any(Evidence::shows_point);
        let is_open = given.decimal_comma.is_none();
        let mut fields = Vec::new();
        for (name, column) in layout.names.iter().zip(&columns) {
            let declared_type =
                declared.map(|all| match position(all.iter().map(|field| field.name().as_str()), name) {
                    Some(index) => all[index].data_type(),
                    None => &DataType::Utf8View,
                });
            let (data_type, spelling) = match declared_type.or(options.all_text.then_some(&DataType::Utf8View)) {
                Some(DataType::Utf8View) => (DataType::Utf8View, Spelling::default()),
                // Beside 1.5, a quoted "1,2" is a list.
                None if is_open && layout.dialect.delimiter == b',' && has_decimal_points && column.shows_comma() => {
                    (DataType::Utf8View, Spelling::default())
                }
                // Those who put `;` between fields mostly put points between thousands.
                None if layout.dialect.delimiter == b';'
                    && conventions.decimal_comma.is_none()
                    && column.has_doubtful_points() =>
                {
                    let what =
                        format!("{path}, column {name}: a point before three digits can mark decimals or thousands");
                    return Err(Error::invalid(what).with_hint(DECIMAL_HINT));
                }
                _ => column.decide(&conventions).map_err(|ambiguity| {
                    Error::invalid(format!("{path}, column {name}: {}", ambiguity.what)).with_hint(ambiguity.hint)
                })?,
            };
            fields.push(Field::new(name, data_type, true));
            layout.spellings.push(Spelling { inferred: declared.is_none(), ..spelling });
        }
        Ok(CsvFile { fields: fields.into(), layout: Arc::new(layout), extent })
    };
    files.into_iter().map(decide_file).collect()
}

impl Source for CsvFile {
    fn rows(&self) -> u64 {
        self.extent.rows
    }

    fn fields(&self) -> &Fields {
        &self.fields
    }

    fn splits(&self, _columns: &[FieldRef], split_bytes: u64) -> Vec<Split> {
        self.extent.splits(split_bytes, |range| Part::Csv { layout: self.layout.clone(), range })
    }
}
