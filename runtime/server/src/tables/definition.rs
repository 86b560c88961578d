//! What the catalog stores about a table, a view and a table's file. These types are part of the
//! store's format: changing one needs a new `FORMAT_VERSION`.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use mapfold_files::logical_type;
use mapfold_functions::type_name;
use mapfold_sql::{Options, SqlError};
use mapfold_storage::names::{FileData, TableKind};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use super::Result;

/// Tells DELETE and UPDATE which file a row is in.
pub(super) const FILE_COLUMN: &str = "mapfold_file";

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Definition {
    Stored(Layout),
    /// With no columns, they are those that the files have when they are read.
    External {
        location: String,
        columns: Columns,
        options: Options,
    },
    View {
        sql: String,
    },
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Layout {
    pub columns: Columns,
    /// These columns name a file's directories, and are in the file too.
    pub partitioned_by: Vec<usize>,
}

/// Stored as an Arrow IPC schema.
#[derive(Clone)]
pub(super) struct Columns(pub Vec<FieldRef>);

/// The rest of a file's statistics are in its Parquet footer.
#[derive(Serialize, Deserialize)]
pub(super) struct FileDetails {
    pub rows: u64,
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    postcard::to_stdvec(value).map_err(|error| SqlError::new(format!("cannot encode a table's record: {error}")))
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|error| SqlError::new(format!("cannot decode a table's record: {error}")))
}

pub(super) fn rows_of(file: &FileData) -> Result<u64> {
    Ok(decode::<FileDetails>(&file.details)?.rows)
}

impl Definition {
    pub fn kind(&self) -> TableKind {
        match self {
            Definition::Stored(_) => TableKind::Stored,
            Definition::External { .. } => TableKind::External,
            Definition::View { .. } => TableKind::View,
        }
    }
}

impl Layout {
    pub fn new(columns: Vec<Field>, partitioned_by: Vec<usize>) -> Result<Layout> {
        if columns.iter().any(|column| column.name().eq_ignore_ascii_case(FILE_COLUMN)) {
            return Err(SqlError::new(format!("the column name {FILE_COLUMN} is reserved")));
        }
        for column in partitioned_by.iter().map(|index| &columns[*index]) {
            let data_type = logical_type(column.data_type());
            let is_exact = data_type.is_integer() || data_type.is_decimal();
            if !is_exact
                && !matches!(
                    data_type,
                    DataType::Boolean | DataType::Utf8View | DataType::Date32 | DataType::Timestamp(..)
                )
            {
                let message = format!("cannot partition by {}, which is {}", column.name(), type_name(&data_type));
                return Err(SqlError::new(message)
                    .with_hint("use text, a boolean, an integer, a decimal, a date or a timestamp"));
            }
        }
        Ok(Layout { columns: columns.into(), partitioned_by })
    }
}

impl From<Vec<Field>> for Columns {
    fn from(fields: Vec<Field>) -> Columns {
        Columns(fields.into_iter().map(Arc::new).collect())
    }
}

impl Columns {
    /// As a scan gives them.
    pub fn schema(&self) -> SchemaRef {
        let scanned = |field: &FieldRef| Field::new(field.name(), logical_type(field.data_type()), true);
        Arc::new(Schema::new(self.0.iter().map(scanned).collect::<Vec<_>>()))
    }
}

impl Serialize for Columns {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let stream = StreamWriter::try_new(Vec::new(), &Schema::new(self.0.clone())).and_then(StreamWriter::into_inner);
        stream.map_err(ser::Error::custom)?.serialize(to)
    }
}

impl<'de> Deserialize<'de> for Columns {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Columns, D::Error> {
        let bytes = Vec::<u8>::deserialize(from)?;
        let stream = StreamReader::try_new(&bytes[..], None).map_err(de::Error::custom)?;
        Ok(Columns(stream.schema().fields().to_vec()))
    }
}
