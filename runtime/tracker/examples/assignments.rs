//! Measures the job tracker alone, on simulated clusters of growing size. docs/cluster.md gives the method.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use mapfold_tracker::*;

const SLOTS: usize = 8;
const WORKERS_PER_RACK: u32 = 40;
const JOBS: u64 = 10;
const TASKS: u64 = 1_000_000;
const HEARTBEAT: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Due {
    Heartbeat(WorkerId),
    End(AttemptId, WorkerId),
}

struct Simulation {
    tracker: JobTracker,
    now: Duration,
    future: BinaryHeap<Reverse<(Duration, Due)>>,
    /// Each worker's attempts, with when they started and will end.
    running: Vec<Vec<(AttemptId, Duration, Duration)>>,
    seed: u64,
    jobs_left: u64,
    events: u64,
    launches: u64,
    local: u64,
    /// Inside the tracker.
    spent: Duration,
}

impl Simulation {
    fn below(&mut self, limit: u32) -> u32 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.seed >> 33) as u32 % limit
    }

    fn step(&mut self, event: Event<()>) {
        let started = Instant::now();
        let commands = self.tracker.step(self.now, event);
        (self.spent, self.events) = (self.spent + started.elapsed(), self.events + 1);
        for command in commands {
            match command {
                Command::Launch { attempt, worker, locality, .. } => {
                    self.launches += 1;
                    self.local += u64::from(locality == Locality::Node);
                    let end = self.now + Duration::from_micros((500_000 + self.below(1_000_000)).into());
                    self.running[worker.0 as usize].push((attempt, self.now, end));
                    self.future.push(Reverse((end, Due::End(attempt, worker))));
                }
                Command::StageDone { job, .. } => {
                    self.jobs_left -= 1;
                    self.step(Event::JobClosed(job));
                }
                Command::Commit { .. } | Command::Kill { .. } => {}
                other => panic!("{other:?} without a fault"),
            }
        }
    }

    fn submit(&mut self, job: JobId, workers: u32) {
        self.step(Event::JobSubmitted {
            job,
            spec: JobSpec { user: format!("user-{}", job.0 % 4).into(), ..JobSpec::default() },
        });
        let task = |_| TaskSpec {
            near: (0..3).map(|_| WorkerId(self.below(workers))).collect(),
            bytes: 64 << 20,
            digest: None,
        };
        let tasks = (0..TASKS / JOBS).map(task).collect();
        self.step(Event::StageAdded {
            job,
            run: RunId(0),
            spec: StageSpec { kind: Kind::Map, reads: Vec::new(), tasks },
        });
    }

    fn next(&mut self) {
        if self.future.peek().is_some_and(|Reverse((time, _))| self.tracker.wake_at() <= *time) {
            self.now = self.now.max(self.tracker.wake_at());
            return self.step(Event::Tick);
        }
        let Reverse((now, due)) = self.future.pop().expect("heartbeats never end");
        self.now = now;
        match due {
            Due::End(attempt, worker) => {
                self.running[worker.0 as usize].retain(|(other, ..)| *other != attempt);
                self.step(Event::AttemptEnded {
                    attempt,
                    worker,
                    outcome: Ok(Success { fingerprint: 0, is_on_worker: true }),
                });
            }
            Due::Heartbeat(worker) => {
                let progress = |&(attempt, start, end): &(_, Duration, Duration)| {
                    (attempt, Progress { done: (now - start).div_duration_f32(end - start), pulse: now.as_secs() })
                };
                let attempts = self.running[worker.0 as usize].iter().map(progress).collect();
                self.future.push(Reverse((now + HEARTBEAT, Due::Heartbeat(worker))));
                self.step(Event::Heartbeat { worker, load: Load::default(), attempts });
            }
        }
    }
}

fn main() {
    println!("workers      tasks  assignments/s  ns/event  node-local");
    for workers in [40, 400, 4000] {
        let mut simulation = Simulation {
            tracker: JobTracker::default(),
            now: Duration::ZERO,
            future: (0..workers).map(|n| Reverse((HEARTBEAT * n / workers, Due::Heartbeat(WorkerId(n))))).collect(),
            running: vec![Vec::new(); workers as usize],
            seed: 1,
            jobs_left: JOBS,
            events: 0,
            launches: 0,
            local: 0,
            spent: Duration::ZERO,
        };
        for n in 0..workers {
            let (worker, rack) = (WorkerId(n), RackId(n / WORKERS_PER_RACK));
            simulation.step(Event::WorkerJoined { worker, rack, slots: SLOTS, is_local: false, holds: Vec::new() });
        }
        (0..JOBS).for_each(|job| simulation.submit(JobId(job), workers));
        while simulation.jobs_left > 0 {
            simulation.next();
        }
        let Simulation { events, launches, local, spent, .. } = simulation;
        let (rate, cost) = (launches as f64 / spent.as_secs_f64(), spent.as_nanos() as u64 / events);
        let share = 100.0 * local as f64 / launches as f64;
        println!("{workers:7} {TASKS:10} {rate:14.0} {cost:9} {share:10.1}%");
    }
}
