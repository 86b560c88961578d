//! A place in S3 or HDFS. Nothing in it is percent-encoded: a path is written as it is named.

use std::fmt;

use object_store::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Service {
    S3,
    Hdfs,
}

pub(super) const SCHEMES: [(&str, Service); 3] = [("s3", Service::S3), ("s3a", Service::S3), ("hdfs", Service::Hdfs)];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Url {
    pub(super) service: Service,
    /// A bucket; or a name node, a name service, or nothing for Hadoop's default.
    pub(super) authority: String,
    pub(super) path: Path,
}

impl Url {
    /// The message never repeats what stands before the path, where some tools take a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        let known = SCHEMES.iter().find(|(name, _)| name.eq_ignore_ascii_case(scheme));
        let service = known.ok_or_else(|| format!("{text} does not start with s3:// or hdfs://"))?.1;
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = |others: &str| authority.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
        match service {
            Service::S3 if !is_name(".-_") || !authority.starts_with(|c: char| c.is_ascii_alphanumeric()) => {
                Err("an S3 location is written s3://BUCKET/PATH, with no host or key in it".into())
            }
            Service::Hdfs if !is_name(".-_:[]") => {
                Err("an HDFS location is written hdfs://HOST:PORT/PATH, with no user in it".into())
            }
            // Some servers take a backslash for a slash.
            _ => match Path::parse(path) {
                Ok(path) if !path.as_ref().split(['/', '\\']).any(|name| matches!(name, "." | "..")) => {
                    Ok(Self { service, authority: authority.into(), path })
                }
                _ => Err(format!("{text} has an empty name, `.`, `..` or a control character in its path")),
            },
        }
    }

    pub fn covers(&self, other: &Self) -> bool {
        (self.service, &self.authority) == (other.service, &other.authority) && other.path.prefix_matches(&self.path)
    }

    pub(super) fn at(&self, path: Path) -> Self {
        Self { path, ..self.clone() }
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scheme = if self.service == Service::S3 { "s3" } else { "hdfs" };
        write!(f, "{scheme}://{}/{}", self.authority, self.path)
    }
}

#[cfg(test)]
mod tests {
    use super::Url;

    #[test]
    fn a_place_covers_only_what_lies_under_it() {
        let covers = |a: &str, b: &str| Url::parse(a).unwrap().covers(&Url::parse(b).unwrap());
        assert!(covers("s3://lake", "S3A://lake/a/b.csv") && covers("s3://lake/a/", "s3://lake/a/*.csv"));
        assert!(!covers("s3://lake/a", "s3://lake/ab") && !covers("s3://lake/a", "s3://lake/*/x"));
        assert!(!covers("s3://lake", "s3://lake2/a") && !covers("s3://lake", "hdfs://lake/a"));
        assert!(!covers("hdfs://nn:8020", "hdfs://nn:8021/a") && !covers("hdfs:///", "hdfs://nn/a"));
        for bad in [
            "s3://lake/a/../b",
            r"s3://lake/a/..\b",
            "s3://../b",
            "s3:///a",
            "s3://id:secret@lake/a",
            "hdfs://u:secret@nn/",
            "/a",
        ] {
            assert!(!Url::parse(bad).unwrap_err().contains("secret"));
        }
    }
}
