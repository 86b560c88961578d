//! The files that a catalog can hand to the planner.

use arrow::datatypes::SchemaRef;
use datafusion_expr::TableSource;
use mapfold_files::{Dataset, Split};
use mapfold_sql::SqlError;

use crate::{Result, Sizing};

pub struct FileTable(pub Dataset);

impl TableSource for FileTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }
}

pub(crate) fn splits(dataset: &Dataset, columns: &[usize], sizing: &Sizing) -> Result<Vec<Split>> {
    let split = |bytes| {
        dataset.splits(columns, bytes).map_err(|e| SqlError { message: e.message, position: None, hint: e.hint })
    };
    let splits = split(sizing.max_split_bytes)?;
    // Cutting inside a row group has a cost, so it is done only to keep all slots busy.
    if splits.len() >= 4 * sizing.slots {
        return Ok(splits);
    }
    let even = splits.iter().map(Split::bytes).sum::<u64>().div_ceil(2 * sizing.slots as u64);
    split(even.clamp(sizing.min_split_bytes, sizing.max_split_bytes))
}
