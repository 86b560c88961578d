//! The names as the replicated log's state machine. They are their own snapshot: to make one is
//! to sync them, and to send one is to read them as they are.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta, StoredMembership};
use redb::Durability;
use serde::{Deserialize, Serialize};

use super::{Decided, Proposal, Types};
use crate::error::Result;
use crate::names::{Entry, Image, Names};

/// Bounds the work that a restart does again.
const SYNC_INTERVAL: Duration = Duration::from_secs(1);

/// Stored with the names, in the same transactions.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    pub applied: Option<LogIdOf<Types>>,
    pub membership: StoredMembershipOf<Types>,
    /// The only one whose commands count.
    pub term: u64,
    /// Drawn when a log is begun. Masters of two lineages must never share one.
    pub lineage: u64,
}

pub(super) type State = (Position, Image);

#[derive(Clone)]
pub(super) struct Machine {
    names: Arc<Names>,
    synced: Instant,
}

impl Position {
    pub fn of(names: &Names) -> Result<Option<Position>> {
        Position::decode(names.position()?)
    }

    fn decode(stored: Option<Bytes>) -> Result<Option<Position>> {
        Ok(stored.map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    pub fn encode(&self) -> Result<Bytes> {
        Ok(postcard::to_stdvec(self)?.into())
    }

    pub fn snapshot(self, image: Image) -> SnapshotOf<Types, State> {
        let meta = SnapshotMeta { last_log_id: self.applied, last_membership: self.membership.clone() };
        Snapshot { meta, snapshot: (self, image) }
    }
}

impl Machine {
    pub fn new(names: Arc<Names>) -> Machine {
        Machine { names, synced: Instant::now() }
    }

    async fn with_names<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Names) -> Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let names = self.names.clone();
        Ok(tokio::task::spawn_blocking(move || work(&names)).await??)
    }
}

fn follow(names: &Names, entry: EntryOf<Types>, durability: Durability) -> Result<Decided> {
    let mut position = Position { applied: Some(entry.log_id), ..Position::of(names)?.unwrap_or_default() };
    let mut commands: Option<Vec<Entry>> = None;
    match entry.payload {
        EntryPayload::Membership(members) => position.membership = StoredMembership::new(position.applied, members),
        EntryPayload::Normal(Proposal::BeginTerm) => position.term += 1,
        EntryPayload::Normal(Proposal::Commands { term, entries }) if term == position.term => {
            commands = Some(postcard::from_bytes(&entries)?);
        }
        EntryPayload::Normal(Proposal::Commands { .. }) | EntryPayload::Blank => {}
    }
    let applied = names.follow(commands.as_deref().unwrap_or_default(), position.encode()?, durability)?;
    Ok(Decided { term: position.term, applied: commands.map(|_| applied) })
}

/// The log may be cut up to what this gives, so all of that is synced first.
fn snapshot(names: &Names) -> Result<Option<SnapshotOf<Types, State>>> {
    let (position, image) = names.image()?;
    names.apply(&[])?;
    Ok(Position::decode(position)?.map(|position| position.snapshot(image)))
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = State;
    type SnapshotBuilder = Machine;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let position = Position::of(&self.names)?.unwrap_or_default();
        Ok((position.applied, position.membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let mut durability = Durability::None;
            if self.synced.elapsed() >= SYNC_INTERVAL {
                (durability, self.synced) = (Durability::Immediate, Instant::now());
            }
            let decided = self.with_names(move |names| follow(names, entry, durability)).await?;
            if let Some(responder) = responder {
                responder.send(decided);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Machine {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (position, image): State) -> io::Result<()> {
        self.with_names(move |names| names.install(Some(position.encode()?), image)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, State>>> {
        self.with_names(snapshot).await
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = State;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, State>> {
        let empty = || Position::default().snapshot(Box::new(std::iter::empty()));
        Ok(self.with_names(snapshot).await?.unwrap_or_else(empty))
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;
    use crate::consensus::log::Log;
    use crate::ids::{ClusterId, MasterId};
    use crate::names::{Command, Sharing, User};
    use crate::net::block_on;

    struct OnDisk;

    impl StoreBuilder<Types, Log, Machine, TempDir> for OnDisk {
        async fn build(&self) -> Result<(TempDir, Log, Machine), StorageError<Types>> {
            let dir = tempfile::tempdir().unwrap();
            let machine = Machine::new(Names::open(dir.path(), Sharing::OneProcess).unwrap().into());
            let (_, log) = Log::open(dir.path()).unwrap();
            Ok((dir, log, machine))
        }
    }

    #[test]
    fn the_log_and_the_names_pass_openrafts_storage_suite() {
        block_on(Suite::test_all(OnDisk)).unwrap();
    }

    #[test]
    fn the_commands_of_an_earlier_term_change_nothing() {
        let (_dir, _, Machine { names, .. }) = block_on(OnDisk.build()).unwrap();
        let found = [Entry::now(User::admin(), None, Command::Found { cluster: ClusterId(1) })];
        let commands = |term| Proposal::Commands { term, entries: postcard::to_stdvec(&found[..]).unwrap().into() };
        let decide = |index, proposal| {
            let log_id = openraft::testing::log_id::<Types>(1, MasterId(1), index);
            follow(&names, EntryOf::<Types> { log_id, payload: EntryPayload::Normal(proposal) }, Durability::None)
                .unwrap()
        };
        assert_eq!([1, 2].map(|index| decide(index, Proposal::BeginTerm).term), [1, 2]);
        assert!(decide(3, commands(1)).applied.is_none() && !names.is_founded().unwrap());
        assert!(decide(4, commands(2)).applied.is_some() && names.is_founded().unwrap());
    }
}
