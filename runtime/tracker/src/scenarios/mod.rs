//! Stories told to the tracker: each line is an event, and after `=>` what the tracker answers.
//! An attempt is written `job.run.task.number`, and a worker `w1`.

mod adoption;
mod failures;
mod placement;
mod schedulers;

use std::collections::{BTreeMap, BTreeSet};

use crate::*;

#[derive(Default)]
struct Stage {
    tracker: JobTracker,
    now: Tick,
    launched_on: BTreeMap<AttemptId, WorkerId>,
    works: BTreeMap<AttemptId, Work>,
    /// Workers whose heartbeats are sent as time passes, with their load.
    beating: BTreeMap<WorkerId, Load>,
    jobs: BTreeSet<JobId>,
}

fn attempt(word: &str) -> AttemptId {
    let n: Vec<u32> = word.split('.').map(|part| part.parse().unwrap()).collect();
    AttemptId { task: TaskId { job: JobId(n[0].into()), run: RunId(n[1]), index: n[2] }, number: n[3] }
}

fn worker(word: &str) -> WorkerId {
    WorkerId(word.strip_prefix('w').unwrap().parse().unwrap())
}

fn priority(word: &str) -> Priority {
    Priority::ALL.into_iter().find(|priority| priority.name() == word).unwrap()
}

impl Stage {
    fn step(&mut self, event: Event<&'static str>) -> Vec<String> {
        let name = |a: AttemptId| format!("{}.{}.{}.{}", a.task.job.0, a.task.run.0, a.task.index, a.number);
        let describe = |command| match command {
            Command::Launch { attempt, worker, locality, reason, work } => {
                self.works.extend(work.map(|work| (attempt, work)));
                self.launched_on.insert(attempt, worker);
                let place =
                    if locality == Locality::None { String::new() } else { format!(" {locality:?}").to_lowercase() };
                format!("{} {} on w{}{place}", ["launch", "back up", "adopt"][reason as usize], name(attempt), worker.0)
            }
            Command::Kill { attempt, reason, .. } => format!("kill {} {reason:?}", name(attempt)),
            Command::Commit { attempt, differs, .. } => {
                format!("commit {}{}", name(attempt), if differs { " anew" } else { "" })
            }
            Command::StageDone { job, run } => format!("{}.{} done", job.0, run.0),
            Command::Redo { job, run } => format!("redo {}.{}", job.0, run.0),
            Command::JobFailed { job, cause } => format!("{} failed: {cause:?}", job.0),
            Command::Dismiss(worker) => format!("dismiss w{}", worker.0),
        };
        self.tracker.step(self.now, event).into_iter().map(describe).collect()
    }

    fn hear(&mut self, line: &str) -> Vec<String> {
        let words: Vec<&str> = line.split(' ').collect();
        let option = |name: &str| words.iter().find_map(|word| word.strip_prefix(name)?.strip_prefix('='));
        let number = |name: &str, or: f64| option(name).map_or(or, |text| text.parse().unwrap());
        let job = || JobId(words[1].parse().unwrap());
        let ended = |outcome| Event::AttemptEnded {
            attempt: attempt(words[1]),
            worker: self.launched_on[&attempt(words[1])],
            outcome,
        };
        let event = match words[0] {
            "join" => {
                self.beating.insert(worker(words[1]), Load::default());
                let (rack, slots) = (RackId(number("rack", 0.0) as u32), number("slots", 1.0) as usize);
                let held = option("holds").into_iter().flat_map(|list| list.split(','));
                let holds = held.map(|word| self.works[&attempt(word)]).collect();
                Event::WorkerJoined { worker: worker(words[1]), rack, slots, is_local: false, holds }
            }
            "load" => {
                let load = Load {
                    runnable_per_core: number("runnable", 0.0) as f32,
                    is_short_of_memory: words.contains(&"short"),
                };
                self.beating.insert(worker(words[1]), load);
                Event::Heartbeat { worker: worker(words[1]), load, attempts: Vec::new() }
            }
            "progress" => {
                let (id, progress) = (attempt(words[1]), Progress { done: words[2].parse().unwrap(), pulse: 0 });
                Event::Heartbeat {
                    worker: self.launched_on[&id],
                    load: Load::default(),
                    attempts: vec![(id, progress)],
                }
            }
            "silence" => return self.beating.remove(&worker(words[1])).map(|_| Vec::new()).unwrap(),
            "restart" => {
                *self = Stage { works: std::mem::take(&mut self.works), ..Stage::default() };
                return Vec::new();
            }
            "drain" => Event::WorkerDraining { worker: worker(words[1]), draining: true },
            "lose" => Event::WorkerLost(worker(words[1])),
            "maps" | "reduces" => {
                let mut said = Vec::new();
                if self.jobs.insert(job()) {
                    let (user, pool) = (option("user").unwrap_or("a").into(), option("pool").map(Into::into));
                    let (priority, max_maps) = (
                        option("priority").map_or(Priority::Normal, priority),
                        option("max_maps").map(|n| n.parse().unwrap()),
                    );
                    said =
                        self.step(Event::JobSubmitted { job: job(), spec: JobSpec { user, pool, priority, max_maps } });
                }
                let near: Vec<_> = option("near").into_iter().flat_map(|list| list.split(',')).map(worker).collect();
                let (kind, run) =
                    (if words[0] == "maps" { Kind::Map } else { Kind::Reduce }, number("run", 0.0) as u32);
                let (bytes, plan) = ((number("mb", 100.0) * 1e6) as u64, number("plan", run.into()) as u64);
                let task = |index: u64| TaskSpec { near: near.clone(), bytes, digest: Some(plan << 32 | index) };
                let tasks = (0..words[2].parse().unwrap()).map(task).collect();
                let spec = StageSpec { kind, reads: run.checked_sub(1).map(RunId).into_iter().collect(), tasks };
                said.extend(self.step(Event::StageAdded { job: job(), run: RunId(run), spec }));
                return said;
            }
            "prioritise" => Event::PriorityChanged { job: job(), priority: priority(words[2]) },
            "close" => Event::JobClosed(job()),
            "succeed" => ended(Ok(Success {
                fingerprint: number("print", 0.0) as u64,
                is_on_worker: !words.contains(&"inline"),
            })),
            "crash" | "stopped" => ended(Err(Failure::Machine("crash"))),
            "overflow" => ended(Err(Failure::Query("overflow"))),
            "miss" => ended(Err(Failure::InputLost { producer: attempt(words[2]), cause: "fetch" })),
            "want" => Event::OutputLost { producer: attempt(words[1]), cause: "fetch" },
            "wait" => return self.wait(Tick::from_secs_f64(words[1].parse().unwrap())),
            other => panic!("no such verb: {other}"),
        };
        self.step(event)
    }

    fn wait(&mut self, span: Tick) -> Vec<String> {
        let (end, mut said) = (self.now + span, Vec::new());
        while self.tracker.wake_at() <= end {
            self.now = self.now.max(self.tracker.wake_at());
            for (worker, load) in self.beating.clone() {
                said.extend(self.step(Event::Heartbeat { worker, load, attempts: Vec::new() }));
            }
            said.extend(self.step(Event::Tick));
        }
        self.now = end;
        said
    }

    /// A line without `=>` may be answered with anything.
    fn tell(&mut self, story: &str) -> &mut Self {
        for line in story.lines().map(str::trim).filter(|line| !line.is_empty()) {
            let (event, expected) =
                line.split_once("=>").map_or((line, None), |(event, answer)| (event, Some(answer.trim())));
            let answer = self.hear(event.trim()).join(", ");
            assert!(expected.is_none_or(|expected| expected == answer), "`{line}` was answered with `{answer}`");
        }
        self
    }

    fn configure(&mut self, settings: Settings, scheduler: SchedulerConfig) -> &mut Self {
        settings.check().and(scheduler.check()).unwrap();
        self.step(Event::Configured(Box::new((settings, scheduler))));
        self
    }
}

fn tell(story: &str) {
    Stage::default().tell(story);
}
