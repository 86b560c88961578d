//! The master: a name node for as long as it runs, and an engine for each term in which it leads.

use std::convert::Infallible;
use std::path::Path;

use std::time::Duration;

use mapfold_storage::protocol::{Member, Role};
use mapfold_storage::{Authenticator, NameNode, NameNodeOptions, Result, Term};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tonic::service::Routes;

use super::config::{self, MasterConfig};
use super::door::{Door, Office};
use super::{Lifetime, announce, blocking, engine_failed, failed_to, machine, run, stop_request};
use crate::cluster::tracker_service;
use crate::tables::Storage;
use crate::{Engine, flight, web};

const DRAINING_INTERVAL: Duration = Duration::from_millis(250);
const NAMES: &str = "names";

pub fn master(file: &Path, lifetime: Lifetime) -> Result<()> {
    let config = MasterConfig::load(file)?;

    let ports = config.ports().open()?;
    let name_node = NameNode::open(NameNodeOptions {
        dir: config.dir.join(NAMES),
        settings: config.store.clone(),
        member: Member { url: ports.url.clone(), web: Some(ports.web_url.clone()) },
        join: config.join.clone(),
        token: config.token.clone(),
        worker_token: config.worker_token.clone(),
    })?;
    let (door, url) = (Door::new(&ports.url, name_node.standing()), ports.url.clone());
    let (latest, behind, standing) = (watch::Sender::new(config), door.clone(), name_node.standing());
    let lead = move || match (behind.office(), &standing.borrow().role) {
        (Some(office), _) => web::Lead::Leading(office.engine),
        (None, Role::Following(leader)) => web::Lead::Following { leader_web: leader.web.clone() },
        (None, _) => web::Lead::Following { leader_web: None },
    };
    let pages = web::Site::master(&ports.web_url, name_node.authenticator(), lead).open();
    run(async {
        let stopped = stop_request(lifetime)?;
        // By custom this asks for a reload. The file is watched anyway, so it need only do no harm.
        let _hangups = signal(SignalKind::hangup()).map_err(failed_to("catch SIGHUP"))?;
        announce(&url, &ports.web_url);
        let reconfigure = |new: MasterConfig| {
            latest.send_if_modified(|config| config.take_changeable(new));
            Ok(())
        };
        let outcome = tokio::select! {
            failed = ports.serve(door.behind(name_node.routes()), pages) => failed,
            Err(failure) = lead_each_term(&name_node, &door, &latest, &url) => Err(failure),
            failure = name_node.failed() => Err(failure),
            never = config::follow(file, MasterConfig::load, reconfigure) => match never {},
            () = stopped => Ok(()),
        };
        name_node.resign();
        outcome.and(vacate(&door).await)
    })
}

/// Makes `dir` that of a lone master with the names in `backup`.
pub fn restore(backup: &Path, dir: &Path) -> Result<()> {
    mapfold_storage::restore(backup, &dir.join(NAMES))
}

async fn lead_each_term(
    name_node: &NameNode,
    door: &Door,
    latest: &watch::Sender<MasterConfig>,
    url: &str,
) -> Result<Infallible> {
    let mut last = 0;
    loop {
        let (term, mut configs) = (name_node.term_after(last).await, latest.subscribe());
        last = term.number();
        let (config, auth, url) = (configs.borrow_and_update().clone(), name_node.authenticator(), url.to_owned());
        let office = blocking(move || take_office(term, &config, auth, &url)).await?;
        door.set_office(Some(office.clone()));
        loop {
            tokio::select! {
                _ = office.term.ended() => break,
                Ok(()) = configs.changed() => configs.borrow().apply(&office.engine)?,
                () = tokio::time::sleep(DRAINING_INTERVAL) => follow_draining(office.clone()).await?,
            }
        }
        drop(office);
        vacate(door).await?;
    }
}

fn take_office(term: Term, config: &MasterConfig, auth: Authenticator, url: &str) -> Result<Office> {
    let storage = Storage::on(term.store()?, config.local_files());
    let engine = Engine::master(storage, machine()?.scatter).map_err(engine_failed)?;
    config.apply(&engine)?;
    engine.coordinator().set_url(url);
    engine.lead().unwrap_or_else(|error| tracing::warn!("the running jobs were not taken over: {error}"));

    let routes = Routes::new(tracker_service(&engine, auth.clone())?);
    Ok(Office { routes: flight::add_routes(routes, engine.clone(), auth), term, engine })
}

/// The term must have ended, so that the statements which stop here give up nothing that the next leader needs.
async fn vacate(door: &Door) -> Result<()> {
    let office = door.set_office(None);
    blocking(move || {
        office.into_iter().for_each(|office| office.engine.depose());
        Ok(())
    })
    .await
}

/// A worker whose data node is draining gets no new tasks.
async fn follow_draining(Office { term, engine, .. }: Office) -> Result<()> {
    blocking(move || {
        let nodes = term.nodes().into_iter();
        engine.set_draining(nodes.filter(|node| node.draining && node.is_live).map(|node| node.address.url).collect());
        Ok(())
    })
    .await
}
