//! Finds the leader, and keeps finding it. Every master is asked for its standing and answers again
//! when that changes, so a new leader is known at once, whatever has become of the old one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::error::{Error, Result};
use crate::ids::ClusterId;
use crate::net::{Peers, block_on, runtime};
use crate::protocol::{Request, Role, Standing};

const RECONNECT_PAUSE: Duration = Duration::from_millis(200);
/// Longer, as each try of a wrong password costs a master a hash.
const REFUSED_PAUSE: Duration = Duration::from_secs(2);
/// How long one master's silence holds back what the others say.
const SILENCE: Duration = Duration::from_secs(1);
/// Several elections.
const MAX_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq)]
pub struct Leader {
    /// Grows with each change of leader and each restart of one.
    pub term: u64,
    pub url: String,
}

/// Cheap to clone. It stops watching when the last clone is dropped.
#[derive(Clone)]
pub struct Masters {
    known: watch::Receiver<Known>,
    peers: Arc<Peers>,
    _watching: Arc<JoinSet<()>>,
}

#[derive(Default)]
struct Known {
    /// Watched even when the leader does not list them.
    given: Vec<String>,
    /// Each master's last word, by URL.
    reports: BTreeMap<String, Option<Result<Standing>>>,
    /// These two are of the latest leader.
    cluster: Option<ClusterId>,
    term: u64,
}

impl Masters {
    /// One live master among `urls` is enough to learn of the others.
    pub fn watch(urls: &[String], peers: Arc<Peers>) -> Masters {
        let reports = urls.iter().map(|url| (url.clone(), None)).collect();
        let (sender, known) = watch::channel(Known { given: urls.to_vec(), reports, ..Known::default() });
        let mut watching = JoinSet::new();
        watching.spawn_on(watch_all(sender, peers.clone()), runtime());
        Masters { known, peers, _watching: Arc::new(watching) }
    }

    /// Waits out an election. After `Unavailable` or `NoMajority` it is worth asking again.
    pub async fn leader(&self) -> Result<Leader> {
        let mut known = self.known.clone();
        for (span, awaits_silent) in [(SILENCE, true), (MAX_WAIT, false)] {
            let mut verdict = None;
            let is_settled = |known: &Known| {
                verdict = known.verdict(awaits_silent);
                verdict.is_some()
            };
            timeout(span, async { known.wait_for(is_settled).await.is_ok() }).await.ok();
            if let Some(verdict) = verdict {
                return verdict;
            }
        }
        Err(Error::Unavailable(format!("no master at {} answers as the leader", known.borrow().given.join(", "))))
    }

    /// Ends as soon as there is a leader of a later term.
    pub async fn superseded(&self, term: u64) {
        self.known.clone().wait_for(|known| known.term > term).await.ok();
    }

    /// The latest that has been seen.
    pub fn term(&self) -> u64 {
        self.known.borrow().term
    }

    /// Tries the leader once, and gives up if another takes its place.
    pub(crate) async fn call<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        let Leader { term, url } = self.leader().await?;
        let outcome = tokio::select! {
            biased;
            outcome = self.peers.call(&url, request) => outcome,
            () = self.superseded(term) => Err(Error::NotLeader),
        };
        outcome.map_err(|error| match error {
            Error::NotLeader | Error::NoMajority { .. } => Error::Unavailable(format!("{url} is no longer the leader")),
            error => error,
        })
    }

    pub(crate) fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        block_on(self.call(request))
    }

    pub(crate) fn peers(&self) -> &Peers {
        &self.peers
    }
}

async fn watch_all(known: watch::Sender<Known>, peers: Arc<Peers>) {
    let (mut changes, mut watched, mut watches) = (known.subscribe(), BTreeSet::new(), FuturesUnordered::new());
    loop {
        for url in changes.borrow_and_update().reports.keys().filter(|url| watched.insert((*url).clone())) {
            watches.push(watch_one(url.clone(), &known, &peers));
        }
        tokio::select! {
            Some(url) = watches.next() => drop(watched.remove(&url)),
            _ = changes.changed() => {}
        }
    }
}

/// Gives the URL back once it is no master's.
async fn watch_one(url: String, known: &watch::Sender<Known>, peers: &Peers) -> String {
    let mut last = None;
    while known.borrow().reports.contains_key(&url) {
        let report: Result<Standing> = peers.call(&url, &Request::Watch(last)).await;
        last = report.clone().ok();
        known.send_modify(|known| known.note(&url, report.clone()));
        match report {
            Ok(_) => {}
            Err(Error::Unavailable(_)) => sleep(RECONNECT_PAUSE).await,
            Err(_) => sleep(REFUSED_PAUSE).await,
        }
    }
    url
}

impl Known {
    fn note(&mut self, url: &str, mut report: Result<Standing>) {
        if let (Ok(Standing { cluster: Some(theirs), .. }), Some(ours)) = (&report, self.cluster)
            && *theirs != ours
        {
            report = Err(Error::Incompatible(format!("{url} is now a master of another cluster")));
        }
        if let Ok(Standing { cluster, masters, role }) = &report {
            let leads = matches!(role, Role::Leading(term) if *term >= self.term);
            if let (true, Role::Leading(term)) = (leads, role) {
                (self.cluster, self.term) = (*cluster, *term);
                self.reports.retain(|other, _| other == url || masters.contains(other) || self.given.contains(other));
            }
            if leads || !matches!(self.verdict(true), Some(Ok(_))) {
                masters.iter().for_each(|url| _ = self.reports.entry(url.clone()).or_default());
            }
        }
        self.reports.entry(url.into()).and_modify(|last| *last = Some(report));
    }

    /// Nothing while it is too early to say.
    fn verdict(&self, awaits_silent: bool) -> Option<Result<Leader>> {
        let role = |url: &String| Some(&self.reports.get(url)?.as_ref()?.as_ref().ok()?.role);
        if let Some(url) = self.reports.keys().find(|url| role(url) == Some(&Role::Leading(self.term))) {
            return Some(Ok(Leader { term: self.term, url: url.clone() }));
        }
        let has_silent = self.reports.values().any(Option::is_none);
        if has_silent && awaits_silent {
            return None;
        }
        let mut outvoted = None;
        for own in self.reports.keys().filter_map(role) {
            match if let Role::Following(leader) = own { role(&leader.url) } else { Some(own) } {
                Some(Role::Outvoted { masters }) => outvoted = Some(Err(Error::NoMajority { masters: *masters })),
                _ if *own == Role::Outside => {}
                _ => return None,
            }
        }
        // Once there has been a leader, a stranger at a dead master's address must not end the wait.
        let errors = self.reports.values().flatten().filter_map(|report| report.as_ref().err());
        let error = errors.max_by_key(|error| matches!(error, Error::Unavailable(_)) == self.cluster.is_some());
        let error =
            error.filter(|error| !has_silent || (self.cluster.is_none() && !matches!(error, Error::Unavailable(_))));
        outvoted.or(error.cloned().map(Err))
    }
}
