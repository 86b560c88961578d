//! Dataflow jobs, whose mappers and reducers are users' programs. Such a job is a statement like any
//! other, so it is shown, cancelled and taken over as they are.
//!
//! ```text
//! RUN JOB {...} ─► stages ─► each last task stores a part ─► receipts ─► one command names them all
//! ```

mod parts;
mod request;

use std::sync::Arc;

use arrow::datatypes::{DataType, Field};
pub use mapfold_exec::keep;
use mapfold_files::{Dataset, Format};
use mapfold_job::{Job, Setting, Shipped};
use mapfold_sql::Options;
use mapfold_stages::{Dataflow, Sizing};
use mapfold_storage::StorePath;
use mapfold_storage::names::{Command, Output};

use self::parts::Order;
pub(crate) use self::parts::PartSinks;
pub(crate) use self::request::is_job;
pub use self::request::{Attachment, JobRequest, MAX_ATTACHED_BYTES, MAX_REDUCERS};
use crate::tables::{Scope, is_in_store, refused};
use crate::watch::Statement;
use crate::{Error, Result, Session};

/// Hadoop decodes most of these for a mapper, which would here get their raw bytes.
const UNREAD: [&str; 10] = ["avro", "bz2", "deflate", "lz4", "lzo", "orc", "seq", "snappy", "xz", "zip"];

impl Session {
    pub(crate) fn run_job(&self, scope: &Scope, statement: &Arc<Statement>) -> Result<()> {
        let user = self.engine.permits().program_user(&self.user)?;
        let request = JobRequest::parse(&statement.sql)?;
        let format = format_named(&request.output_format)?;
        let folder = self.output_folder(&request)?;
        let (input, reads_table) = self.open_input(scope, &request)?;
        let files = self.shipped(scope, &request)?;
        let mut environment = Vec::new();
        for name in &request.environment {
            let value = Attachment::Value(name).content(&self.settings.variables)?;
            environment.push((name.clone(), String::from_utf8_lossy(&value).into_owned()));
        }
        let setting = Arc::new(Setting { files, environment, user });

        let lease = scope.lease(&folder, request.overwrite)?;
        let order = Order { folder: folder.to_string(), format, ticket: lease.ticket() }.encode();
        let compile = |sizing: &Sizing| -> Result<Job> {
            let dataflow = Dataflow {
                input: &input,
                reads_table,
                mapper: &request.mapper,
                combiner: request.combiner.as_deref(),
                reducer: request.reducer.as_deref(),
                reducers: request.reducers(),
                setting: setting.clone(),
                output: (folder.to_string(), order.clone()),
            };
            Ok(dataflow.compile(sizing)?)
        };
        let receipts = self.receipts(statement, compile)?;
        let mut outputs = vec![Output { path: folder.clone(), file: None, replace: request.overwrite }];
        for (name, file) in parts::named(&receipts, format)? {
            outputs.push(Output { path: folder.join(&name).map_err(refused)?, file: Some(file), replace: false });
        }
        Ok(scope.commit(false, (Some(lease), None), |lease| Command::Publish { lease, outputs }).map_err(refused)?)
    }

    /// What would keep the output from being named is better known before the job than after it.
    fn output_folder(&self, request: &JobRequest) -> Result<StorePath> {
        let location = located(&request.output)?;
        if !is_in_store(&location) {
            return Err(Error::new(format!("a job's output is a folder in the block store, which {location} is not"))
                .with_hint("take it out afterwards with COPY or `mapfold fs get`"));
        }
        let folder = StorePath::parse(&location).map_err(refused)?;
        let store = self.engine.storage().store().map_err(refused)?.acting_for(self.user.clone());
        match store.status(&folder).map_err(refused)? {
            Some(found) if found.node.file().is_some() => Err(Error::new(format!("{folder} is a file, not a folder"))),
            Some(_) if !request.overwrite => {
                Err(Error::new(format!("{folder} exists already")).with_hint("replace it with --overwrite"))
            }
            _ => Ok(folder),
        }
    }

    /// Also tells whether it is a table. Unless a format is named, only files that are not text are.
    fn open_input(&self, scope: &Scope, request: &JobRequest) -> Result<(Dataset, bool)> {
        let locations: Vec<String> = request.inputs.iter().map(|input| located(input)).collect::<Result<_>>()?;
        let mut is_binary = false;
        for location in &locations {
            let files = self.tables.files().list(location)?;
            if files.is_empty() {
                return Err(Error::new(format!("no files match {location}"))
                    .with_hint("a bare path is in the block store: use `mapfold fs put`, or write file:///PATH"));
            }
            if let Some(file) = files
                .iter()
                .find(|file| file.path.rsplit_once('.').is_some_and(|(_, end)| UNREAD.contains(&&*end.to_lowercase())))
            {
                return Err(Error::new(format!("{} is in a format that cannot be read as lines", file.path))
                    .with_hint("convert it to text, which may be compressed with gzip or zstd, or to Parquet"));
            }
            is_binary |= files.iter().any(|file| Format::of_path(&file.path).is_some_and(|format| !format.is_text()));
        }
        let mut options = request.input_options.clone();
        let named = request.input_format.as_deref().map(format_named).transpose()?;
        if named.map_or(!is_binary, |format| format == Format::Text) {
            return Ok((lines(scope, &locations, options)?, false));
        }
        options.extend(request.input_format.clone().map(|format| ("format".into(), format)));
        Ok((scope.open_as(&locations, &options, Vec::new())?, true))
    }

    fn shipped(&self, scope: &Scope, request: &JobRequest) -> Result<Vec<(String, Shipped)>> {
        let mut files = Vec::new();
        for name in &request.attached_files {
            files.push((
                name.clone(),
                Shipped::Inline(Attachment::File(name).content(&self.settings.variables)?.into()),
            ));
        }
        for location in &request.stored_files {
            match lines(scope, &[located(location)?], Options::new())?.files() {
                [file] => {
                    files.push((file.path.rsplit('/').next().unwrap_or_default().into(), Shipped::Stored(file.clone())))
                }
                found => return Err(Error::new(format!("{location} must be one file, and is {}", found.len()))),
            }
        }
        for (index, (name, _)) in files.iter().enumerate() {
            if matches!(name.as_str(), "" | "." | "..") || name.contains(['/', '\0']) {
                return Err(Error::new(format!("a shipped file cannot be named {name:?}")));
            } else if files[..index].iter().any(|(other, _)| other == name) {
                return Err(Error::new(format!("two shipped files are named {name}")));
            }
        }
        Ok(files)
    }
}

fn format_named(name: &str) -> Result<Format> {
    Format::named(name).ok_or_else(|| {
        Error::new(format!("{name} is not a format"))
            .with_hint("use text, parquet, csv, tsv, json, jsonl, arrow or xlsx")
    })
}

/// A bare path is in the block store.
fn located(path: &str) -> Result<String> {
    Ok(if path.contains("://") { path.into() } else { format!("mfs://{}", StorePath::parse(path).map_err(refused)?) })
}

fn lines(scope: &Scope, locations: &[String], mut options: Options) -> Result<Dataset> {
    options.extend([("format", "text"), ("hive_partitioning", "false")].map(|(key, value)| (key.into(), value.into())));
    Ok(scope.open_as(locations, &options, vec![Field::new("line", DataType::Binary, true).into()])?)
}
