//! Where each part of a job's two pictures goes, in pixels.

use std::collections::BTreeMap;

use crate::coordinator::{AttemptView, StageView};

/// A stage's box, and the room from one's corner to the next's.
const BOX: (usize, usize) = (200, 76);
const PITCH: (usize, usize) = (232, 92);
const MAX_WORK_CHARACTERS: usize = 30;

/// Stages in columns, each to the right of all that it reads.
pub(super) struct Graph<'a> {
    pub size: (usize, usize),
    pub boxes: Vec<StageBox<'a>>,
    /// SVG paths.
    pub edges: Vec<String>,
}

pub(super) struct StageBox<'a> {
    pub stage: &'a StageView,
    pub x: usize,
    pub y: usize,
}

impl<'a> Graph<'a> {
    pub fn of(stages: &'a [StageView]) -> Self {
        let (mut boxes, mut edges, mut filled) = (Vec::<StageBox>::new(), Vec::new(), BTreeMap::new());
        for stage in stages {
            let inputs: Vec<_> = stage.inputs.iter().filter_map(|input| boxes.get(*input as usize - 1)).collect();
            let x = inputs.iter().map(|input| input.x + PITCH.0).max().unwrap_or(0);
            let next_free = filled.entry(x).or_insert(0);
            let y = std::mem::replace(next_free, *next_free + PITCH.1);
            edges.extend(inputs.into_iter().map(|input| edge((input.x, input.y), (x, y))));
            boxes.push(StageBox { stage, x, y });
        }
        let size = boxes.iter().fold((0, 0), |(x, y), each| (x.max(each.x + BOX.0), y.max(each.y + BOX.1)));
        Self { size, boxes, edges }
    }
}

/// From one box's corner to another's. To pass a column, it runs in the gap under the first's row.
fn edge(from: (usize, usize), to: (usize, usize)) -> String {
    let gap = PITCH.0 - BOX.0;
    let curve =
        |(x, y): (usize, usize), to_y: usize| format!("{x} {y} C{0} {y} {0} {to_y} {1} {to_y}", x + gap / 2, x + gap);
    let (start, end_y, under) =
        ((from.0 + BOX.0, from.1 + BOX.1 / 2), to.1 + BOX.1 / 2, from.1 + (BOX.1 + PITCH.1) / 2);
    match to.0 == from.0 + PITCH.0 {
        true => format!("M{}", curve(start, end_y)),
        false => format!("M{} L{}", curve(start, under), curve((to.0 - gap, under), end_y)),
    }
}

impl StageBox<'_> {
    pub fn work(&self) -> String {
        let work = self.stage.work.as_deref().unwrap_or_default();
        match work.char_indices().nth(MAX_WORK_CHARACTERS) {
            Some((end, _)) => format!("{}…", &work[..end]),
            None => work.into(),
        }
    }

    pub fn percent_done(&self) -> u64 {
        100 * self.stage.done / self.stage.tasks.max(1)
    }
}

/// For each worker, as many lanes as it had attempts at once. Places are percentages of the width.
pub(super) struct Timeline<'a> {
    pub workers: BTreeMap<&'a str, Vec<Vec<Bar<'a>>>>,
    /// Seconds, evenly spaced from the start to the end.
    pub ticks: [f64; 5],
}

pub(super) struct Bar<'a> {
    pub attempt: &'a AttemptView,
    pub left: f64,
    pub width: f64,
}

impl<'a> Timeline<'a> {
    /// `attempts` are in the order that they started in.
    pub fn of(attempts: &'a [AttemptView], job_seconds: f64) -> Self {
        /// An attempt that takes over a slot starts at the instant that the one before ends.
        const ROUNDING: f64 = 1e-6;
        let end = |attempt: &AttemptView| attempt.started + attempt.seconds;
        let span = attempts.iter().map(end).fold(job_seconds.max(ROUNDING), f64::max);
        let mut workers = BTreeMap::<_, Vec<Vec<Bar>>>::new();
        for attempt in attempts {
            let lanes = workers.entry(attempt.worker.as_deref().unwrap_or("this process")).or_default();
            let bar = Bar { attempt, left: 100.0 * attempt.started / span, width: 100.0 * attempt.seconds / span };
            let is_free =
                |lane: &&mut Vec<Bar>| lane.last().is_none_or(|last| end(last.attempt) <= attempt.started + ROUNDING);
            match lanes.iter_mut().find(is_free) {
                Some(lane) => lane.push(bar),
                None => lanes.push(vec![bar]),
            }
        }
        Self { workers, ticks: std::array::from_fn(|tick| span * tick as f64 / 4.0) }
    }
}
