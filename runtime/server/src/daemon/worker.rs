//! The worker: a data node and a task tracker behind one port.

use mapfold_storage::{Authenticator, DataNode, DataNodeOptions, Error, Result};

use super::config::WorkerConfig;
use super::{Lifetime, announce, blocking, machine, run, stop_request};
use crate::cluster::{TaskTracker, TaskTrackerOptions};
use crate::web::Site;

pub fn worker(config: WorkerConfig, lifetime: Lifetime) -> Result<()> {
    let (machine, ports) = (machine()?, config.ports().open()?);
    let (url, web, data_dir) = (ports.url.clone(), ports.web_url.clone(), config.dir.join("data"));
    let auth = Authenticator::of_one_token(&config.token);
    run(async {
        let stopped = stop_request(lifetime)?;
        // It comes first, as it finds out whether another worker is using the directory.
        let node = DataNode::open(DataNodeOptions {
            dir: data_dir.clone(),
            url: url.clone(),
            rack: config.rack.clone(),
            masters: config.masters.clone(),
            token: config.token.clone(),
            keep_free: config.keep_free.map(|size| size.0),
        })?;
        let tracker = TaskTracker::new(TaskTrackerOptions {
            dir: config.dir.join("tasks"),
            data_dir,
            url: url.clone(),
            rack: config.rack,
            masters: config.masters,
            token: config.token,
            memory: config.memory.map_or(machine.memory, |size| size.0),
            slots: config.slots.map_or(machine.slots, Into::into),
            allow_paths: config.allow_paths,
        });
        let (running, pages) = (node.clone(), Site::worker(&ports.web_url, auth, node.clone(), &tracker).open());
        let outcome = tokio::select! {
            failed = ports.serve(node.routes().add_service(tracker.shuffle_service()), pages) => failed,
            refused = blocking(move || running.run()) => refused,
            refused = tracker.run(|| announce(&url, &web)) => {
                refused.map_err(|error| error.downcast().unwrap_or_else(|error| Error::Io(error.to_string())))
            }
            () = stopped => Ok(()),
        };
        node.stop();
        outcome.map_err(|error| match error {
            Error::BadToken => {
                Error::Invalid("the masters refuse this worker: its token is not their worker_token".into())
            }
            error => error,
        })
    })
}
