//! Draws a result as bars: its last column of numbers, labelled by the columns before it.

use std::fmt::Write;

use console::{Alignment, measure_text_width, pad_str};

use super::preview::{Preview, Row, with_gaps};
use super::table::{MORE, cell_text, cut};
use crate::failure::{Failure, Result};

const WIDTH_OFF_SCREEN: usize = 80;
const EIGHTHS: [&str; 8] = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"];

pub fn chart(result: &Preview, width: Option<usize>) -> Result<String> {
    let fields = result.schema.fields();
    let Some(place) = fields.iter().rposition(|field| field.data_type().is_numeric()) else {
        return Err(Failure::new("the last result has no column of numbers to draw"));
    };
    // Other measures make poor labels, so numbers label the bars only when nothing else can.
    let mut labels: Vec<usize> = (0..fields.len()).filter(|&other| !fields[other].data_type().is_numeric()).collect();
    if labels.is_empty() && place > 0 {
        labels.push(0);
    }
    let label = |row: &Row| labels.iter().map(|&label| cell_text(&row.cells[label])).collect::<Vec<_>>().join(" ");
    let value = |row: &Row| {
        row.cells[place].as_ref().and_then(|text| text.parse().ok()).filter(|n: &f64| n.is_finite()).unwrap_or(0.0)
    };

    let (rows, width) = (result.rows()?, width.unwrap_or(WIDTH_OFF_SCREEN));
    let widest =
        |text: &dyn Fn(&Row) -> String| rows.iter().map(|row| measure_text_width(&text(row))).max().unwrap_or(0);
    let (label_width, value_width) = (widest(&label).min(width / 3), widest(&|row| cell_text(&row.cells[place])));
    let room = width.saturating_sub(label_width + value_width + 5).max(1) as f64;
    let (low, high) = rows.iter().map(value).fold((0.0, 0.0), |(low, high), n| (n.min(low), n.max(high)));
    let length = |n: f64| n.abs() / (high - low) * room;
    let axis = length(low).round() as usize;

    let mut out = format!("{}\n", fields[place].name());
    for row in with_gaps(&rows) {
        let Some(row) = row else {
            _ = writeln!(out, "{MORE}");
            continue;
        };
        let left = "█".repeat(length(value(row).min(0.0)).round() as usize);
        let eighths = (length(value(row).max(0.0)) * 8.0).round() as usize;
        let right = "█".repeat(eighths / 8) + EIGHTHS[eighths % 8];
        let label = pad_str(&cut(&label(row), label_width), label_width, Alignment::Left, None).into_owned();
        _ = writeln!(out, "{label} {:>value_width$} {left:>axis$}│{right}", cell_text(&row.cells[place]));
    }
    Ok(out)
}
