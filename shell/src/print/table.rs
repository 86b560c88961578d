//! Draws rows in a frame that fits the terminal: wide columns are cut, and if that is not enough,
//! those in the middle are left out.

use std::fmt::Write;

use arrow::datatypes::SchemaRef;
use comfy_table::{Attribute, Cell, CellAlignment, ContentLineStyle, LineStyle, Table, TableStyle};
use console::{Alignment, measure_text_width, pad_str, style, truncate_str};

use super::harmless;
use super::preview::{Row, with_gaps};

const FRAME: TableStyle = TableStyle::new()
    .top_border(LineStyle::new('┌', '─', '┬', '┐'))
    .header_lines(ContentLineStyle::new('│', '│', '│'))
    .header_separator(LineStyle::new('├', '─', '┼', '┤'))
    .content_lines(ContentLineStyle::new('│', '│', '│'))
    .bottom_border(LineStyle::new('└', '─', '┴', '┘'));

pub const MORE: &str = "…";
const NULL: &str = "NULL";

/// A line and two spaces go with each column.
const FRAME_WIDTH: usize = 3;

/// Text is not cut shorter than this to make room for other columns. Numbers are never cut.
const MIN_TEXT_WIDTH: usize = 20;

pub struct Layout {
    pub schema: SchemaRef,
    /// `None` off the screen, where nothing is cut.
    pub width: Option<usize>,
    pub is_expanded: bool,
}

pub fn cell_text(cell: &Option<String>) -> String {
    match cell.as_deref() {
        None => NULL.to_owned(),
        Some(NULL) => format!("'{NULL}'"),
        Some(text) => harmless(text).into_owned(),
    }
}

struct Column {
    name: String,
    /// Each with whether it is NULL. `None` stands for rows left out.
    cells: Vec<Option<(String, bool)>>,
    is_numeric: bool,
    width: usize,
    min_width: usize,
}

impl Layout {
    /// `total` is given with a result's last rows, and is printed below them.
    pub fn draw(&self, rows: &[Row], total: Option<u64>) -> String {
        let count = self.schema.fields().len();
        let (mut out, shown) = if self.is_expanded { (self.records(rows), count) } else { self.framed(rows) };
        if let Some(total) = total {
            _ = write!(out, "{total} row{}", if total == 1 { "" } else { "s" });
            if self.width.is_some() && (rows.len() as u64) < total {
                _ = write!(out, " ({} shown; \\maxrows N shows more)", rows.len());
            }
            if shown < count {
                _ = write!(out, ", {count} columns ({shown} shown; \\x shows all)");
            }
            out.push('\n');
        }
        out
    }

    fn records(&self, rows: &[Row]) -> String {
        let names: Vec<_> = self.schema.fields().iter().map(|field| harmless(field.name())).collect();
        let width = names.iter().map(|name| measure_text_width(name)).max().unwrap_or(0);
        let mut out = String::new();
        for row in with_gaps(rows) {
            let Some(row) = row else {
                _ = writeln!(out, "{MORE}");
                continue;
            };
            _ = writeln!(out, "── row {} ──", row.index + 1);
            for (name, cell) in names.iter().zip(&row.cells) {
                let is_dim = cell.is_none() && self.width.is_some();
                let value = if is_dim { style(cell_text(cell)).dim() } else { style(cell_text(cell)) };
                _ = writeln!(out, "{} │ {value}", pad_str(name, width, Alignment::Left, None));
            }
        }
        out
    }

    fn column(&self, place: usize, rows: &[Row]) -> Column {
        let field = self.schema.field(place);
        let cell = |row: &Row| (cell_text(&row.cells[place]), row.cells[place].is_none());
        let mut cells: Vec<_> = with_gaps(rows).map(|row| row.map(cell)).collect();
        if field.data_type().is_floating() {
            align_points(cells.iter_mut().flatten().map(|(text, _)| text).collect());
        }
        let name = harmless(field.name()).into_owned();
        let values = cells.iter().flatten().map(|(text, _)| measure_text_width(text)).max().unwrap_or(0);
        let width = values.max(measure_text_width(&name)).max(1);
        let is_numeric = field.data_type().is_numeric();
        let is_whole = is_numeric || field.data_type().is_temporal();
        Column {
            name,
            cells,
            is_numeric,
            width,
            min_width: width.min(MIN_TEXT_WIDTH).max(if is_whole { values } else { 0 }),
        }
    }

    /// Also returns how many columns it shows.
    fn framed(&self, rows: &[Row]) -> (String, usize) {
        let mut columns: Vec<Column> = (0..self.schema.fields().len()).map(|place| self.column(place, rows)).collect();
        let shown = self.width.map_or(columns.len(), |width| fit(&mut columns, width));
        let mut table = Table::new();
        table.load_style(FRAME);
        if self.width.is_none() || !console::colors_enabled() {
            table.force_no_tty();
        }
        let cell = |column: &Column, text: &str| {
            let alignment = if column.is_numeric { CellAlignment::Right } else { CellAlignment::Left };
            Cell::new(cut(text, column.width)).set_alignment(alignment)
        };
        table.set_header(columns.iter().map(|column| cell(column, &column.name).add_attribute(Attribute::Bold)));
        for row in 0..with_gaps(rows).count() {
            table.add_row(columns.iter().map(|column| match column.cells.get(row).and_then(Option::as_ref) {
                Some((text, false)) => cell(column, text),
                Some((text, true)) => cell(column, text).add_attribute(Attribute::Dim),
                None => cell(column, MORE).add_attribute(Attribute::Dim),
            }));
        }
        (format!("{table}\n"), shown)
    }
}

pub fn cut(text: &str, width: usize) -> std::borrow::Cow<'_, str> {
    if measure_text_width(text) <= width { text.into() } else { truncate_str(text, width, MORE) }
}

/// Pads numbers on the right, so that their decimal points line up.
fn align_points(numbers: Vec<&mut String>) {
    let fraction = |number: &str| number.find('.').map_or(0, |point| number.len() - point);
    let longest = numbers.iter().map(|number| fraction(number)).max().unwrap_or(0);
    for number in numbers.into_iter().filter(|number| number.contains('.')) {
        number.extend(std::iter::repeat_n(' ', longest - fraction(number)));
    }
}

/// Returns how many of the columns are left.
fn fit(columns: &mut Vec<Column>, screen: usize) -> usize {
    let needed = |columns: &[Column], cap: usize| {
        1 + columns.iter().map(|column| column.width.min(cap).max(column.min_width) + FRAME_WIDTH).sum::<usize>()
    };
    let mut shown = columns.len();
    if shown > 1 && needed(columns, 0) > screen {
        while columns.len() > 1 && needed(columns, 0) + 1 + FRAME_WIDTH > screen {
            columns.remove(columns.len() / 2);
        }
        shown = columns.len();
        let gap = Column { name: MORE.to_owned(), cells: Vec::new(), is_numeric: false, width: 1, min_width: 1 };
        columns.insert(shown.div_ceil(2), gap);
    }
    let cap = (0..screen).rev().find(|&cap| needed(columns, cap) <= screen).unwrap_or(0);
    columns.iter_mut().for_each(|column| column.width = column.width.min(cap).max(column.min_width));
    shown
}
