//! Prints results as they arrive, in memory that does not grow with their length.

mod chart;
mod markdown;
mod preview;
mod table;

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use mapfold_files::{Format as FileFormat, Writer};

pub use chart::chart;
pub use preview::Preview;

use crate::failure::{Failure, Result};
use preview::{Row, rows_of};

pub const STDOUT: &str = "standard output";

/// Fits a result, its frame and the next prompt on a tall terminal.
const SCREEN_ROWS: usize = 40;

/// Off the screen, a table shows every row, and is drawn anew after so many.
const PAGE_ROWS: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Tsv,
    Json,
    Jsonl,
    Markdown,
    Arrow,
}

/// Where results go, and how they look.
pub struct Output {
    /// `None` leaves it to the destination.
    pub format: Option<Format>,
    pub is_expanded: bool,
    pub max_rows: usize,
    destination: Destination,
}

/// A file and its name, or else standard output, without the line buffer that Rust puts on it.
#[derive(Clone)]
struct Destination(Option<Arc<(File, String)>>);

impl Destination {
    fn name(&self) -> &str {
        self.0.as_ref().map_or(STDOUT, |file| &file.1)
    }

    fn is_terminal(&self) -> bool {
        self.0.is_none() && io::stdout().is_terminal()
    }

    fn print(&mut self, text: &str) -> Result {
        self.write_all(text.as_bytes()).map_err(|e| Failure::io("write", self.name(), &e))
    }
}

impl Write for Destination {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &self.0 {
            Some(file) => (&file.0).write(bytes),
            None => Ok(rustix::io::write(io::stdout(), bytes)?),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    pub fn new(format: Option<Format>) -> Self {
        Self { format, is_expanded: false, max_rows: SCREEN_ROWS, destination: Destination(None) }
    }

    pub fn redirect(&mut self, path: Option<&Path>) -> Result {
        let create = |path: &Path| match File::create(path) {
            Ok(file) => Ok(Arc::new((file, path.display().to_string()))),
            Err(error) => Err(Failure::io("write", path.display(), &error)),
        };
        self.destination = Destination(path.map(create).transpose()?);
        Ok(())
    }

    /// The terminal's width, when results go to one.
    pub fn width(&self) -> Option<usize> {
        self.destination.is_terminal().then(|| console::Term::stdout().size().1.into())
    }

    pub fn print_text(&mut self, text: &str) -> Result {
        self.destination.print(&text.lines().map(|line| format!("{}\n", harmless(line))).collect::<String>())
    }

    pub fn printer(&self, schema: SchemaRef) -> Result<Printer> {
        let (out, width) = (self.destination.clone(), self.width());
        let encoded = |format| {
            Ok::<_, Failure>(Way::Encoded(Writer::stream(out.name(), out.clone(), format, schema.clone())?.into()))
        };
        let by_extension = || match FileFormat::of_path(out.name()) {
            Some(FileFormat::Tsv) => Format::Tsv,
            Some(FileFormat::Json) => Format::Json,
            Some(FileFormat::JsonLines) => Format::Jsonl,
            _ if width.is_some() || self.is_expanded => Format::Table,
            _ => Format::Csv,
        };
        let way = match self.format.unwrap_or_else(by_extension) {
            Format::Table if width.is_some() => Way::Screen,
            Format::Table => Way::Pages(Vec::new()),
            Format::Markdown => Way::Markdown { header: markdown::header(&schema) },
            Format::Csv => encoded(FileFormat::Csv)?,
            Format::Tsv => encoded(FileFormat::Tsv)?,
            Format::Json => encoded(FileFormat::Json)?,
            Format::Jsonl => encoded(FileFormat::JsonLines)?,
            Format::Arrow if width.is_some() => {
                return Err(Failure::hinted("Arrow is not for a terminal", "send the output to a file or a pipe"));
            }
            Format::Arrow => encoded(FileFormat::Arrow)?,
        };
        Ok(Printer { way, out, layout: table::Layout { schema, width, is_expanded: self.is_expanded }, printed: 0 })
    }
}

enum Way {
    Encoded(Box<Writer>),
    /// The header goes out with the first rows.
    Markdown {
        header: String,
    },
    /// A table of the result's head and tail.
    Screen,
    /// A table of every row, with those not yet printed.
    Pages(Vec<Row>),
}

/// Prints one result.
pub struct Printer {
    way: Way,
    out: Destination,
    layout: table::Layout,
    printed: u64,
}

impl Printer {
    /// Whether rows reach the screen before the last of them is there.
    pub fn draws_on_terminal(&self) -> bool {
        self.layout.width.is_some() && !matches!(self.way, Way::Screen)
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result {
        match &mut self.way {
            Way::Encoded(writer) => writer.write(batch)?,
            Way::Markdown { header } => {
                self.out.print(&(std::mem::take(header) + &markdown::rows(&rows_of(batch, 0)?)))?
            }
            Way::Screen => {}
            Way::Pages(page) => {
                page.extend(rows_of(batch, self.printed + page.len() as u64)?);
                while page.len() > PAGE_ROWS {
                    self.out.print(&self.layout.draw(&page[..PAGE_ROWS], None))?;
                    self.printed += page.drain(..PAGE_ROWS).len() as u64;
                }
            }
        }
        Ok(())
    }

    pub fn finish(mut self, preview: &Preview) -> Result {
        match self.way {
            Way::Encoded(writer) => Ok(writer.finish().map(drop)?),
            Way::Markdown { header } => self.out.print(&header),
            Way::Screen => self.out.print(&self.layout.draw(&preview.rows()?, Some(preview.total))),
            Way::Pages(page) => self.out.print(&self.layout.draw(&page, Some(preview.total))),
        }
    }
}

/// Spells out the characters that would move the cursor, change colours or turn the text around.
pub fn harmless(text: &str) -> Cow<'_, str> {
    let is_harmful = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_harmful) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if is_harmful(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}
