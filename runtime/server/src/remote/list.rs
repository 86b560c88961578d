//! The objects that a name, folder or glob stands for, by the same rules as for local files.

use futures::{StreamExt, TryStreamExt};
use glob::Pattern;
use mapfold_files::{Format, is_hidden};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStoreExt};

use super::Store;
use super::failure::{Failure, in_time};

const FOLDERS_AT_ONCE: usize = 16;

pub(super) async fn objects(store: &Store, path: &Path) -> Result<Vec<ObjectMeta>, Failure> {
    let names: Vec<&str> = path.as_ref().split_terminator('/').collect();
    // A name such as `report[1].csv` is a file, or a folder, before it is a pattern.
    let head = match names.is_empty() {
        true => Ok(None),
        false => match in_time(store.head(path)).await {
            Ok(object) if !is_marker(&object) => return Ok(vec![object]),
            Ok(empty) => Ok(Some(empty)),
            Err(Failure::Store(object_store::Error::NotFound { .. })) => Ok(None),
            // The answer to HEAD has no words, and the one to a listing may have.
            Err(refusal @ Failure::Store(object_store::Error::PermissionDenied { .. })) => Err(refusal),
            Err(failure) => return Err(failure),
        },
    };
    let mut found = matching(store, &names, names.len()).await?;
    let plain = names.iter().take_while(|name| !name.contains(['*', '?', '['])).count();
    if found.is_empty() && plain < names.len() {
        found = matching(store, &names, plain).await?;
    }
    // With nothing under it, an empty object is as likely an empty file.
    if found.is_empty() { head.map(Vec::from_iter) } else { Ok(found) }
}

/// The names after the first `plain` are patterns.
async fn matching(store: &Store, names: &[&str], plain: usize) -> Result<Vec<ObjectMeta>, Failure> {
    let pattern = |name: &&str| Pattern::new(name).map_err(|error| Failure::Pattern(error.msg));
    let patterns = names[plain..].iter().map(pattern).collect::<Result<Vec<_>, _>>()?;
    let top = Path::parse(names[..plain].join("/")).expect("it is the start of a path");
    let mut found = match patterns.first().filter(|first| first.as_str() != "**") {
        None => walk(store, &top).await?,
        Some(first) => {
            let level = in_time(store.list_with_delimiter(Some(&top))).await?;
            let folders = level.common_prefixes.iter().filter(|folder| first.matches(folder.filename().unwrap_or("")));
            let walks: Vec<_> = folders.map(|folder| walk(store, folder)).collect();
            let below = futures::stream::iter(walks).buffer_unordered(FOLDERS_AT_ONCE).try_concat().await?;
            [level.objects, below].concat()
        }
    };
    found.retain(|object| {
        let below: Vec<&str> = object.location.as_ref().split('/').skip(plain).collect();
        !is_marker(object) && !below.is_empty() && matches(&patterns, &below)
    });
    Ok(found)
}

/// Each page of a listing has its own deadline.
async fn walk(store: &Store, folder: &Path) -> Result<Vec<ObjectMeta>, Failure> {
    let (mut listing, mut found) = (store.list(Some(folder)), Vec::new());
    while let Some(object) = in_time(listing.try_next()).await? {
        found.push(object);
    }
    Ok(found)
}

/// Consoles and Hadoop stand an empty object in for a folder.
fn is_marker(object: &ObjectMeta) -> bool {
    object.size == 0 && Format::of_path(object.location.as_ref()).is_none()
}

/// Whether the patterns match these names or the first of them. A hidden name must be asked for.
fn matches(patterns: &[Pattern], names: &[&str]) -> bool {
    match (patterns, names) {
        ([], _) => !names.iter().any(|name| is_hidden(name)),
        (_, []) => false,
        ([any, later @ ..], _) if any.as_str() == "**" => {
            (0..=names.iter().take_while(|name| !is_hidden(name)).count()).any(|depth| matches(later, &names[depth..]))
        }
        ([pattern, later @ ..], [name, below @ ..]) => {
            pattern.matches(name) && (!is_hidden(name) || is_hidden(pattern.as_str())) && matches(later, below)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use mapfold_storage::net::block_on;
    use object_store::memory::InMemory;

    use super::*;

    #[test]
    fn names_folders_and_globs_mean_what_they_do_on_a_disk() {
        let store: Store = Arc::new(InMemory::new());
        for name in ["t/a.csv", "t/r[1].csv", "t/y=1/b.csv", "t/y=1/deep/c.csv", "t/_tmp/d.csv", "t/.e.csv", "t2/f.csv"]
        {
            block_on(store.put(&Path::parse(name).unwrap(), "x".into())).unwrap();
        }
        block_on(store.put(&"t/y=1".into(), "".into())).unwrap();
        let found = |path: &str| {
            let objects = block_on(objects(&store, &Path::parse(path).unwrap())).unwrap();
            let mut names: Vec<_> = objects.iter().map(|object| object.location.filename().unwrap()).collect();
            names.sort_unstable();
            names.join(" ").replace(".csv", "")
        };
        assert_eq!(found("t"), "a b c r[1]");
        assert_eq!(found(""), "a b c f r[1]");
        assert_eq!(found("t/y=1/"), "b c");
        assert_eq!(found("t/r[1].csv"), "r[1]");
        assert_eq!(found("t/*.csv"), "a r[1]");
        assert_eq!(found("t*/y=?"), "b c");
        assert_eq!(found("t/**/[ac].csv"), "a c");
        assert_eq!(found("t/_*/*"), "d");
        assert_eq!(found("t/none"), "");
        for (name, contents) in [("u/a[1]/g.csv", "x"), ("u/a1/h.csv", "x"), ("u/empty.log", "")] {
            block_on(store.put(&Path::parse(name).unwrap(), contents.into())).unwrap();
        }
        assert_eq!([found("u/a[1]"), found("u/a[12]"), found("u/empty.log")], ["g", "h", "empty.log"]);
    }
}
