//! The stages of a dataflow job, whose mapper, combiner and reducer are users' programs.
//!
//! ```text
//! scan ─► mapper ─► [sort ─► combiner] ─► shuffle by key ─► sort ─► [reducer] ─► a part of the output
//! ```

use std::sync::Arc;

use arrow::datatypes::DataType;
use mapfold_files::Dataset;
use mapfold_job::{
    Column, Job, Pipeline, Program, Role, Scan, Setting, Shuffle, Sort, SortKey, Source, Stage, StageId, Step,
};

use crate::{Result, Sizing};

pub struct Dataflow<'a> {
    pub input: &'a Dataset,
    /// Whether the input is a table's rows, and not lines.
    pub reads_table: bool,
    pub mapper: &'a str,
    pub combiner: Option<&'a str>,
    pub reducer: Option<&'a str>,
    /// With none, there is no shuffle. Absent, it follows from the size of the maps' output.
    pub reducers: Option<usize>,
    pub setting: Arc<Setting>,
    /// The output's name, and what its writer needs.
    pub output: (String, Vec<u8>),
}

impl Dataflow<'_> {
    pub fn compile(self, sizing: &Sizing) -> Result<Job> {
        let program = |role, command: &str| {
            Step::Program(Program { role, command: command.into(), setting: self.setting.clone() })
        };
        let column = |index, name: &str| Column { index, name: name.into(), data_type: DataType::BinaryView };
        let columns = [column(0, "key"), column(1, "value")];
        // By value too, so that a reducer's input never depends on which attempts made it.
        let keys = columns.clone().map(|column| SortKey { column, descending: false, nulls_first: true });
        let sort = Sort { keys: keys.into(), limit: None };

        let scan = self.scan(sizing)?;
        let estimated_rows = scan.splits.iter().map(|split| split.rows()).sum();
        let stage = |source, steps, shuffle| Stage {
            pipelines: vec![Pipeline { source, steps }],
            shuffle,
            after: None,
            estimated_rows,
        };
        let mut map = vec![program(Role::Mapper { reads_table: self.reads_table }, self.mapper)];
        if let Some(combiner) = self.combiner {
            map.extend([Step::Sort(sort.clone()), program(Role::Combiner, combiner)]);
        }
        let (folder, order) = self.output;
        let write = Step::WritePart { folder, order };
        let stages = if self.reducers == Some(0) {
            map.push(write);
            vec![stage(Source::Scan(scan), map, Shuffle::Whole)]
        } else {
            let reduce = self.reducer.map(|reducer| program(Role::Reducer, reducer)).into_iter().chain([write]);
            vec![
                stage(Source::Scan(scan), map, Shuffle::Hash(columns[..1].into())),
                stage(Source::Deal { stage: StageId(0), sort, tasks: self.reducers }, reduce.collect(), Shuffle::Whole),
            ]
        };
        Ok(Job { result: StageId(stages.len() - 1), stages, loops: Vec::new() })
    }

    fn scan(&self, sizing: &Sizing) -> Result<Scan> {
        let schema = self.input.schema();
        let columns: Vec<usize> = (0..schema.fields().len()).collect();
        Ok(Scan {
            name: "the input".into(),
            reader: self.input.reader().into(),
            names: schema.fields().iter().map(|field| field.name().as_str().into()).collect(),
            splits: crate::tables::splits(self.input, &columns, sizing)?,
            columns,
            near: Vec::new(),
        })
    }
}
