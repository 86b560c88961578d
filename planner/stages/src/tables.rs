//! The tables that a catalog can hand to the planner.

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use datafusion_expr::TableSource;
use mapfold_files::Dataset;

pub struct FileTable(pub Dataset);

/// A few rows that travel inside the plan.
pub struct MemoryTable(pub RecordBatch);

impl TableSource for FileTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }
}

impl TableSource for MemoryTable {
    fn schema(&self) -> SchemaRef {
        self.0.schema()
    }
}
