//! EXPLAIN: each stage's map, combine, shuffle and reduce in plain words.

mod words;

use std::collections::HashMap;
use std::time::Duration;

use bytesize::ByteSize;
use mapfold_job::{
    Aggregation, Condition, Expr, Job, Join, JoinKind, Presence, Shuffle, Side, Source, Stage, StageId, Step,
};

pub(crate) use words::{call_words, words};

use self::words::{count, list, names, order};

/// What happened when a stage ran, over all rounds of a loop.
#[derive(Clone, Debug, Default)]
pub struct StageReport {
    pub tasks: u64,
    pub rows_in: u64,
    pub rows_out: u64,
    pub rows_sieved: u64,
    pub rows_not_combined: u64,
    pub spills: u64,
    pub bytes_spilled: u64,
    /// From its start to the end of its last task.
    pub time: Duration,
}

/// `reports` are those of a job that has run, and otherwise empty.
pub fn explain(job: &Job, reports: &HashMap<StageId, StageReport>) -> String {
    let mut text = Vec::new();
    for (id, stage) in (0..).map(StageId).zip(&job.stages) {
        let lines = match stage.pipelines.is_empty() {
            true => loop_role(job, id).map(|role| ("names", role)).into_iter().collect(),
            false => describe(job, id, stage, reports.get(&id)),
        };
        text.extend((!lines.is_empty()).then(|| id.to_string()));
        let mut last = "";
        for (label, line) in lines {
            text.push(format!("  {:8} {line}", if label == last { "" } else { label }));
            last = label;
        }
    }
    text.join("\n")
}

fn loop_role(job: &Job, id: StageId) -> Option<String> {
    job.loops.iter().find_map(|each| match id {
        _ if id == each.latest => {
            Some(format!("the latest rows of {}: those of {}, then of {}", each.name, each.seed, each.step))
        }
        _ if id == each.seen => Some(format!("all rows of {} so far", each.name)),
        _ if id == each.result => Some(format!("all rows of {}, once {} gives no more", each.name, each.step)),
        _ => None,
    })
}

fn describe(job: &Job, id: StageId, stage: &Stage, report: Option<&StageReport>) -> Vec<(&'static str, String)> {
    let mut lines = Vec::new();
    for pipeline in &stage.pipelines {
        lines.extend((!lines.is_empty()).then(|| ("and", String::from("also, in tasks of their own:"))));
        let (label, start) = source(&pipeline.source);
        lines.push((label, start));
        lines.extend(pipeline.steps.iter().flat_map(step).map(|line| (label, line)));
    }
    if let Shuffle::Combine(aggregation) = &stage.shuffle {
        lines.push(("combine", groups(aggregation)));
    }
    lines.push(match &stage.shuffle {
        _ if id == job.result => ("output", "the result".into()),
        Shuffle::Whole => ("shuffle", "none: the rows stay in order".into()),
        Shuffle::Combine(aggregation) if aggregation.keys.is_empty() => ("shuffle", "all to one reducer".into()),
        Shuffle::Combine(aggregation) => ("shuffle", format!("by the hash of {}", names(&aggregation.keys))),
        Shuffle::Hash(keys) => ("shuffle", format!("by the hash of {}", names(keys))),
        Shuffle::Sample(keys) => ("shuffle", format!("none, but take a sample of {}", order(keys))),
        Shuffle::Range { keys, .. } => ("shuffle", format!("by ranges of {}, drawn from the sample", order(keys))),
    });
    match report {
        Some(report) => lines.extend(ran(report).map(|line| ("ran", line))),
        None => lines.extend(
            stage.after.map(|build| ("unless", format!("{build} is small: then it is broadcast and joined here"))),
        ),
    }
    lines
}

fn ran(report: &StageReport) -> impl Iterator<Item = String> {
    let (tasks, rows_in, rows_out) =
        (count(report.tasks, "task"), count(report.rows_in, "row"), count(report.rows_out, "row"));
    let runs = if report.spills > 0 { format!(" in {}", count(report.spills, "spill")) } else { String::new() };
    let (spilled, milliseconds) = (ByteSize(report.bytes_spilled), report.time.as_secs_f64() * 1e3);
    let whole = format!("{tasks}, {rows_in} in, {rows_out} out, {spilled} spilled{runs}, {milliseconds:.1} ms");
    let notes = [
        (report.rows_sieved, "dropped early for having no match"),
        (report.rows_not_combined, "let by the combiner, which was shrinking nothing"),
    ];
    let notes =
        notes.into_iter().filter(|(rows, _)| *rows > 0).map(|(rows, what)| format!("{} {what}", count(rows, "row")));
    [whole].into_iter().chain(notes)
}

fn source(source: &Source) -> (&'static str, String) {
    match source {
        Source::Scan(scan) => {
            let columns =
                if scan.names.is_empty() { "no columns".into() } else { list(&scan.names, ToString::to_string) };
            ("map", format!("read {columns} from {} ({})", scan.name, count(scan.splits.len() as u64, "split")))
        }
        Source::Values(table) => ("map", format!("start from {}", count(table.rows as u64, "given row"))),
        Source::Series { start, step, count: rows } => {
            ("map", format!("count {} from {start} in steps of {step}", count(*rows, "value")))
        }
        Source::Spread(stage) => ("map", format!("read the rows of {stage}")),
        Source::Gather(stage) => ("reduce", format!("read the rows of {stage}, in one task")),
        Source::Reduce { stage, aggregation } => {
            ("reduce", format!("merge the groups of {stage}: {}", groups(aggregation)))
        }
        Source::Sort { stage, sort } | Source::Deal { stage, sort, .. } => {
            ("reduce", format!("sort the rows of {stage} by {}", order(&sort.keys)))
        }
        Source::Join { probe, join } => ("reduce", format!("read the rows of {probe}; {}", joining(join, ""))),
    }
}

fn groups(aggregation: &Aggregation) -> String {
    match (list(&aggregation.calls, call_words), names(&aggregation.keys)) {
        (calls, keys) if keys.is_empty() => format!("{calls} over all rows"),
        (calls, keys) if calls.is_empty() => format!("one row for each {keys}"),
        (calls, keys) => format!("{calls} for each {keys}"),
    }
}

fn joining(join: &Join, how: &str) -> String {
    let build = format!("{}{how}", join.build);
    let keys =
        join.probe_keys.iter().zip(&join.build_keys).map(|(ours, theirs)| format!("{} = {}", ours.name, theirs.name));
    let bracketed = |test: &Expr| if matches!(test, Expr::Or(..)) { format!("({})", words(test)) } else { words(test) };
    let tests: Vec<String> = keys.chain(join.condition.iter().map(bracketed)).collect();
    let on = if tests.is_empty() { String::new() } else { format!(" on {}", tests.join(" AND ")) };
    match join.kind {
        JoinKind::Inner if tests.is_empty() => format!("pair each with every row of {build}"),
        JoinKind::Inner => format!("join {build}{on}"),
        JoinKind::Outer(Side::Probe) => format!("join {build}{on}, keeping rows without a match"),
        JoinKind::Outer(Side::Build) => format!("join {build}{on}, keeping its rows without a match"),
        JoinKind::Full => format!("join {build}{on}, keeping both sides' rows without a match"),
        JoinKind::Exists(side, presence) => {
            let (verb, amount) = match presence {
                Presence::KeepMatched => ("keep", "a"),
                Presence::KeepUnmatched => ("keep", "no"),
                Presence::Mark => ("mark", "a"),
            };
            match side {
                Side::Probe => format!("{verb} those with {amount} match in {build}{on}"),
                Side::Build => format!("{verb} the rows of {build} with {amount} match among them{on}"),
            }
        }
    }
}

fn step(step: &Step) -> Vec<String> {
    let in_each = |groups: &[_]| if groups.is_empty() { String::new() } else { format!(" for each {}", names(groups)) };
    let line = match step {
        Step::Filter(filter) => {
            let condition = |condition: &Condition| match condition {
                Condition::Test(test) => format!("keep rows where {}", words(test)),
                Condition::Sieve(sieve) => {
                    format!("drop rows whose {} is surely not in {}", sieve.column.name, sieve.stage)
                }
            };
            return filter.conditions.iter().map(condition).collect();
        }
        Step::Project(exprs) => match list(exprs.iter().filter(|expr| expr.as_column().is_none()), words) {
            computed if computed.is_empty() => return Vec::new(),
            computed => format!("compute {computed}"),
        },
        Step::Expand(lists) => {
            format!("repeat each row {}, once for each way of grouping it", count(lists.len() as u64, "time"))
        }
        Step::Join(join) => joining(join, " (broadcast)"),
        Step::Best { groups, by, rows } => {
            format!("drop rows outside the first {rows} by {}{}", order(std::slice::from_ref(by)), in_each(groups))
        }
        Step::Sort(sort) => format!(
            "sort by {}{}",
            order(&sort.keys),
            sort.limit.map(|rows| format!(", keeping the first {rows}")).unwrap_or_default()
        ),
        Step::Window(window) => {
            let calls = list(&window.calls, |call| format!("{}({})", call.function, list(&call.args, words)));
            format!("compute {calls} along the rows{}", in_each(&window.groups))
        }
        Step::Limit { skip, rows } => {
            let skipping = (*skip > 0).then(|| format!("skip {}", count(*skip, "row")));
            skipping
                .into_iter()
                .chain(rows.map(|rows| format!("stop after {}", count(rows, "row"))))
                .collect::<Vec<_>>()
                .join(", then ")
        }
        Step::Unnest(_) => "make a row of each item of a list".into(),
        Step::Write { table: target, .. } | Step::WritePart { folder: target, .. } => format!("write to {target}"),
        Step::Program(program) => format!("pass through the {} `{}`", program.role.name(), program.command),
    };
    vec![line]
}
