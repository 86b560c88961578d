//! The clock, the machines and the faults.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::blocks::Blocks;
use crate::jobs::Jobs;
use crate::tasks::TaskTracker;

const FAULTS_END: Duration = Duration::from_secs(60);
/// By then every cut has healed, every machine is back, and the trackers have noticed.
pub const CALM: Duration = Duration::from_secs(120);
const GIVE_UP: Duration = Duration::from_secs(900);

type Happening = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Duration,
    pub random: StdRng,
    pub machines: Vec<Machine>,
    pub jobs: Jobs,
    pub blocks: Blocks,
    pub tally: BTreeMap<&'static str, u64>,
    /// A hash of all that has been told.
    pub story: u64,
    is_loud: bool,
    future: BTreeMap<(Duration, u64), Happening>,
    planned: u64,
}

pub struct Machine {
    pub rack: u32,
    pub is_up: bool,
    /// Nothing reaches it or leaves it before this time.
    pub cut_until: Duration,
    pub slowness: u32,
    pub tracker: TaskTracker,
}

impl World {
    pub fn run(seed: u64, is_loud: bool) -> World {
        let mut random = StdRng::seed_from_u64(seed);
        let (count, racks) = (random.random_range(3..8), random.random_range(1..4));
        let machine = |index: u32| Machine {
            rack: index % racks,
            is_up: true,
            cut_until: Duration::ZERO,
            slowness: 1,
            tracker: TaskTracker::new(random.random_range(1..4)),
        };
        let machines: Vec<Machine> = (0..count).map(machine).collect();
        let mut world = World {
            now: Duration::ZERO,
            blocks: Blocks::new(machines.len(), seed),
            jobs: Jobs::new(machines.len()),
            random,
            machines,
            tally: BTreeMap::new(),
            story: 0,
            is_loud,
            future: BTreeMap::new(),
            planned: 0,
        };
        world.start_blocks();
        world.start_jobs();
        world.repeat_in_storm(8000, World::fault);
        while world.now < CALM + Duration::from_secs(2) || !world.jobs_are_over() || !world.blocks_have_healed() {
            assert!(world.now < GIVE_UP, "not settled; jobs are over: {}", world.jobs_are_over());
            let until = world.now + Duration::from_secs(1);
            while let Some(next) = world.future.first_entry().filter(|next| next.key().0 <= until) {
                world.now = next.key().0;
                next.remove()(&mut world);
            }
            world.now = until;
        }
        world.check_usage();
        world
    }

    pub fn at(&mut self, time: Duration, happening: impl FnOnce(&mut World) + 'static) {
        self.planned += 1;
        self.future.insert((time.max(self.now), self.planned), Box::new(happening));
    }

    pub fn fresh_name(&mut self) -> u64 {
        self.planned += 1;
        self.planned
    }

    pub fn after(&mut self, milliseconds: u64, happening: impl FnOnce(&mut World) + 'static) {
        self.at(self.now + Duration::from_millis(milliseconds), happening);
    }

    pub fn within(&mut self, milliseconds: u64, happening: impl FnOnce(&mut World) + 'static) {
        let delay = self.random.random_range(1..=milliseconds);
        self.after(delay, happening);
    }

    /// Again and again, up to so many milliseconds apart, until the faults end.
    pub fn repeat_in_storm(&mut self, milliseconds: u64, happening: fn(&mut World)) {
        self.within(milliseconds, move |world| {
            if world.now < FAULTS_END {
                happening(world);
                world.repeat_in_storm(milliseconds, happening);
            }
        });
    }

    pub fn is_unlucky(&mut self, chance: f64) -> bool {
        self.now < FAULTS_END && self.random.random_bool(chance)
    }

    pub fn reaches(&self, machine: usize) -> bool {
        self.machines[machine].is_up && self.machines[machine].cut_until <= self.now
    }

    pub fn tell(&mut self, what: &'static str, detail: impl Debug) {
        *self.tally.entry(what).or_default() += 1;
        let (line, mut hasher) = (format!("{:9.3?} {what} {detail:?}", self.now), DefaultHasher::new());
        (self.story, &line).hash(&mut hasher);
        self.story = hasher.finish();
        if self.is_loud {
            println!("{line}");
        }
    }

    fn fault(&mut self) {
        let index = self.random.random_range(0..self.machines.len());
        let span = self.random.random_range(100..25_000);
        match self.random.random_range(0..9) {
            _ if !self.reaches(index) => {}
            0..3 => {
                self.tell("crash", (index, span));
                self.machines[index].is_up = false;
                self.crash_tracker(index);
                self.crash_data_node(index);
                self.after(span, move |world| {
                    world.machines[index].is_up = true;
                    world.connect(index);
                });
            }
            3 | 4 => {
                self.tell("cut", (index, span));
                self.machines[index].cut_until = self.now + Duration::from_millis(span);
            }
            5 => {
                self.tell("slow", (index, span));
                self.machines[index].slowness = 10;
                self.after(span, move |world| world.machines[index].slowness = 1);
            }
            6 => {
                self.drain(index, true);
                self.after(span, move |world| world.drain(index, false));
            }
            7 => {
                self.restart_name_node();
                self.change_job_tracker();
            }
            _ => self.corrupt_replicas(index),
        }
    }

    fn drain(&mut self, index: usize, draining: bool) {
        self.tell("drain", (index, draining));
        self.drain_tracker(index, draining);
        self.drain_data_node(index, draining);
    }
}
