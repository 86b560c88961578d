//! Which masters there are, and where: adding, replacing and removing them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use futures::future::join_all;
use openraft::async_runtime::WatchReceiver;
use openraft::{ChangeMembers, Instant as _};
use tokio::time::{sleep, timeout};

use super::machine::Position;
use super::{Consensus, LEADER_SILENCE};
use crate::error::{Error, Result};
use crate::ids::MasterId;
use crate::masters::Masters;
use crate::protocol::{MasterStatus, Member, Request, Role};

const UPKEEP_INTERVAL: Duration = Duration::from_millis(200);
const GREETING_TIMEOUT: Duration = Duration::from_secs(1);
const CATCH_UP_POLL: Duration = Duration::from_millis(10);
const JOINER_SILENCE: Duration = Duration::from_secs(10);

impl Consensus {
    /// As the leader sees them. Others know only who they are.
    pub fn masters(&self) -> Vec<MasterStatus> {
        let metrics = self.raft.metrics().borrow_watched().clone();
        let voters: BTreeSet<MasterId> = metrics.membership_config.voter_ids().collect();
        let status = |(&id, logged): (&MasterId, &Member)| {
            let (Member { url, web }, is_leader) = (self.post.address(id, logged), id == self.post.id);
            let heard = metrics.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
            let matched = metrics.replication.as_ref().and_then(|all| *all.get(&id)?).map_or(0, |last| last.index);
            let is_live = is_leader || heard.is_some_and(|at| at.elapsed() < LEADER_SILENCE);
            let behind = metrics.last_applied.map_or(0, |last| last.index).saturating_sub(matched);
            MasterStatus { id, url, web, is_leader, is_voter: voters.contains(&id), is_live, behind }
        };
        let mut masters: Vec<_> = metrics.membership_config.nodes().map(status).collect();
        masters.sort_by(|a, b| a.url.cmp(&b.url));
        masters
    }

    /// Returns once the master at `url` has the log and a vote. It takes the place of any that had
    /// its URL before it.
    pub async fn add(&self, url: &str) -> Result<()> {
        let card = self.post.greet(url).await.map_err(|error| Error::Invalid(format!("cannot add {url}: {error}")))?;
        if card.lineage.is_some() && card.lineage != Position::of(&self.names)?.map(|position| position.lineage) {
            let reason = "has the log of another cluster, or of this one before a restore";
            return Err(Error::Incompatible(format!("{url} {reason}\nhint: give it an empty directory, and `join`")));
        }
        let alone = self.changing.lock().await;
        let added = self.raft.add_learner(card.id, card.member.clone(), false).await.map_err(interrupted)?;
        drop(alone);
        if !self.catches_up(card.id, added.log_id.index).await {
            return Err(Error::Invalid(format!("cannot add {url}: it has stopped answering")));
        }
        let _alone = self.changing.lock().await;
        let mut kept = self.masters();
        kept.retain(|master| master.id == card.id || master.url != card.member.url);
        kept.iter_mut().for_each(|master| master.is_voter |= master.id == card.id);
        self.keep_only(&kept).await?;
        tracing::info!("{url} is now a master");
        Ok(())
    }

    /// Waits for as long as it answers. A vote for a master that lacks the log would hold up every write.
    async fn catches_up(&self, id: MasterId, index: u64) -> bool {
        let mut heard = Instant::now();
        while heard.elapsed() < JOINER_SILENCE {
            let matched = self.raft.metrics().borrow_watched().replication.as_ref().and_then(|all| *all.get(&id)?);
            if matched.is_some_and(|last| last.index >= index) {
                return true;
            }
            if self.masters().iter().any(|master| master.id == id && master.is_live) {
                heard = Instant::now();
            }
            sleep(CATCH_UP_POLL).await;
        }
        false
    }

    /// `name` is an id or a URL.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let _alone = self.changing.lock().await;
        let is_named = |master: &MasterStatus| master.url == name || master.id.to_string() == name;
        let (named, kept): (Vec<_>, Vec<_>) = self.masters().into_iter().partition(is_named);
        if named.is_empty() {
            return Err(Error::Invalid(format!(
                "there is no master {name}\nhint: list them with `mapfold cluster masters`"
            )));
        }
        let voters = kept.iter().filter(|master| master.is_voter);
        if 2 * voters.clone().filter(|master| master.is_live).count() <= voters.count() {
            return Err(Error::Invalid(format!("without {name} the live masters would be no majority")));
        }
        self.keep_only(&kept).await
    }

    async fn keep_only(&self, kept: &[MasterStatus]) -> Result<()> {
        let voters = kept.iter().filter(|master| master.is_voter).map(|master| master.id).collect();
        self.change(ChangeMembers::ReplaceAllVoters(voters)).await?;
        let learners: BTreeSet<_> =
            self.raft.learner_ids().filter(|id| kept.iter().all(|master| master.id != *id)).collect();
        if learners.is_empty() { Ok(()) } else { self.change(ChangeMembers::RemoveNodes(learners)).await }
    }

    async fn change(&self, change: ChangeMembers<MasterId, Member>) -> Result<()> {
        self.raft.change_membership(change, false).await.map(drop).map_err(interrupted)
    }

    /// Has the masters at `urls` take this one in, unless it has a vote or has been removed.
    pub async fn join(&self, urls: &[String]) -> Result<()> {
        let is_new = Position::of(&self.names)?.is_none() || self.raft.learner_ids().any(|id| id == self.post.id);
        if urls.is_empty() || !is_new {
            return Ok(());
        }
        let (masters, mut told) = (Masters::watch(urls, self.post.peers.clone()), None);
        loop {
            match masters.call(&Request::AddMaster(self.post.me.url.clone())).await {
                Err(error @ (Error::Unavailable(_) | Error::NoMajority { .. } | Error::Invalid(_))) => {
                    if told.replace(error.clone()).as_ref() != Some(&error) {
                        tracing::warn!("cannot join yet: {error}");
                    }
                    sleep(UPKEEP_INTERVAL).await;
                }
                Err(Error::BadToken) => {
                    return Err(Error::Invalid("cannot join: token is not that of the other masters".into()));
                }
                outcome => return outcome,
            }
        }
    }

    /// Lets masters find each other at new addresses. Never ends.
    pub async fn greet_while_alone(&self, urls: &[String]) {
        let mut told = BTreeSet::new();
        loop {
            if !self.raft.is_leader() && !matches!(self.role(), Role::Following(_)) {
                let members = self.masters().into_iter().map(|master| master.url);
                let all: BTreeSet<String> = members.chain(urls.iter().cloned()).collect();
                let greetings = join_all(all.iter().map(|url| timeout(GREETING_TIMEOUT, self.post.greet(url)))).await;
                for (url, greeting) in all.iter().zip(greetings) {
                    if let Ok(Err(error @ (Error::BadToken | Error::Incompatible(_)))) = greeting
                        && told.insert(url.clone())
                    {
                        let reason =
                            if error == Error::BadToken { "its token is another".into() } else { error.to_string() };
                        tracing::warn!("{url} refuses this master: {reason}");
                    }
                }
            }
            sleep(UPKEEP_INTERVAL).await;
        }
    }

    /// While leading: logs new addresses, and ends a change that the last leader left half made. Never ends.
    pub async fn tidy(&self) {
        loop {
            sleep(UPKEEP_INTERVAL).await;
            let _alone = self.changing.lock().await;
            let members = self.raft.server_metrics().borrow_watched().membership_config.clone();
            let now = members.nodes().map(|(id, logged)| (*id, self.post.address(*id, logged)));
            let moved: BTreeMap<_, _> = now.filter(|(id, address)| members.get_node(id) != Some(address)).collect();
            if self.raft.is_leader() && (!moved.is_empty() || members.get_joint_config().len() > 1) {
                self.change(ChangeMembers::SetNodes(moved)).await.ok();
            }
        }
    }
}

fn interrupted(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the masters cannot be changed just now: {error}"))
}
