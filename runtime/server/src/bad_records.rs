//! The records that a job skipped under `max_bad_records`: counted, reported and saved.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, StringViewArray};
use mapfold_files::BadRecord;
use mapfold_storage::StorePath;
use mapfold_storage::names::User;
use mapfold_tracker::JobId;

use crate::tables::{Storage, refused};
use crate::{Error, Result};

/// Each task keeps to the limit by itself, and here they must together.
pub(crate) fn check(skipped: &[BadRecord], limit: u64) -> Result<()> {
    match skipped.get(limit as usize) {
        None => Ok(()),
        Some(BadRecord { source, cause, .. }) => {
            let error = Error::new(format!("more than {limit} records are bad, among them one in {source}: {cause}"));
            Err(error.with_hint("fix the data, or raise max_bad_records"))
        }
    }
}

/// Returns what to tell the user, if there are any.
pub(crate) fn save(skipped: &[BadRecord], job: JobId, storage: &Storage, owner: &str) -> Result<Option<String>> {
    let Some(first) = skipped.first() else { return Ok(None) };
    let column = |text: fn(&BadRecord) -> &String| {
        Arc::new(StringViewArray::from_iter_values(skipped.iter().map(text))) as ArrayRef
    };
    let columns = [
        ("source", column(|bad| &bad.source)),
        ("record", column(|bad| &bad.record)),
        ("cause", column(|bad| &bad.cause)),
    ];
    let batch = RecordBatch::try_from_iter(columns).map_err(mapfold_exec::Error::from)?;
    // Job numbers start again with each process.
    let token = &mapfold_storage::fresh_token()[..8];
    let path = format!("mfs://{}/job-{}-{token}.jsonl", folder_of(owner, token, storage).map_err(refused)?, job.0);
    let files = storage.acting_for(User { name: owner.into(), is_admin: false }).files();
    let mut writer = files.create(&path, &Default::default(), batch.schema())?;
    writer.write(&batch)?;
    writer.finish()?;

    let (count, plural) = (skipped.len(), if skipped.len() == 1 { "" } else { "s" });
    Ok(Some(format!(
        "skipped {count} bad record{plural}, saved in {path}; the first is in {}: {}",
        first.source, first.cause
    )))
}

/// Whoever owns a folder can read all that is in it, so one that another user has made is avoided.
fn folder_of(owner: &str, token: &str, storage: &Storage) -> mapfold_storage::Result<String> {
    let usual = if owner == User::admin().name { "/bad-records".into() } else { format!("/bad-records-{owner}") };
    let is_taken = storage.store()?.status(&StorePath::parse(&usual)?)?.is_some_and(|found| found.node.owner != owner);
    Ok(if is_taken { format!("{usual}-{token}") } else { usual })
}
