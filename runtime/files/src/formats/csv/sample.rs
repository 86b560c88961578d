//! Gathers evidence of a CSV file's types: from all of a small file, and from the start, the end
//! and places in between of a large one.

use super::CsvOptions;
use super::block::Block;
use super::head::Head;
use crate::formats::cells::Evidence;
use crate::formats::text::{BLOCK_BYTES, Text};
use crate::{Format, Result};

/// Past the start of a large file, this many places are looked at.
const PROBES: u64 = 16;

pub(super) struct Sample {
    pub columns: Vec<Evidence>,
    pub rows: u64,
    pub bytes: u64,
    /// No row of the file is left out.
    pub is_whole: bool,
}

impl Sample {
    /// Looks at about `budget` bytes of the rows after the first.
    pub fn take(text: &Text, head: &Head, options: &CsvOptions, budget: u64) -> Result<Self> {
        let mut sample =
            Self { columns: vec![Evidence::default(); head.cells.len()], rows: 0, bytes: 0, is_whole: false };
        let (mut window, mut block) = (text.window(head.next)?, Block::new(head.dialect));
        let limit = options.text.max_record_bytes;
        let large = text.length().filter(|&length| length > budget);
        let from_start = if large.is_some() { budget / 4 } else { budget };
        while options.text.sample_rows.map_or(sample.bytes < from_start, |rows| sample.rows < rows) {
            if !block.load(&mut window, BLOCK_BYTES.min(from_start as usize), limit, false)? {
                sample.is_whole = true;
                return Ok(sample);
            }
            sample.observe(&block, options);
        }
        let Some(length) = large.filter(|_| options.text.sample_rows.is_none()) else { return Ok(sample) };
        let (seen, probe_bytes) = (window.offset, budget / 4 / PROBES);
        for probe in 1..=PROBES {
            let offset = (seen + (length - seen) * probe / PROBES).saturating_sub(probe_bytes).max(seen);
            // A probe that lands within quotes does not look like the table, and is passed over.
            let mut window = text.window(text.next_line(offset)?)?;
            if matches!(block.try_load(&mut window, probe_bytes as usize + 1, BLOCK_BYTES, false), Ok(true))
                && block.lines().all(|line| {
                    line.fields >= head.cells.len() || line.fields == 1 && block.are_blank(line.first..line.first + 1)
                })
            {
                sample.observe(&block, options);
            }
        }
        Ok(sample)
    }

    fn observe(&mut self, block: &Block, options: &CsvOptions) {
        for line in block.lines() {
            self.rows += 1;
            // The reader reports a row of the wrong width, whose values may be in the wrong places.
            if line.fields < self.columns.len() && !options.null_padding {
                continue;
            }
            for (place, column) in self.columns.iter_mut().enumerate().take(line.fields) {
                let field = block.field(line.first + place);
                if !column.is_text() && !column.is_like_the_rest(&block.data[field.start..], field.len()) {
                    let value = block.value(line.first + place);
                    if options.null.as_deref() == Some(value) {
                    } else if options.format == Format::Xlsx && block.quoted(block.field(line.first + place)).is_some()
                    {
                        column.observe_text(value);
                    } else {
                        column.observe(value, &options.dates);
                    }
                }
            }
        }
        self.bytes += block.data.len() as u64;
    }
}
