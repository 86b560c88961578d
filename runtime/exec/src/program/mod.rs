//! Runs a user's program as a step.
//!
//! ```text
//! rows ─► lines ─► stdin ─► keeper ─► sh -c COMMAND ─► stdout ─► lines ─► rows of key and rest
//!                                                   └► stderr ─► counters, and the words of a failure
//! ```
//!
//! Under `max_bad_records` a mapper gets its input a piece at a time, each in a new process whose
//! output counts only if it succeeds. A piece that fails is halved until one record is left.

mod keeper;
mod lines;
mod process;
mod stderr;
mod workspace;

use mapfold_files::BadRecord;
use mapfold_job::{Program, Role};

pub use self::keeper::{await_hangup, keep};
use self::process::{Crash, Process};
use self::workspace::Workspace;
pub use self::workspace::own_command;
use crate::context::{Context, Emit, Operator};
use crate::spill::RunWriter;
use crate::{Batch, Error, Result, Rows};

/// Large enough that starting a process for each costs little, and small enough to search quickly.
const PIECE_BYTES: usize = 8 << 20;

pub(crate) struct Piped<'a> {
    /// It comes first, so that it has ended before its folder goes.
    running: Option<Process>,
    workspace: Workspace<'a>,
    program: &'a Program,
    /// The file that a mapper's rows come from.
    file: Option<String>,
    /// The lines of the current piece, if bad records are looked for.
    piece: Option<Vec<u8>>,
    has_started: bool,
    has_succeeded: bool,
    context: Context,
}

impl<'a> Piped<'a> {
    pub fn new(program: &'a Program, context: &Context) -> Result<Self> {
        let is_tolerant = matches!(program.role, Role::Mapper { .. }) && context.skipped.limit > 0;
        Ok(Self {
            running: None,
            workspace: Workspace::new(program, context)?,
            program,
            file: None,
            piece: is_tolerant.then(Vec::new),
            has_started: false,
            has_succeeded: false,
            context: context.clone(),
        })
    }

    fn start(&mut self) -> Result<Process> {
        self.has_started = true;
        Process::start(self.workspace.command(self.file.as_deref())?, &self.context)
    }

    /// Sees the lines so far through.
    fn end_run(&mut self, emit: Emit) -> Result<()> {
        if let Some(piece) = self.piece.as_mut().filter(|piece| !piece.is_empty()).map(std::mem::take) {
            self.sift(&piece, emit)?;
        }
        match self.running.take() {
            Some(process) => process.finish(emit)?.map_err(|crash| self.failure(&crash)),
            None => Ok(()),
        }
    }

    /// Emits what the program makes of `lines`, or nothing if it fails.
    fn try_on(&mut self, lines: &[u8], emit: Emit) -> Result<Result<(), Crash>> {
        let (mut process, mut held) = (self.start()?, RunWriter::new(&self.context)?);
        process.feed(lines, &mut |batch| held.write(&batch))?;
        let outcome = process.finish(&mut |batch| held.write(&batch))?;
        if outcome.is_ok() {
            self.has_succeeded = true;
            Rows::from(held.end_run()).try_for_each(|batch| emit(batch?))?;
        }
        Ok(outcome)
    }

    fn sift(&mut self, lines: &[u8], emit: Emit) -> Result<()> {
        let Err(crash) = self.try_on(lines, emit)? else { return Ok(()) };
        if let Some((first, second)) = lines::halves(lines) {
            return self.sift(first, emit).and_then(|()| self.sift(second, emit));
        }
        // A program that fails whatever its input would have every record count as bad.
        if !self.has_succeeded && self.start()?.discard_counters().finish(&mut |_| Ok(()))?.is_err() {
            return Err(self.failure(&crash));
        }
        let (source, cause) = (self.file.clone().unwrap_or_default(), crash.in_one_line());
        if self.context.skipped.accept(BadRecord::new(source.clone(), lines, format!("the mapper {cause}"))) {
            return Ok(());
        }
        let limit = self.context.skipped.limit;
        Err(Error::Query {
            message: format!("more than {limit} records are bad, among them one in {source}: the mapper {crash}"),
            hint: Some("fix the mapper or the data, or raise --max-bad-records".into()),
        })
    }

    /// Another attempt may succeed, as nothing is known of why programs fail.
    fn failure(&self, crash: &Crash) -> Error {
        let Program { role, command, .. } = self.program;
        let reading = self.file.as_ref().map(|file| format!(", reading {file},")).unwrap_or_default();
        Error::Machine { message: format!("the {} `{command}`{reading} {crash}", role.name()), hint: crash.hint() }
    }
}

impl Operator for Piped<'_> {
    fn push(&mut self, batch: Batch, emit: Emit) -> Result<()> {
        let file =
            self.context.file.update(|file| file.clone()).filter(|_| matches!(self.program.role, Role::Mapper { .. }));
        if file != self.file {
            self.end_run(emit)?;
            self.file = file;
        }
        let lines = match self.program.role {
            Role::Mapper { reads_table: true } => lines::of_table(&batch)?,
            _ => lines::of_bytes(&batch)?,
        };
        if let Some(piece) = &mut self.piece {
            piece.extend(lines);
            return if piece.len() < PIECE_BYTES.min(self.context.share / 2) { Ok(()) } else { self.end_run(emit) };
        }
        let process = self.running.take().map_or_else(|| self.start(), Ok)?;
        self.running.insert(process).feed(&lines, emit)?;
        // There is no need to read on for a program that has failed already.
        if self.running.as_mut().is_some_and(Process::has_failed) { self.end_run(emit) } else { Ok(()) }
    }

    /// A reducer runs even if it has no input, as it may have a total to give.
    fn finish(&mut self, emit: Emit) -> Result<()> {
        if !self.has_started && self.program.role == Role::Reducer {
            self.running = Some(self.start()?);
        }
        self.end_run(emit)
    }
}
