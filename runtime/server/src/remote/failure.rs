//! A store's errors in words for users. S3's answer to a bad signature repeats the request with its
//! session token, so only the code and message of an answer are passed on.

use std::error::Error as _;
use std::io;
use std::time::Duration;

use mapfold_files::{Error, ErrorKind};
use object_store::RetryError;

use super::url::{Service, Url};

/// Longer than S3's client tries by itself. HDFS's would wait for a frozen name node for ever.
const DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) enum Failure {
    Store(object_store::Error),
    Silent,
    Pattern(&'static str),
}

impl From<object_store::Error> for Failure {
    fn from(error: object_store::Error) -> Self {
        Self::Store(error)
    }
}

pub(super) async fn in_time<T>(request: impl Future<Output = object_store::Result<T>>) -> Result<T, Failure> {
    Ok(tokio::time::timeout(DEADLINE, request).await.map_err(|_| Failure::Silent)??)
}

/// An error that no other attempt would mend.
pub(super) fn invalid(message: String, hint: Option<&str>) -> io::Error {
    Error { kind: ErrorKind::Invalid, message, hint: hint.map(Into::into) }.into()
}

fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

impl Failure {
    /// Reads as "cannot `verb` `url`", and then the cause.
    pub fn of(self, verb: &str, url: &Url) -> io::Error {
        let (cause, is_final, hint) = match &self {
            Self::Silent => (format!("the server has not answered for {DEADLINE:?}"), false, None),
            Self::Pattern(fault) => (format!("it is not a valid pattern: {fault}"), true, None),
            Self::Store(error) => explain(error, url.service),
        };
        let kind = if is_final { ErrorKind::Invalid } else { ErrorKind::Io(io::ErrorKind::Other) };
        Error { kind, message: format!("cannot {verb} {url}: {cause}"), hint: hint.map(Into::into) }.into()
    }
}

/// The cause, whether trying again is of no use, and the fix.
fn explain(error: &object_store::Error, service: Service) -> (String, bool, Option<&'static str>) {
    let causes = || std::iter::successors(error.source(), |&cause| cause.source());
    let request = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
    let Some((status, body)) = request.and_then(|request| Some((request.status()?, request.body().unwrap_or(""))))
    else {
        let root = causes().last().map_or_else(|| error.to_string(), ToString::to_string);
        // HDFS sends a Java stack trace.
        let root = root.lines().next().unwrap_or_default().split(" (os error").next().unwrap_or_default();
        let is_denied = root.contains("AccessControlException") || root.contains("Permission denied");
        let hint = match service {
            Service::S3 if root.contains("region") => "set AWS_REGION to the bucket's region",
            Service::Hdfs if is_denied => {
                "the user is HADOOP_USER_NAME or that of the Kerberos ticket, and else the system's"
            }
            Service::S3 => "check AWS_ENDPOINT_URL and AWS_REGION, and that the server is running",
            Service::Hdfs => "check the name node's address and HADOOP_CONF_DIR, and that the cluster is running",
        };
        return (root.into(), is_denied, Some(hint));
    };
    let said = [element(body, "Code"), element(body, "Message")].into_iter().flatten();
    let cause = said.fold(format!("the server answers {status}"), |cause, more| format!("{cause}: {more}"));
    let hint = matches!(status.as_u16(), 401 | 403).then_some(
        "check the credentials (AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE) and their rights",
    );
    (cause, status.is_client_error() && !matches!(status.as_u16(), 408 | 429), hint)
}
