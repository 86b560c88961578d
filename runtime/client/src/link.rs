//! A session that outlives its connection. When that is lost the next call starts a new session,
//! with the old one's settings and variables.

use std::sync::Mutex;
use std::time::Duration;

use arrow_flight::Action;
use bytes::Bytes;
use serde::de::DeserializeOwned;
use tonic::{Code, Status};

use crate::masters::{Contact, PAUSE};
use crate::protocol::{ACTION, CLOSE_SESSION, Request};
use crate::watch::{RUNTIME, lock};
use crate::{Error, Login, Result, Watch};

/// A session that is not closed in this time is left to expire.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// A call that so many sessions in a row have lost, with nothing gained, is given up.
const MAX_LOSSES: usize = 20;

pub(crate) struct Link {
    pub watch: Watch,
    login: Login,
    /// As the user gave them.
    urls: Vec<String>,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    contact: Option<Contact>,
    masters: Vec<String>,
    state: Option<String>,
}

pub(crate) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).map_err(Error::unreadable)
}

pub(crate) fn action(request: &Request) -> Action {
    Action::new(ACTION, serde_json::to_vec(request).expect("a request is plain data"))
}

impl Link {
    pub fn open(urls: &str, login: Login) -> Result<Self> {
        let urls = urls.split(',').map(|url| url.trim().to_owned()).collect();
        let link = Self { watch: Watch::default(), login, urls, known: Mutex::default() };
        link.contact()?;
        Ok(link)
    }

    pub fn contact(&self) -> Result<Contact> {
        let (mut urls, state) = match &*lock(&self.known) {
            Known { contact: Some(contact), .. } => return Ok(contact.clone()),
            Known { masters, state, .. } => (masters.clone(), state.clone()),
        };
        let is_cluster = !urls.is_empty();
        urls.retain(|url| !self.urls.contains(url));
        urls.extend_from_slice(&self.urls);
        let contact = self.watch.wait(Contact::find(&urls, &self.login, is_cluster))?;
        if let Some(state) = state {
            decode::<()>(&self.act(&contact, action(&Request::Restore { state }))?)?;
        }
        let mut known = lock(&self.known);
        (known.masters, known.contact) = (contact.masters.to_vec(), Some(contact.clone()));
        Ok(contact)
    }

    pub fn keep_state(&self, state: String) {
        lock(&self.known).state = Some(state);
    }

    /// The next call starts a new session.
    pub fn leave(&self, session: &Contact) {
        lock(&self.known).contact.take_if(|latest| latest.is_same_session(session));
    }

    /// Waits for a call, or for a part of its answer.
    pub fn wait<T>(&self, contact: &Contact, call: impl Future<Output = Result<T, Status>>) -> Result<T> {
        let lost = |status: Status| {
            let error = contact.error(&status);
            // A session that the server no longer knows is as good as a lost connection.
            Error { is_unavailable: error.is_unavailable || status.code() == Code::Unauthenticated, ..error }
        };
        let outcome = self.watch.wait(contact.unless_replaced(&self.login, async { call.await.map_err(lost) }));
        if outcome.as_ref().is_err_and(|error| error.is_unavailable) {
            self.leave(contact);
        }
        outcome
    }

    /// Does `call` in as many sessions as it takes, so it must be safe to repeat.
    pub fn persist<T>(&self, mut call: impl FnMut(&Contact) -> Result<T>) -> Result<T> {
        for _ in 1..MAX_LOSSES {
            match call(&self.contact()?) {
                Err(error) if error.is_unavailable => std::thread::sleep(PAUSE),
                outcome => return outcome,
            }
        }
        call(&self.contact()?)
    }

    /// A session that is known to be there, for a call that cannot be repeated.
    pub fn live_contact(&self) -> Result<Contact> {
        self.persist(|contact| {
            self.wait(contact, contact.flight.clone().list_actions(contact.request(arrow_flight::Empty {})))?;
            Ok(contact.clone())
        })
    }

    /// The body of an action's one result.
    pub fn act(&self, contact: &Contact, action: Action) -> Result<Bytes> {
        let result = self.wait(contact, async {
            contact.flight.clone().do_action(contact.request(action)).await?.into_inner().message().await
        });
        Ok(result?.unwrap_or_default().body)
    }

    /// For a request that is safe to repeat.
    pub fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        self.watch.begin();
        decode(&self.persist(|contact| self.act(contact, action(request)))?)
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        if let Some(mut contact) = lock(&self.known).contact.take() {
            let request = contact.request(Action::new(CLOSE_SESSION, Vec::new()));
            _ = RUNTIME
                .block_on(async { tokio::time::timeout(CLOSE_TIMEOUT, contact.flight.do_action(request)).await });
        }
    }
}

/// Adds to an error of a call that cannot be repeated.
pub(crate) fn fate_unknown(error: Error, what: &str) -> Error {
    match error.is_unavailable {
        true => error.with_hint(format!("{what} may or may not have taken effect: look before you try again")),
        false => error,
    }
}
