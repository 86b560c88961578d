//! The name node as a server: on every master a copy of the names, and on the leader a [`Term`] in
//! which it answers for them. It carries no file data.

mod reign;
mod service;

use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::service::Routes;

pub(crate) use self::reign::{Reign, check_cluster};
pub use self::service::account_routes;
use crate::access::Authenticator;
use crate::client::Store;
use crate::consensus::Consensus;
use crate::error::{Error, Result};
use crate::names::{Names, Sharing};
use crate::net::{Peers, block_on, runtime};
use crate::protocol::{Member, NodeStatus, Role, Standing};
use crate::settings::Settings;

/// A term's beginning and end are told at once, and all else this soon.
const STANDING_INTERVAL: Duration = Duration::from_millis(50);

pub struct NameNodeOptions {
    pub dir: PathBuf,
    pub settings: Settings,
    /// Where others reach this master.
    pub member: Member,
    /// Other masters. With none, an empty directory becomes a new store.
    pub join: Vec<String>,
    /// The administrator's, which masters also present to each other.
    pub token: String,
    pub worker_token: String,
}

/// Dropping it stops it, which blocks.
pub struct NameNode {
    core: Arc<Core>,
    ruler: Option<JoinHandle<()>>,
    upkeep: JoinSet<()>,
}

struct Core {
    consensus: Arc<Consensus>,
    auth: Authenticator,
    reign: watch::Sender<Option<Arc<Reign>>>,
    standing: watch::Sender<Standing>,
    /// Why it cannot go on.
    stopped: watch::Sender<Option<Error>>,
}

/// A time for which this master leads.
#[derive(Clone)]
pub struct Term(Arc<Reign>);

impl NameNode {
    pub fn open(
        NameNodeOptions { dir, settings, member, join, token, worker_token }: NameNodeOptions,
    ) -> Result<NameNode> {
        settings.check()?;
        let names = Arc::new(Names::open(&dir, Sharing::OneProcess)?);
        let auth = Authenticator::with(&token, Some(&worker_token), Some(names.clone()));
        let consensus = block_on(Consensus::start(
            &dir,
            names,
            member,
            Peers::new(&token)?,
            !join.is_empty(),
            settings.log_entries,
        ))?
        .into();
        let standing = watch::Sender::new(Standing { cluster: None, masters: Vec::new(), role: Role::Electing });
        let core = Arc::new(Core { consensus, auth, reign: Default::default(), standing, stopped: Default::default() });
        let (ruling, kept, mut upkeep) = (core.clone(), core.clone(), JoinSet::new());
        upkeep.spawn_on(async move { kept.keep_up(&join).await }, runtime());
        let ruler = thread::spawn(move || {
            let Err(reason) = ruling.rule(&settings);
            ruling.stop(reason);
        });
        Ok(NameNode { core, ruler: Some(ruler), upkeep })
    }

    pub fn routes(&self) -> Routes {
        service::routes(&self.core)
    }

    pub fn authenticator(&self) -> Authenticator {
        self.core.auth.clone()
    }

    pub fn standing(&self) -> watch::Receiver<Standing> {
        self.core.standing.subscribe()
    }

    /// Waits until this master leads in a later term than `after`.
    pub async fn term_after(&self, after: u64) -> Term {
        let mut reigns = self.core.reign.subscribe();
        let later = reigns.wait_for(|reign| reign.as_ref().is_some_and(|reign| reign.mandate.term > after)).await;
        Term(later.ok().and_then(|reign| reign.clone()).expect("the sender is in `self`"))
    }

    /// Ends only if the master cannot go on: its disk has failed, or the others refuse it.
    pub async fn failed(&self) -> Error {
        self.core.stopped().await
    }

    /// Ends the term, if there is one, and begins no other.
    pub fn resign(&self) {
        self.core.stop(Error::NotLeader);
    }
}

impl Drop for NameNode {
    fn drop(&mut self) {
        self.resign();
        self.upkeep.abort_all();
        self.ruler.take().map(JoinHandle::join);
        block_on(self.core.consensus.stop());
    }
}

impl Term {
    pub fn number(&self) -> u64 {
        self.0.mandate.term
    }

    /// The administrator's client, within this process. When the term ends, so does every call.
    pub fn store(&self) -> Result<Store> {
        Store::of_reign(self.0.clone())
    }

    /// Blocks.
    pub fn nodes(&self) -> Vec<NodeStatus> {
        self.0.with_map(|map, _| map.nodes())
    }

    pub async fn ended(&self) -> Error {
        self.0.ended().await
    }
}

impl Core {
    fn rule(&self, settings: &Settings) -> Result<std::convert::Infallible> {
        loop {
            let mandate = block_on(async {
                tokio::select! {
                    biased;
                    reason = self.stopped() => Err(reason),
                    mandate = self.consensus.begin_term() => mandate,
                }
            })?;
            let (reign, queue) =
                Reign::begin(self.consensus.clone(), mandate, settings.clone(), self.auth.worker_token())?;
            let (reign, mut guard) = (Arc::new(reign), JoinSet::new());
            let guarded = reign.clone();
            guard.spawn_on(async move { guarded.guard().await }, runtime());
            tracing::info!("this master leads, in term {}", mandate.term);
            if self.consensus.names.keeps_strays()? {
                tracing::warn!(
                    "since the restore no unlisted block is deleted; `mapfold cluster accept-restore` ends that"
                );
            }
            self.reign.send_replace(Some(reign.clone()));
            self.tell_standing();
            if self.stopped.borrow().is_some() {
                reign.end(Error::NotLeader);
            }
            reign.commit(&queue);
            self.reign.send_replace(None);
            self.tell_standing();
            tracing::info!("term {} has ended: {}", mandate.term, block_on(reign.ended()));
        }
    }

    async fn keep_up(&self, join: &[String]) {
        let joining = async { self.consensus.join(join).await.unwrap_or_else(|refusal| self.stop(refusal)) };
        let telling = async {
            loop {
                self.tell_standing();
                tokio::time::sleep(STANDING_INTERVAL).await;
            }
        };
        tokio::join!(joining, self.consensus.greet_while_alone(join), self.consensus.tidy(), telling);
    }

    fn tell_standing(&self) {
        self.standing.send_if_modified(|told| {
            let role = self.reign().map_or_else(|_| self.consensus.role(), |reign| Role::Leading(reign.mandate.term));
            let masters = self.consensus.masters().into_iter().map(|master| master.url).collect();
            let now = Standing { cluster: told.cluster.or_else(|| self.consensus.names.cluster().ok()), masters, role };
            match &now.role {
                same if *same == told.role => {}
                Role::Following(leader) => tracing::info!("this master follows {}", leader.url),
                Role::Outvoted { masters } => tracing::warn!("{}", Error::NoMajority { masters: *masters }),
                _ => {}
            }
            std::mem::replace(told, now) != *told
        });
    }

    fn reign(&self) -> Result<Arc<Reign>> {
        self.reign.borrow().clone().ok_or(Error::NotLeader)
    }

    fn stop(&self, reason: Error) {
        self.stopped.send_modify(|stopped| _ = stopped.get_or_insert(reason));
        self.reign().into_iter().for_each(|reign| reign.end(Error::NotLeader));
    }

    async fn stopped(&self) -> Error {
        let mut stopped = self.stopped.subscribe();
        stopped.wait_for(Option::is_some).await.ok().and_then(|reason| reason.clone()).unwrap_or(Error::NotLeader)
    }
}
