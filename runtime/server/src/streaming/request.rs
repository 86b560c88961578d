//! A dataflow job as a client asks for it: a statement, and a variable for each file and value that
//! comes with it. Only the statement is in the job's history.

use std::collections::BTreeMap;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;

use datafusion_common::ScalarValue;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const START: &str = "RUN JOB ";
/// Each task carries them all.
pub const MAX_ATTACHED_BYTES: u64 = 2 << 20;
/// Every map's output has a partition for each.
pub const MAX_REDUCERS: u16 = 4096;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct JobRequest {
    pub mapper: String,
    pub combiner: Option<String>,
    pub reducer: Option<String>,
    pub inputs: Vec<String>,
    pub output: String,
    pub reducers: Option<u16>,
    pub input_format: Option<String>,
    pub input_options: BTreeMap<String, String>,
    pub output_format: String,
    pub overwrite: bool,
    /// The locations of the shipped files that tasks fetch.
    pub stored_files: Vec<String>,
    /// The names of the other files, and of the programs' variables. Each has an [`Attachment`].
    pub attached_files: Vec<String>,
    pub environment: Vec<String>,
}

/// What a client sets as a variable before the statement.
#[derive(Clone, Copy)]
pub enum Attachment<'a> {
    File(&'a str),
    Value(&'a str),
}

pub(crate) fn is_job(statement: &str) -> bool {
    statement.starts_with(START)
}

impl JobRequest {
    pub fn statement(&self) -> String {
        format!("{START}{}", serde_json::to_string(self).expect("its keys are text"))
    }

    pub(super) fn parse(statement: &str) -> Result<Self> {
        let request: Self = serde_json::from_str(&statement[START.len()..]).map_err(|error| {
            Error::new(format!("this is not a job: {error}")).with_hint("start one with `mapfold job run`")
        })?;
        let is_name = |name: &str| !name.is_empty() && !name.contains('=');
        let fault = match request.reducers {
            _ if request.inputs.is_empty() => "a job needs an input".into(),
            _ if !request.environment.iter().all(|name| is_name(name)) => "a variable needs a name".into(),
            Some(0) if request.reducer.is_some() => "a reducer cannot run with --reducers 0".into(),
            Some(count) if count > MAX_REDUCERS => format!("a job may have at most {MAX_REDUCERS} reducers"),
            _ => return Ok(request),
        };
        Err(Error::new(fault))
    }

    /// A mapper alone needs no shuffle.
    pub(super) fn reducers(&self) -> Option<usize> {
        self.reducers.map(Into::into).or((self.reducer.is_none() && self.combiner.is_none()).then_some(0))
    }
}

impl Attachment<'_> {
    pub fn variable(self) -> String {
        match self {
            Self::File(name) => format!("the file {name}"),
            Self::Value(name) => format!("the value of {name}"),
        }
    }

    pub fn text(content: &[u8]) -> String {
        STANDARD.encode(content)
    }

    pub(super) fn content(self, variables: &BTreeMap<String, ScalarValue>) -> Result<Vec<u8>> {
        let text = variables.get(&self.variable()).and_then(|value| value.try_as_str()?);
        let bytes = text.and_then(|text| STANDARD.decode(text).ok());
        bytes.ok_or_else(|| Error::new(format!("{} has not been sent", self.variable())))
    }
}
