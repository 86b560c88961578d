//! Paths inside the store. They are keys of the name node's tree and never reach a real file
//! system, and a value of this type is always absolute and normal.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Every name then fits a local file system on `fs get`.
const MAX_NAME_BYTES: usize = 255;
/// Bounds the work that one command does, and the depth of every walk.
pub(crate) const MAX_DEPTH: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct StorePath(String);

impl StorePath {
    pub fn root() -> StorePath {
        StorePath("/".into())
    }

    /// Accepts `/a/b`, `a/b` and `mfs:///a/b`, and resolves `.` and `..`.
    pub fn parse(text: &str) -> Result<StorePath> {
        match text.strip_prefix("mfs://") {
            Some(rest) if !rest.is_empty() && !rest.starts_with('/') => {
                Err(bad(text, &format!("write it with three slashes, as mfs:///{rest}")))
            }
            Some(rest) => StorePath::root().join(rest),
            None if text.is_empty() => Err(bad(text, "it is empty")),
            None => StorePath::root().join(text),
        }
    }

    /// Appends one or more names. `..` cannot climb above `self`.
    pub fn join(&self, relative: &str) -> Result<StorePath> {
        let mut names: Vec<&str> = self.names().collect();
        let floor = names.len();
        for name in relative.split('/') {
            match name {
                "" | "." => {}
                ".." if names.len() == floor => {
                    return Err(bad(relative, &format!("`..` would leave {self}")));
                }
                ".." => drop(names.pop()),
                _ if name.len() > MAX_NAME_BYTES => {
                    return Err(bad(relative, &format!("a name is over {MAX_NAME_BYTES} bytes")));
                }
                _ if name.contains(char::is_control) => {
                    return Err(bad(relative, "it has a control character"));
                }
                _ => names.push(name),
            }
        }
        if names.len() > MAX_DEPTH {
            return Err(bad(relative, &format!("it is over {MAX_DEPTH} directories deep")));
        }
        Ok(StorePath(format!("/{}", names.join("/"))))
    }

    /// For names that come out of the tree, which were checked on their way in.
    pub(crate) fn child(&self, name: &str) -> StorePath {
        StorePath(format!("{}/{name}", self.0.trim_end_matches('/')))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty())
    }

    pub fn depth(&self) -> usize {
        self.names().count()
    }

    /// The last name; empty for the root.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The ancestor made of the first `depth` names.
    pub fn prefix(&self, depth: usize) -> StorePath {
        StorePath(format!("/{}", self.names().take(depth).collect::<Vec<_>>().join("/")))
    }

    pub fn parent(&self) -> Option<StorePath> {
        self.depth().checked_sub(1).map(|depth| self.prefix(depth))
    }

    /// What follows `ancestor`, without a leading slash, if this is it or lies under it.
    pub fn below(&self, ancestor: &StorePath) -> Option<&str> {
        let rest = self.0.strip_prefix(ancestor.0.trim_end_matches('/'))?;
        if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

fn bad(path: &str, reason: &str) -> Error {
    Error::BadPath { path: path.chars().take(300).collect(), reason: reason.into() }
}

impl TryFrom<String> for StorePath {
    type Error = Error;

    fn try_from(text: String) -> Result<StorePath> {
        StorePath::parse(&text)
    }
}

impl FromStr for StorePath {
    type Err = Error;

    fn from_str(text: &str) -> Result<StorePath> {
        StorePath::parse(text)
    }
}

impl fmt::Display for StorePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_path() {
        for text in ["/a/b", "a/b/", "mfs:///a/b", "//a/./c/../b"] {
            assert_eq!(StorePath::parse(text).unwrap().as_str(), "/a/b");
        }
    }

    #[test]
    fn dots_cannot_leave() {
        for text in ["..", "/../etc", "/a/../../b", "mfs:///../x", "mfs://a/b", "", "/a\0"] {
            assert!(matches!(StorePath::parse(text), Err(Error::BadPath { .. })), "{text}");
        }
        assert!(StorePath::parse("/tables/t").unwrap().join("../u").is_err());
    }

    #[test]
    fn below_compares_whole_names() {
        let path = |text| StorePath::parse(text).unwrap();
        assert_eq!(path("/a/b/c").below(&path("/a")), Some("b/c"));
        assert_eq!(path("/a").below(&path("/")), Some("a"));
        assert_eq!(path("/").below(&path("/")), Some(""));
        assert_eq!(path("/ab").below(&path("/a")), None);
    }
}
