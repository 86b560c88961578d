//! Finds a master that will take calls, and notices when the leader has been replaced.
//!
//! A frozen leader keeps its sockets open, and its silence alone cannot be told from a busy one's.
//! So a client that hears nothing asks the other masters, and gives up on its own only when they
//! name another.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_client::FlightServiceClient;
use arrow_flight::{Empty, HandshakeRequest};
use futures::future::select_all;
use futures::stream::{self, FuturesUnordered, StreamExt};
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tonic::metadata::{AsciiMetadataValue, MetadataMap};
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::error::broken_by;
use crate::login::is_encrypted;
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::{Error, Login, Result};

const AUTHORIZATION: &str = "authorization";
const LEADER: &str = "mapfold-leader";
const MASTERS: &str = "mapfold-masters";

/// A running statement reports five times a second, so this much silence is worth a question.
const SILENCE: Duration = Duration::from_millis(500);
/// Between two tries of one master, and between the first tries of two.
pub(crate) const PAUSE: Duration = Duration::from_millis(100);
/// Long enough for a master to be started again.
const OUTAGE_LIMIT: Duration = Duration::from_secs(30);
/// Several elections fit in this, so masters that have no leader for so long have no majority.
const LEADERLESS_LIMIT: Duration = Duration::from_secs(5);
/// A leader that the client cannot reach in this time is used through the master that named it.
const SHORTCUT_LIMIT: Duration = Duration::from_secs(1);

/// A connection to a master, and a session there.
#[derive(Clone)]
pub(crate) struct Contact {
    pub url: Arc<str>,
    pub flight: FlightServiceClient<Channel>,
    authorization: AsciiMetadataValue,
    /// As it names itself. A server that is no cluster names no leader and no masters.
    leader: Option<Arc<str>>,
    pub masters: Arc<[String]>,
}

struct Refusal {
    error: Error,
    /// Whether it came from a master, and not from the network.
    is_answer: bool,
}

fn header<'a>(metadata: &'a MetadataMap, name: &str) -> Option<&'a str> {
    metadata.get(name)?.to_str().ok().filter(|value| !value.is_empty())
}

impl Contact {
    /// Connects at its first call.
    fn lazy(url: &str, login: &Login) -> Result<Self> {
        let flight = FlightServiceClient::new(login.endpoint(url)?.connect_lazy());
        let flight = flight.max_decoding_message_size(MAX_MESSAGE_BYTES);
        Ok(Self { url: url.into(), flight, authorization: login.header()?, leader: None, masters: Arc::default() })
    }

    pub fn request<T>(&self, body: T) -> Request<T> {
        let mut request = Request::new(body);
        request.metadata_mut().insert(AUTHORIZATION, self.authorization.clone());
        request
    }

    pub fn is_same_session(&self, other: &Self) -> bool {
        self.authorization == other.authorization
    }

    pub fn error(&self, status: &Status) -> Error {
        Error::from_status(&self.url, status)
    }

    async fn sign_in(url: &str, login: &Login) -> Result<Self, Refusal> {
        let mut contact = Self::lazy(url, login).map_err(|error| Refusal { error, is_answer: false })?;
        let request = contact.request(stream::iter([HandshakeRequest::default()]));
        let answer = contact.flight.handshake(request).await;
        let answer = answer
            .map_err(|status| Refusal { error: contact.error(&status), is_answer: broken_by(&status).is_none() })?;
        contact.authorization = answer.metadata().get(AUTHORIZATION).cloned().unwrap_or(contact.authorization);
        contact.leader = header(answer.metadata(), LEADER).map(Into::into);
        let masters = header(answer.metadata(), MASTERS).into_iter().flat_map(|all| all.split(','));
        // A credential that was to be encrypted is never sent in the clear.
        contact.masters = masters.filter(|other| is_encrypted(other) || !is_encrypted(url)).map(Into::into).collect();
        Ok(contact)
    }

    /// Starts a session through whichever master first can. Those that cannot be reached are tried
    /// again only if `may_return`.
    pub async fn find(urls: &[String], login: &Login, may_return: bool) -> Result<Self> {
        let attempt = async |index: usize, delay| {
            sleep(delay).await;
            let began = Instant::now();
            (index, began, Self::sign_in(&urls[index], login).await)
        };
        let mut attempts: FuturesUnordered<_> =
            (0..urls.len()).map(|index| attempt(index, PAUSE * index as u32)).collect();
        let (mut deadline, mut reason) = (Instant::now() + OUTAGE_LIMIT, None::<Refusal>);
        while let Ok(Some((index, began, outcome))) = timeout_at(deadline, attempts.next()).await {
            let refusal = match outcome {
                Ok(contact) => return Ok(contact.with_leader(login).await),
                Err(refusal) if refusal.is_answer && !refusal.error.is_unavailable => return Err(refusal.error),
                Err(refusal) => refusal,
            };
            if refusal.is_answer {
                deadline = deadline.min(began + LEADERLESS_LIMIT);
            }
            if refusal.is_answer || (may_return && refusal.error.is_unavailable) {
                attempts.push(attempt(index, PAUSE));
            }
            reason = reason.filter(|_| !refusal.is_answer).or(Some(refusal));
        }
        Err(reason.map_or_else(|| Error::unavailable(format!("{} does not answer", urls.join(","))), |last| last.error))
    }

    /// The same session with no follower in between, if that can be had.
    async fn with_leader(self, login: &Login) -> Self {
        let leader = self.masters.iter().find(|url| Some(url.as_str()) == self.leader.as_deref() && **url != *self.url);
        let Some(Ok(Self { url, mut flight, .. })) =
            leader.filter(|_| self.masters.len() > 1).map(|url| Self::lazy(url, login))
        else {
            return self;
        };
        match timeout(SHORTCUT_LIMIT, flight.list_actions(self.request(Empty {}))).await {
            Ok(Ok(_)) => Self { url, flight, ..self },
            _ => self,
        }
    }

    /// Waits for `call`, unless the other masters come to name a new leader first.
    pub async fn unless_replaced<T>(&self, login: &Login, call: impl Future<Output = Result<T>>) -> Result<T> {
        let replaced = async {
            if self.masters.len() < 2 {
                return pending().await;
            }
            sleep(SILENCE).await;
            select_all(self.masters.iter().map(|url| Box::pin(self.hear_of_new_leader(url, login)))).await;
        };
        tokio::select! {
            biased;
            answer = call => answer,
            () = replaced => Err(Error::unavailable(format!("{} has stopped leading", self.url))),
        }
    }

    async fn hear_of_new_leader(&self, url: &str, login: &Login) {
        let Some(Ok(mut other)) = (*url != *self.url).then(|| Self::lazy(url, login)) else { return pending().await };
        loop {
            let answer = other.flight.list_actions(other.request(Empty {})).await;
            if answer.is_ok_and(|answer| header(answer.metadata(), LEADER) != self.leader.as_deref()) {
                return;
            }
            sleep(PAUSE).await;
        }
    }
}
