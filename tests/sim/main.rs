//! Drives the real job tracker and name node with a fake clock, network and machines. A seed decides
//! everything: a spell of faults with the safety rules checked at each step, then calm, in which all
//! jobs must end and all blocks heal.
//!
//! `SIM_SEED=17 cargo test -p mapfold-sim -- --nocapture` replays one seed and prints its story.
//! `SIM_SEEDS=5000` tries more, starting at `SIM_SEED`.

mod blocks;
mod jobs;
mod tasks;
mod world;

use std::collections::BTreeMap;

use world::World;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

#[test]
fn every_seed_is_safe_and_then_settles() {
    let (first, count) = (setting("SIM_SEED"), setting("SIM_SEEDS"));
    let is_replay = first.is_some() && count.is_none();
    let mut tally = BTreeMap::<&str, u64>::new();
    for seed in (first.unwrap_or(0)..).take(count.unwrap_or(if is_replay { 1 } else { 60 }) as usize) {
        let world = std::panic::catch_unwind(|| World::run(seed, is_replay));
        let world = world.unwrap_or_else(|_| panic!("replay this with SIM_SEED={seed}"));
        world.tally.into_iter().for_each(|(what, times)| *tally.entry(what).or_default() += times);
    }
    println!("{tally:#?}");
    for rare in [
        "backup",
        "redo",
        "input lost",
        "hung",
        "dismissed",
        "block copied",
        "over quota",
        "deposed leader would delete",
        "job finished",
        "output adopted",
        "running attempt adopted",
    ] {
        assert!(is_replay || tally.contains_key(rare), "no seed had this happen: {rare}");
    }
}

#[test]
fn a_seed_always_tells_the_same_story() {
    for seed in 0..3 {
        assert_eq!(World::run(seed, false).story, World::run(seed, false).story);
    }
}
