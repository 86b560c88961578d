//! What masters say to each other, both ends. A message names the id that it is for, so a stranger
//! at a master's address can neither vote nor be counted as having an entry.

use std::collections::BTreeMap;
use std::io::{BufReader, Seek};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use futures::StreamExt;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{AppendEntriesRequest, AppendError, AppendResult, SnapshotResponse, VoteRequest, VoteResponse};
use openraft::type_config::alias::{LogIdOf, SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tonic::{Response, Status, Streaming};

use super::machine::{Position, State};
use super::{Consensus, Types};
use crate::error::{Error, Result};
use crate::ids::MasterId;
use crate::names::{User, read_image, write_page};
use crate::net::generated::consensus_client::ConsensusClient;
use crate::net::generated::consensus_server;
use crate::net::{Frame, Peers, block_on, lock, page_frames, received, reply};
use crate::protocol::Member;

#[derive(Serialize, Deserialize)]
struct Letter<T> {
    from: (MasterId, Member),
    /// Nobody in particular, for a greeting.
    to: Option<MasterId>,
    message: T,
}

/// With the type of its reply.
#[derive(Serialize, Deserialize)]
enum Message {
    /// [`Card`]
    Greet,
    /// [`Appended`]
    Append(AppendEntriesRequest<Types>),
    /// [`VoteResponse`], like the next.
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Card {
    pub id: MasterId,
    pub member: Member,
    /// `None` for a master that has no log yet.
    pub lineage: Option<u64>,
}

#[derive(Serialize, Deserialize)]
enum Appended {
    Through(Option<LogIdOf<Types>>),
    Conflict(LogIdOf<Types>),
    HigherVote(VoteOf<Types>),
}

#[derive(Clone)]
pub(super) struct Post {
    pub id: MasterId,
    pub me: Member,
    pub peers: Arc<Peers>,
    /// Where each master last said that it is. The log may still have an older address.
    pub addresses: Arc<Mutex<BTreeMap<MasterId, Member>>>,
}

pub(super) struct Line {
    post: Post,
    to: MasterId,
    logged: Member,
}

impl Post {
    pub fn address(&self, id: MasterId, logged: &Member) -> Member {
        lock(&self.addresses).get(&id).unwrap_or(logged).clone()
    }

    pub async fn greet(&self, url: &str) -> Result<Card> {
        let card: Card = self.send(url, None, Message::Greet).await?;
        lock(&self.addresses).insert(card.id, card.member.clone());
        Ok(card)
    }

    async fn send<T: DeserializeOwned>(&self, url: &str, to: Option<MasterId>, message: Message) -> Result<T> {
        let request = self.peers.request(self.letter(to, message));
        received(url, ConsensusClient::new(self.peers.channel(url)?).call(request).await)?.message()?
    }

    fn letter(&self, to: Option<MasterId>, message: impl Serialize) -> Frame {
        Frame::of(&Letter { from: (self.id, self.me.clone()), to, message })
    }

    fn open<T: DeserializeOwned>(&self, frame: &Frame) -> Result<(MasterId, T)> {
        let Letter { from: (sender, address), to, message } = frame.message()?;
        if to.is_some_and(|to| to != self.id) {
            return Err(Error::Unavailable(format!("{} is now another master", self.me.url)));
        }
        lock(&self.addresses).insert(sender, address);
        Ok((sender, message))
    }
}

impl RaftNetworkFactory<Types> for Post {
    type Network = Line;

    async fn new_client(&mut self, to: MasterId, logged: &Member) -> Line {
        Line { post: self.clone(), to, logged: logged.clone() }
    }
}

impl Line {
    fn url(&self) -> String {
        self.post.address(self.to, &self.logged).url
    }

    async fn send<T: DeserializeOwned>(&self, message: Message) -> Result<T, RPCError<Types>> {
        Ok(self.post.send(&self.url(), Some(self.to), message).await.map_err(|error| Unreachable::new(&error))?)
    }
}

impl RaftNetworkV2<Types> for Line {
    type SnapshotData = State;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        Ok(match self.send(Message::Append(request)).await? {
            Appended::Through(last) => Ok(last),
            Appended::Conflict(log_id) => Err(AppendError::Conflict { log_id, hint: None }),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote)),
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send(Message::Vote(request)).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send(Message::PreVote(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, State>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let ((position, image), url, peers) = (snapshot.snapshot, self.url(), &self.post.peers);
        let frames =
            futures::stream::iter([self.post.letter(Some(self.to), (vote, position))]).chain(page_frames(image));
        let request = peers.request(frames);
        let sent = async {
            received(&url, ConsensusClient::new(peers.channel(&url)?).install(request).await)?.message::<Result<_>>()?
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            outcome = sent => outcome.map_err(|error: Error| Unreachable::new(&error).into()),
        }
    }
}

fn stopped(error: impl std::fmt::Display) -> Error {
    Error::Unavailable(format!("the master has stopped: {error}"))
}

impl Consensus {
    async fn hear(&self, frame: &Frame) -> Result<Frame> {
        let (sender, message) = self.post.open(frame)?;
        Ok(match message {
            Message::Greet => {
                let lineage = Position::of(&self.names)?.map(|position| position.lineage);
                reply(Ok(Card { id: self.post.id, member: self.post.me.clone(), lineage }))
            }
            Message::Append(request) => {
                let appended = match self.raft.append_entries(request).await.map_err(stopped)? {
                    Ok(last) => Appended::Through(last),
                    Err(AppendError::Conflict { log_id, .. }) => Appended::Conflict(log_id),
                    Err(AppendError::HigherVote(vote)) => Appended::HigherVote(vote),
                };
                if !matches!(appended, Appended::HigherVote(_)) {
                    *lock(&self.contact) = (Some(sender), Instant::now());
                }
                reply(Ok(appended))
            }
            Message::Vote(request) => reply(self.raft.vote(request).await.map_err(stopped)),
            Message::PreVote(request) => reply(self.raft.pre_vote(request).await.map_err(stopped)),
        })
    }

    /// It goes to a file first, so that one which is cut off never reaches the names.
    fn receive(&self, mut frames: Streaming<Frame>) -> Result<SnapshotResponse<Types>> {
        let cut = || Error::Unavailable("the snapshot was cut short".into());
        let mut next = || block_on(frames.message()).ok().flatten().ok_or_else(cut);
        let (_, (vote, position)): (_, (VoteOf<Types>, Position)) = self.post.open(&next()?)?;
        let mut file = tempfile::tempfile_in(&self.dir).map_err(Error::at(&self.dir))?;
        loop {
            let page = next()?.replied_data()?;
            write_page(&page, &mut file).map_err(Error::at(&self.dir))?;
            if page.is_empty() {
                break;
            }
        }
        file.rewind().map_err(Error::at(&self.dir))?;
        let snapshot = position.snapshot(read_image(BufReader::new(file)));
        block_on(self.raft.install_full_snapshot(vote, snapshot)).map_err(stopped)
    }
}

/// Not even another administrator may speak as a master.
fn check_caller<T>(call: &tonic::Request<T>) -> Result<(), Status> {
    let is_master = call.extensions().get() == Some(&User::admin());
    if is_master { Ok(()) } else { Err(Status::permission_denied("only masters may make this call")) }
}

#[tonic::async_trait]
impl consensus_server::Consensus for Arc<Consensus> {
    async fn call(&self, call: tonic::Request<Frame>) -> Result<Response<Frame>, Status> {
        check_caller(&call)?;
        Ok(Response::new(self.hear(call.get_ref()).await.unwrap_or_else(|error| reply::<()>(Err(error)))))
    }

    async fn install(&self, call: tonic::Request<Streaming<Frame>>) -> Result<Response<Frame>, Status> {
        check_caller(&call)?;
        let consensus = self.clone();
        let outcome = tokio::task::spawn_blocking(move || consensus.receive(call.into_inner())).await;
        Ok(Response::new(reply(outcome.unwrap_or_else(|panic| Err(stopped(panic))))))
    }
}
