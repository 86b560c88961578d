//! Loads a running master, for tests/bench/store.py. It needs MAPFOLD_URL and MAPFOLD_TOKEN.
//!
//! ```text
//! name_node_load create CLIENTS FILES   empty files, each by a durable command of its own
//! name_node_load fill FILES             files of one block each; stores no data, and prints the blocks' ids
//! ```

use std::sync::Barrier;
use std::time::Instant;

use mapfold_storage::names::{Block, Command, FileData, Output};
use mapfold_storage::{BlockId, Result, Store, StorePath};

const FILES_PER_DIRECTORY: u64 = 1000;

fn connect() -> Result<Store> {
    let variable = |name| std::env::var(name).unwrap_or_default();
    Store::connect(&[variable("MAPFOLD_URL")], &variable("MAPFOLD_TOKEN"), None)
}

fn output(top: &str, index: u64, blocks: Vec<Block>) -> Result<Output> {
    let path = format!("/{top}/day-{:05}/part-{index:08}.parquet", index / FILES_PER_DIRECTORY).parse()?;
    Ok(Output { path, file: Some(FileData { replication: 3, blocks, details: Vec::new() }), replace: false })
}

/// Each client has its own connection and waits for each answer. Prints creates a second.
fn create(clients: u64, files: u64) -> Result<()> {
    let stores = (0..clients).map(|_| connect()).collect::<Result<Vec<_>>>()?;
    let (top, start) = (format!("create-{}", std::process::id()), Barrier::new(clients as usize + 1));
    let client = |first: u64| {
        start.wait();
        (first..files).step_by(clients as usize).try_for_each(|index| {
            stores[first as usize]
                .run(Command::Publish { lease: None, outputs: vec![output(&top, index, Vec::new())?] })
        })
    };
    std::thread::scope(|threads| {
        let running: Vec<_> = (0..clients).map(|first| threads.spawn(move || client(first))).collect();
        start.wait();
        let started = Instant::now();
        running.into_iter().try_for_each(|thread| thread.join().expect("a client does not panic"))?;
        println!("{:.0}", files as f64 / started.elapsed().as_secs_f64());
        Ok(())
    })
}

fn fill(files: u64) -> Result<()> {
    let store = connect()?;
    for first in (0..files).step_by(FILES_PER_DIRECTORY as usize) {
        let lease = store.lease(&StorePath::root(), false)?;
        let block = || Block { id: BlockId { lease: lease.id(), serial: rand::random() }, len: 64 << 20 };
        let outputs = (first..files.min(first + FILES_PER_DIRECTORY)).map(|index| output("fill", index, vec![block()]));
        let outputs: Vec<Output> = outputs.collect::<Result<_>>()?;
        let ids = outputs.iter().flat_map(|output| &output.file).map(|file| format!("{}\n", file.blocks[0].id));
        print!("{}", ids.collect::<String>());
        lease.publish(outputs)?;
    }
    Ok(())
}

fn main() -> std::result::Result<(), Box<dyn std::error::Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, clients, files] if mode == "create" => Ok(create(clients.parse()?, files.parse()?)?),
        [mode, files] if mode == "fill" => Ok(fill(files.parse()?)?),
        _ => Err("usage: name_node_load create CLIENTS FILES | fill FILES".into()),
    }
}
