//! Reads the top of a CSV file: its delimiter, any title, and its header.

use arrow_schema::Field;

use super::CsvOptions;
use super::block::{Block, Line};
use super::labels::{self, Numbers};
use super::quotes::Dialect;
use crate::Result;
use crate::formats::cells::{Dates, Evidence};
use crate::formats::text::Text;
use crate::options::DELIMITERS;
use crate::types::position;

const HEAD_BYTES: usize = 32 << 10;

/// The shape of so many rows tells a title from the table.
const HEAD_ROWS: usize = 40;

pub(super) struct Head {
    pub dialect: Dialect,
    /// The first row of the table, which may be its header.
    pub cells: Vec<String>,
    pub offset: u64,
    /// Where the row after it starts.
    pub next: u64,
    /// A space follows each delimiter, and is no part of the text.
    pub is_padded: bool,
    /// A number or date in the row is in quotes, unlike the value below it.
    is_marked_as_names: bool,
    /// The next few rows.
    following: Vec<Vec<String>>,
}

struct Row {
    cells: Vec<String>,
    offset: u64,
    next: u64,
    is_padded: bool,
    follows_blank: bool,
    quoted: Vec<bool>,
}

impl Row {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    fn years(&self) -> usize {
        self.cells.iter().filter(|cell| is_year(cell)).count()
    }

    fn has_typed_cell(&self) -> bool {
        self.cells.iter().any(|cell| is_typed(cell))
    }
}

fn is_typed(cell: &str) -> bool {
    let mut evidence = Evidence::default();
    evidence.observe(cell, &Dates::Unmistakable);
    !evidence.is_text() && cell.contains(|c: char| c.is_ascii_digit())
}

impl Head {
    pub fn read(text: &Text, options: &CsvOptions) -> Result<Self> {
        let mut start = 0;
        for _ in 0..options.skip.unwrap_or(0) {
            let next = text.next_line(start + 1)?;
            if std::mem::replace(&mut start, next) == next {
                break;
            }
        }
        let (top, _) = text.window(start)?.peek(HEAD_BYTES)?;
        if top.iter().take(64).filter(|&&byte| byte == 0).count() > top.len().min(64) / 4 {
            return Err(text.not_utf8(start));
        }
        let told = match top[..] {
            [b's' | b'S', b'e' | b'E', b'p' | b'P', b'=', delimiter @ ..0x80, b'\n' | b'\r', ..] => Some(delimiter),
            _ => None,
        };
        if told.is_some() {
            start = text.next_line(start + 1)?;
        }
        let (given, usual) = (options.delimiter.or(told), options.format.delimiter());
        let head = Self::with_delimiter(text, options, start, given.or_else(|| sniff(&top)).unwrap_or(usual))?;
        // What does not divide the header is part of the values of a single column.
        if given.is_none() && head.cells.len() == 1 && head.dialect.delimiter != usual {
            return Self::with_delimiter(text, options, start, usual);
        }
        Ok(head)
    }

    fn with_delimiter(text: &Text, options: &CsvOptions, start: u64, delimiter: u8) -> Result<Self> {
        let dialect = Dialect { delimiter, quote: options.quote, escape: options.escape };
        let mut rows = first_rows(text, dialect, start, options)?;
        let title_rows = if options.skip.is_some() || options.header == Some(false) { 0 } else { title_rows(&rows) };
        if rows.is_empty() {
            return Ok(Self {
                dialect,
                cells: Vec::new(),
                offset: start,
                next: start,
                is_padded: false,
                is_marked_as_names: false,
                following: Vec::new(),
            });
        }
        let is_padded = rows[title_rows..].iter().all(|row| row.is_padded);
        let (top, below) = (&rows[title_rows], rows.get(title_rows + 1));
        let is_marked = |place: usize| {
            top.quoted[place]
                && is_typed(&top.cells[place])
                && below.is_some_and(|row| row.quoted.get(place) == Some(&false))
        };
        let is_marked_as_names =
            (0..top.cells.len()).any(|place| is_marked(place) && !top.cells[place].contains(char::from(delimiter)));
        let following = rows.drain(title_rows + 1..).map(|row| row.cells).collect();
        let Row { cells, offset, next, .. } = rows.swap_remove(title_rows);
        // Without a header, blank rows at the top are rows like any other.
        let offset = if title_rows == 0 { start } else { offset };
        Ok(Self { dialect, cells, offset, next, is_padded, is_marked_as_names, following })
    }

    /// Whether the first row holds names, given what the rows below it hold. `None` if it may or may not.
    pub fn is_header(&self, below: &[Evidence], declared: Option<&[Field]>, dates: &Dates) -> Option<bool> {
        if self.is_marked_as_names || self.names_any(declared.unwrap_or_default()) {
            return Some(true);
        }
        let fits = |cell: &String, column: &Evidence| {
            let mut both = column.clone();
            both.observe(cell, dates);
            !both.is_text()
        };
        let typed: Vec<(&String, &Evidence)> =
            self.cells.iter().zip(below).filter(|(_, column)| column.is_typed()).collect();
        if typed.is_empty() {
            let is_alone = below.iter().all(Evidence::is_blank);
            let is_data = |cell: &String| is_typed(cell) && !is_year(cell);
            return Some(declared.is_none() && !(is_alone && self.cells.iter().any(is_data)));
        }
        if !typed.iter().all(|(cell, column)| fits(cell, column)) || !typed.iter().any(|(cell, _)| is_typed(cell)) {
            return Some(true);
        }
        let following: Vec<Vec<&str>> = self.following.iter().map(|row| in_typed_columns(row, below)).collect();
        match Numbers::of(&in_typed_columns(&self.cells, below), &following) {
            Numbers::Names => Some(true),
            Numbers::Values => Some(false),
            Numbers::Either => None,
        }
    }

    pub fn names_any(&self, fields: &[Field]) -> bool {
        fields.iter().any(|field| position(self.cells.iter().map(String::as_str), field.name()).is_some())
    }
}

fn in_typed_columns<'a>(row: &'a [String], columns: &[Evidence]) -> Vec<&'a str> {
    row.iter().zip(columns).filter(|(_, column)| column.is_typed()).map(|(cell, _)| cell.as_str()).collect()
}

fn is_year(cell: &str) -> bool {
    cell.parse().is_ok_and(labels::is_year)
}

/// The delimiter of text that starts with `top`, if it shows one.
fn sniff(top: &[u8]) -> Option<u8> {
    let mut lines = top.split(|byte| matches!(byte, b'\n' | b'\r')).filter(|line| !line.is_empty());
    let (first, second) = (lines.next()?, lines.next());
    let in_first: Vec<u8> = DELIMITERS.iter().copied().filter(|delimiter| first.contains(delimiter)).collect();
    match in_first[..] {
        [only] if second.is_none_or(|line| line.contains(&only)) => Some(only),
        _ if !DELIMITERS.iter().any(|delimiter| top.contains(delimiter)) => None,
        _ => {
            let whole_lines = &top[..memchr::memrchr2(b'\n', b'\r', top).map_or(top.len(), |at| at + 1)];
            let found = csv_nose::Sniffer::new().sniff_bytes(whole_lines).ok()?.dialect.delimiter;
            // The library would also cut one column of names at spaces, or of dates at slashes.
            DELIMITERS.contains(&found).then_some(found)
        }
    }
}

fn first_rows(text: &Text, dialect: Dialect, start: u64, options: &CsvOptions) -> Result<Vec<Row>> {
    let (mut window, mut block) = (text.window(start)?, Block::new(dialect));
    let mut rows: Vec<Row> = Vec::new();
    let mut follows_blank = false;
    while rows.len() < HEAD_ROWS && block.load(&mut window, HEAD_BYTES, options.text.max_record_bytes, false)? {
        let lines: Vec<Line> = block.lines().collect();
        for (index, line) in lines.iter().enumerate() {
            let fields = line.first..line.first + line.fields;
            if block.are_blank(fields.clone()) {
                follows_blank = true;
            } else if rows.len() < HEAD_ROWS {
                let may_be_padded = |field| {
                    block
                        .bytes(block.field(field))
                        .first()
                        .is_none_or(|&byte| byte == b' ' || Some(byte) == dialect.quote)
                };
                rows.push(Row {
                    cells: fields.clone().map(|field| cell(&block, field)).collect(),
                    quoted: fields.clone().map(|field| block.quoted(block.field(field)).is_some()).collect(),
                    offset: block.offset_of(line.first),
                    next: lines.get(index + 1).map_or(window.offset, |next| block.offset_of(next.first)),
                    is_padded: options.format != crate::Format::Xlsx
                        && line.fields > 1
                        && fields.skip(1).all(may_be_padded),
                    follows_blank: std::mem::take(&mut follows_blank),
                });
            }
        }
    }
    // Where a blank line follows every row, it sets none apart.
    if rows.len() > 2 && rows[1..].iter().all(|row| row.follows_blank) {
        rows.iter_mut().for_each(|row| row.follows_blank = false);
    }
    Ok(rows)
}

fn cell(block: &Block, field: usize) -> String {
    let Some(within) = block.quoted(block.field(field)) else { return block.value(field).trim().to_owned() };
    let mut bytes = Vec::new();
    block.unescape(within, &mut bytes);
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

/// How many rows stand above the table. They are thinner than its rows, and are left out only
/// when a row that is plainly a header follows them.
fn title_rows(rows: &[Row]) -> usize {
    let usual = |measure: fn(&Row) -> usize| {
        let mut values: Vec<usize> = rows.iter().map(measure).collect();
        values.sort_unstable();
        values.get(values.len() * 3 / 4).copied().unwrap_or(0)
    };
    let filled = usual(Row::filled);
    let reach = usual(|row| row.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1));
    let is_all_text = !rows.iter().any(Row::has_typed_cell);
    let is_title = |(index, row): &(usize, &Row)| {
        let is_set_apart = rows.get(index + 1).is_some_and(|next| next.follows_blank) && !row.cells[0].is_empty();
        // As in `# of seats,name`, when only text follows and no other row is plainly the header.
        let is_like_names = is_all_text && reach > 1 && row.filled() == reach && !row.is_padded;
        row.cells.len() < reach
            || row.filled() * 2 < filled
            || (row.filled() < filled && is_set_apart)
            || (row.cells[0].starts_with("# ") && !is_like_names)
    };
    let count = rows.iter().enumerate().take_while(is_title).count();
    let is_header = |header: &Row| match header.has_typed_cell() {
        true => {
            (header.follows_blank || rows.get(count + 1).is_some_and(|next| header.years() > 1 && next.years() == 0))
                && header.cells.iter().all(|cell| is_year(cell) || !is_typed(cell))
        }
        false => {
            header.follows_blank
                || rows[0].cells[0].starts_with('#')
                || rows.get(count + 1).is_some_and(Row::has_typed_cell)
        }
    };
    if rows.get(count).is_some_and(is_header) { count } else { 0 }
}
