//! Markdown tables, in which a value is never taken for markup.

use arrow::datatypes::Schema;

use super::harmless;
use super::preview::Row;
use super::table::cell_text;

pub fn header(schema: &Schema) -> String {
    let fields = schema.fields().iter();
    let rules = fields.clone().map(|field| if field.data_type().is_numeric() { "---:" } else { "---" }.to_owned());
    line(fields.map(|field| escape(&harmless(field.name())))) + &line(rules)
}

pub fn rows(rows: &[Row]) -> String {
    rows.iter().map(|row| line(row.cells.iter().map(|cell| escape(&cell_text(cell))))).collect()
}

fn line(cells: impl Iterator<Item = String>) -> String {
    format!("| {} |\n", cells.collect::<Vec<_>>().join(" | "))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_within_word =
            || text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric);
        if "\\|`*[]<>&~$".contains(c) || (c == '_' && !is_within_word()) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}
