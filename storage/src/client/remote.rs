//! The store as a cluster. Rides out a change of leader and the loss of data nodes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::{Backend, Hold, Pin};
use crate::access::Credential;
use crate::data_node::node_id;
use crate::disk::{Disk, Replica};
use crate::error::{Error, Result};
use crate::ids::{BlockId, LeaseId, LogIndex, NodeId, PinId, RequestId};
use crate::masters::Masters;
use crate::name_node::Reign;
use crate::names::{Answer, Block, Command, Names, Query, User};
use crate::net::{FRAME_BYTES, Frame, Peers, lock};
use crate::protocol::{Address, Census, MasterStatus, NodeStatus, Placement, ReadRequest, Request, Welcome};
use crate::settings::Settings;

/// Long enough for a master to restart.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Remote {
    link: Arc<Link>,
    settings: Settings,
    beside: Option<(NodeId, Disk)>,
    /// Opens every block. A client without it has the permits that came with what it has listed.
    worker_token: Option<String>,
    permits: Mutex<HashMap<BlockId, String>>,
    /// Dropping it ends the thread that renews leases and pins.
    _renewer: mpsc::Sender<()>,
}

enum Line {
    Network(Masters),
    /// The leader's own client, which never turns to another master. The connections are to data nodes.
    Within(Arc<Reign>, Peers),
}

struct Link {
    line: Line,
    /// A task has nobody to tell that there is no majority, and does better to wait for one.
    awaits_majority: bool,
    leases: Mutex<BTreeSet<LeaseId>>,
    pins: Mutex<BTreeMap<PinId, LogIndex>>,
}

enum Held {
    Lease(Arc<Link>, LeaseId),
    Pin(Arc<Link>, PinId),
}

impl Drop for Held {
    fn drop(&mut self) {
        match self {
            Held::Lease(link, id) => drop(lock(&link.leases).remove(id)),
            Held::Pin(link, id) => {
                lock(&link.pins).remove(id);
                let _ = link.ask::<()>(&Request::Unpin(*id));
            }
        }
    }
}

impl Link {
    fn new(line: Line, awaits_majority: bool) -> Arc<Link> {
        Arc::new(Link { line, awaits_majority, leases: Mutex::default(), pins: Mutex::default() })
    }

    fn peers(&self) -> &Peers {
        match &self.line {
            Line::Network(masters) => masters.peers(),
            Line::Within(_, peers) => peers,
        }
    }

    fn ask<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        match &self.line {
            Line::Network(masters) => masters.ask(request).map_err(|error| match error {
                Error::NoMajority { .. } if self.awaits_majority => Error::Unavailable(error.to_string()),
                error => error,
            }),
            Line::Within(reign, _) => reign.answer(&User::admin(), request.clone())?.message()?,
        }
    }

    fn insist<T: DeserializeOwned>(&self, request: &Request) -> Result<T> {
        patiently(|| self.ask(request))
    }

    fn renew(&self) {
        let leases = Vec::from_iter(lock(&self.leases).clone());
        let pins = Vec::from_iter(lock(&self.pins).clone());
        if !leases.is_empty() || !pins.is_empty() {
            let _ = self.ask::<()>(&Request::Renew { leases, pins });
        }
    }
}

fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let (started, mut pause) = (Instant::now(), Duration::from_millis(10));
    loop {
        match attempt() {
            Err(Error::Unavailable(_)) if started.elapsed() < PATIENCE => thread::sleep(pause),
            outcome => return outcome,
        }
        pause = (pause * 2).min(Duration::from_millis(250));
    }
}

impl Remote {
    pub fn connect(masters: &[String], credential: &Credential, beside: Option<&Path>) -> Result<Remote> {
        if masters.is_empty() {
            return Err(Error::Invalid("no master's URL is given".into()));
        }
        let link = Link::new(Line::Network(Masters::watch(masters, Peers::with(credential)?.into())), beside.is_some());
        // A person is told at once that no master answers, but a leader that has just gone is waited for.
        if let (Line::Network(masters), None) = (&link.line, beside) {
            crate::net::block_on(masters.leader())?;
        }
        let welcome = link.insist(&Request::Hello)?;
        Remote::new(link, welcome, beside)
    }

    pub fn within(reign: Arc<Reign>) -> Result<Remote> {
        let welcome = reign.welcome.clone();
        Remote::new(Link::new(Line::Within(reign, Peers::new("")?), false), welcome, None)
    }

    fn new(link: Arc<Link>, Welcome { settings, worker_token, .. }: Welcome, beside: Option<&Path>) -> Result<Remote> {
        let beside = beside.map(|dir| Disk::open(dir, None).and_then(|d| Ok((node_id(dir)?, d))));
        let (renewer, dropped) = mpsc::channel();
        let (renewing, interval) = (link.clone(), settings.lease / 8);
        thread::spawn(move || {
            while dropped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                renewing.renew();
            }
        });
        Ok(Remote {
            link,
            settings,
            beside: beside.transpose()?,
            worker_token,
            permits: Mutex::default(),
            _renewer: renewer,
        })
    }

    fn pass(&self, block: BlockId) -> Result<String> {
        let pass = self.worker_token.clone().or_else(|| lock(&self.permits).get(&block).cloned());
        pass.ok_or_else(|| Error::Denied(format!("block {block} is not of a file that this user has listed")))
    }

    /// Replaces each node that fails, for as long as there are others.
    fn replicate(&self, block: Block, data: &Bytes, wanted: &mut Placement) -> Result<()> {
        wanted.failed.clear();
        let mut failure = Error::Unavailable("no data node is live".into());
        while wanted.stored.len() < wanted.replication.into() {
            let (pipeline, permit): (Vec<Address>, String) =
                self.link.ask(&Request::Place(block.id, wanted.clone()))?;
            if pipeline.is_empty() {
                // Fewer replicas will do for lack of nodes, but not for lack of room.
                let is_full = matches!(failure, Error::DiskFull { .. });
                return if is_full || wanted.stored.is_empty() { Err(failure) } else { Ok(()) };
            }
            let outlet = self.link.peers().write(&permit, block, &pipeline);
            for piece in data.chunks(FRAME_BYTES) {
                if !outlet.send(Frame::default().carrying(data.slice_ref(piece))) {
                    break;
                }
            }
            for (node, outcome) in outlet.finish() {
                match outcome {
                    Ok(()) => wanted.stored.push(node),
                    Err(error) => {
                        wanted.failed.push(node);
                        if !matches!(failure, Error::DiskFull { .. }) {
                            failure = error;
                        }
                    }
                }
            }
        }
        Ok(())
    }
}

impl Backend for Remote {
    fn settings(&self) -> &Settings {
        &self.settings
    }

    fn run(&self, user: Option<User>, command: Command) -> Result<()> {
        let unsure = "hint: the change is made whole or not at all; look once there is a leader";
        let outcome = self.link.insist(&Request::Run(RequestId::fresh(), user, command));
        outcome.map_err(|error| match (error, &self.link.line) {
            (error @ (Error::Unavailable(_) | Error::NoMajority { .. }), Line::Network(_)) => {
                Error::Unavailable(format!("{error}\n{unsure}"))
            }
            (error, _) => error,
        })
    }

    fn query(&self, user: Option<User>, query: Query) -> Result<Answer> {
        let (answer, permits): (Answer, Vec<(BlockId, String)>) = self.link.insist(&Request::Query(user, query))?;
        lock(&self.permits).extend(permits);
        Ok(answer)
    }

    fn pin(self: Arc<Self>, at: Option<LogIndex>) -> Result<Pin> {
        let id = PinId(rand::random());
        let at = match at {
            None => self.link.insist(&Request::Pin(id))?,
            Some(at) => self.link.insist(&Request::Renew { leases: Vec::new(), pins: vec![(id, at)] }).map(|()| at)?,
        };
        lock(&self.link.pins).insert(id, at);
        Ok(Pin { at, _hold: Box::new(Held::Pin(self.link.clone(), id)) })
    }

    fn hold_lease(self: Arc<Self>, lease: LeaseId) -> Result<Hold> {
        lock(&self.link.leases).insert(lease);
        Ok(Box::new(Held::Lease(self.link.clone(), lease)))
    }

    fn abandon(&self, lease: LeaseId) {
        let _ = self.link.ask::<()>(&Request::Run(RequestId::fresh(), None, Command::Abandon { lease }));
    }

    fn write_block(&self, id: BlockId, data: Bytes, replication: u8) -> Result<()> {
        let block = Block { id, len: data.len() as u64 };
        let mut wanted = Placement {
            len: block.len,
            replication,
            writer: self.beside.as_ref().map(|(node, _)| *node),
            stored: Vec::new(),
            failed: Vec::new(),
        };
        patiently(|| self.replicate(block, &data, &mut wanted))
    }

    fn local(&self, block: Block) -> Result<Replica> {
        self.beside.as_ref().ok_or(Error::NoReplica)?.1.replica(block)
    }

    fn locate(&self, blocks: Vec<BlockId>) -> Result<Vec<Vec<Address>>> {
        let mut found: Vec<Vec<Address>> = self.link.insist(&Request::Locate(blocks))?;
        // A replica that failed a direct read is thus read by its node too, which reports it.
        if let Some((beside, _)) = &self.beside {
            found.iter_mut().for_each(|all| all.sort_by_key(|address| address.node != *beside));
        }
        Ok(found)
    }

    fn fetch(&self, from: &Address, block: Block, range: Range<u64>) -> Result<Bytes> {
        self.link.peers().read(&self.pass(block.id)?, from, &ReadRequest { block, range })
    }

    fn verify(&self, on: &Address, block: Block) -> Result<()> {
        self.link.peers().verify(&self.pass(block.id)?, on, block)
    }

    fn nodes(&self) -> Result<Vec<NodeStatus>> {
        self.link.insist(&Request::Nodes)
    }

    fn census(&self) -> Result<Census> {
        self.link.insist(&Request::Census)
    }

    fn masters(&self) -> Result<Vec<MasterStatus>> {
        self.link.insist(&Request::Masters)
    }

    fn change_masters(&self, request: Request) -> Result<()> {
        self.link.insist(&request)
    }

    fn names(&self) -> Option<Arc<Names>> {
        None
    }
}
