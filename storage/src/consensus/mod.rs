//! The masters' replicated log, on openraft. One master is a cluster of one, and takes the same route.
//!
//! ```text
//! Proposal ─► Log, on a majority ─► Machine: Names, on every master ─► Decided, on the leader
//! ```
//!
//! mapfold's terms are counted in the log, apart from Raft's: a leader that has been cut off for a
//! while gives up its term, and needs a new one even if nobody was elected meanwhile.

mod log;
mod machine;
mod members;
mod network;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use openraft::async_runtime::WatchReceiver;
use openraft::metrics::RaftServerMetrics;
use openraft::storage::RaftLogStorage;
use openraft::type_config::alias::{LeaderIdOf, VoteOf};
use openraft::{Config, LinearizerOption, LogId, Membership, Raft, ServerState, SnapshotPolicy, StoredMembership};
use redb::Durability;
use serde::{Deserialize, Serialize};

use self::log::Log;
use self::machine::{Machine, Position};
use self::network::Post;
use crate::error::{Error, Result};
use crate::ids::{MasterId, wall_clock_ms};
use crate::names::{Applied, Entry, Names};
use crate::net::{Peers, lock};
use crate::protocol::{Member, Role};

const HEARTBEAT_MS: u64 = 100;
/// A leader's lease is the longer of these. A follower stands for election when the lease has run
/// out and then a time between the two has passed: after 1.2 to 1.6 s of silence.
const ELECTION_MS: (u64, u64) = (400, 800);
/// After this a follower no longer counts on its leader, nor a leader on a follower.
const LEADER_SILENCE: Duration = Duration::from_millis(ELECTION_MS.0 + ELECTION_MS.1);
/// An election and a second round. A master without a leader for this long says that there is no majority.
const NO_MAJORITY_AFTER: Duration = Duration::from_millis(3500);

openraft::declare_raft_types!(pub(crate) Types: D = Proposal, R = Decided, NodeId = MasterId, Node = Member);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Proposal {
    BeginTerm,
    /// Encoded [`Entry`]s. They count only if no term has begun since `term`.
    Commands {
        term: u64,
        entries: Bytes,
    },
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Proposal::BeginTerm => f.write_str("a new term"),
            Proposal::Commands { term, .. } => write!(f, "commands of term {term}"),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Decided {
    term: u64,
    applied: Option<Applied>,
}

/// A term, and the Raft leadership within which it began.
#[derive(Clone, Copy)]
pub(crate) struct Mandate {
    pub term: u64,
    leadership: LeaderIdOf<Types>,
}

/// What shows that no other master can have been elected.
#[derive(Clone, Copy)]
pub(crate) enum Proof {
    /// A majority has answered within the lease. It assumes that clocks run at about the same rate.
    Lease,
    /// A majority answers now.
    RoundTrip,
}

pub(crate) struct Consensus {
    pub names: Arc<Names>,
    pub dir: PathBuf,
    raft: Raft<Types, Machine>,
    post: Post,
    /// Who last acted as the leader, as far as this master saw, and when.
    contact: Mutex<(Option<MasterId>, Instant)>,
    /// Held through a change of the membership.
    changing: tokio::sync::Mutex<()>,
}

impl Consensus {
    /// A master without a log begins one, unless it `joins` others. The log is cut after each
    /// `log_entries`, and keeps as many.
    pub async fn start(
        dir: &Path,
        names: Arc<Names>,
        me: Member,
        peers: Peers,
        joins: bool,
        log_entries: u64,
    ) -> Result<Consensus> {
        let (id, mut log) = Log::open(dir)?;
        match Position::of(&names)? {
            None if !joins => begin_log(&names, &mut log, id, &me).await?,
            None if names.is_founded()? => {
                let reason = "holds a store of its own, which joining others would overwrite";
                return Err(Error::Incompatible(format!(
                    "{} {reason}\nhint: leave `join` out, or use an empty directory",
                    dir.display()
                )));
            }
            _ => {}
        }
        let config = Config {
            heartbeat_interval: HEARTBEAT_MS,
            election_timeout_min: ELECTION_MS.0,
            election_timeout_max: ELECTION_MS.1,
            enable_pre_vote: Some(true),
            // A leader that restarts must not depose the one that was elected meanwhile.
            enable_leader_restore: Some(false),
            enable_local_lease_read: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(log_entries),
            max_in_snapshot_log_to_keep: log_entries,
            backoff: Some("50ms 100ms ...200ms".into()),
            ..Config::default()
        };
        let addresses = Arc::new(Mutex::new(BTreeMap::from([(id, me.clone())])));
        let post = Post { id, me, peers: peers.into(), addresses };
        let config = Arc::new(config.validate().map_err(failed)?);
        let raft = Raft::new(id, config, post.clone(), log, Machine::new(names.clone())).await.map_err(failed)?;
        if raft.voter_ids().eq([id]) {
            raft.trigger().elect(false).await.map_err(failed)?;
        }
        let contact = Mutex::new((None, Instant::now()));
        Ok(Consensus { names, dir: dir.into(), raft, post, contact, changing: Default::default() })
    }

    /// Waits until this master is elected and has applied all that came before. An error is final.
    pub async fn begin_term(&self) -> Result<Mandate> {
        loop {
            let is_decided = |now: &RaftServerMetrics<Types>| match now.state {
                ServerState::Leader => now.membership_config.voter_ids().any(|id| id == now.id),
                state => state == ServerState::Shutdown,
            };
            let is_running = self.raft.server_metrics().wait_until(is_decided).await.is_ok();
            self.raft.metrics().borrow_watched().running_state.clone().map_err(failed)?;
            match self.raft.client_write(Proposal::BeginTerm).await {
                Ok(written) => return Ok(Mandate { term: written.data.term, leadership: written.log_id.leader_id }),
                Err(error) if !is_running || error.fatal().is_some() => return Err(failed(error)),
                Err(_) => tokio::time::sleep(Duration::from_millis(HEARTBEAT_MS / 4)).await,
            }
        }
    }

    /// `NotLeader` is final, and leaves it open whether the entries will be applied. After
    /// `Unavailable` they have not been logged.
    pub async fn commit(&self, mandate: Mandate, entries: &[Entry]) -> Result<Applied> {
        let proposal = Proposal::Commands { term: mandate.term, entries: postcard::to_stdvec(entries)?.into() };
        match self.raft.client_write(proposal).await {
            Ok(written) => written.data.applied.ok_or(Error::NotLeader),
            Err(error) if matches!(error.api_error(), Some(openraft::errors::ClientWriteError::ForwardToLeader(_))) => {
                Err(self.doubt(mandate))
            }
            Err(_) => Err(Error::NotLeader),
        }
    }

    /// `NotLeader` is final, and `Unavailable` is not.
    pub async fn confirm(&self, mandate: Mandate, proof: Proof) -> Result<()> {
        let max_age = matches!(proof, Proof::RoundTrip).then_some(Duration::ZERO);
        match self.raft.get_local_read_linearizer(LinearizerOption::new(max_age, true)).await {
            Ok(shown) if *shown.read_log_id().committed_leader_id() == mandate.leadership => {
                *lock(&self.contact) = (Some(self.post.id), Instant::now());
                Ok(())
            }
            Ok(_) => Err(Error::NotLeader),
            Err(_) => Err(self.doubt(mandate)),
        }
    }

    fn doubt(&self, mandate: Mandate) -> Error {
        let now = self.raft.server_metrics().borrow_watched().clone();
        match now.state == ServerState::Leader && *now.vote.leader_id() == mandate.leadership {
            true => Error::Unavailable("the leader has not heard from a majority".into()),
            false => Error::NotLeader,
        }
    }

    pub fn has_vote(&self) -> bool {
        self.raft.voter_ids().any(|id| id == self.post.id)
    }

    pub fn voters(&self) -> usize {
        self.raft.voter_ids().count()
    }

    /// Of a master that has no term of its own.
    pub fn role(&self) -> Role {
        let (leader, heard) = *lock(&self.contact);
        let leader = leader.filter(|id| *id != self.post.id && heard.elapsed() < LEADER_SILENCE);
        match (leader, self.voters()) {
            (Some(id), _) => Role::Following(self.post.address(id, &Member::default())),
            _ if !self.has_vote() => Role::Outside,
            (None, masters @ 2..) if heard.elapsed() >= NO_MAJORITY_AFTER => Role::Outvoted { masters },
            (None, _) => Role::Electing,
        }
    }

    pub async fn stop(&self) {
        self.raft.shutdown().await.ok();
    }
}

/// The log begins after what the names already hold, so a master that joins is always sent them whole.
async fn begin_log(names: &Names, log: &mut Log, id: MasterId, me: &Member) -> Result<()> {
    names.found()?;
    let vote = VoteOf::<Types>::new(1, id);
    log.save_vote(&vote).await.map_err(failed)?;
    let applied = Some(LogId::new(*vote.leader_id(), 0));
    let members = Membership::new(vec![BTreeSet::from([id])], BTreeMap::from([(id, me.clone())])).map_err(failed)?;
    // Workers may have seen terms that a backup knows nothing of, but not one for each second since 1970.
    let term = if names.keeps_strays()? { wall_clock_ms() / 1000 } else { 0 };
    let position =
        Position { applied, membership: StoredMembership::new(applied, members), term, lineage: rand::random() };
    names.follow(&[], position.encode()?, Durability::Immediate).map(drop)
}

fn failed(error: impl fmt::Display) -> Error {
    Error::Io(format!("the master's log has failed: {error}"))
}
