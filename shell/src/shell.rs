//! Runs one statement at a time, and prints what it returns.

use std::time::Instant;

use crate::arguments::Arguments;
use crate::connection::{Connection, Outcome};
use crate::failure::{Result, tell};
use crate::interrupt::Interrupts;
use crate::print::{Output, Preview, harmless};
use crate::progress::ProgressBars;

pub struct Shell {
    pub connection: Connection,
    pub interrupts: Interrupts,
    pub output: Output,
    pub timing: bool,
    /// What `\chart` draws.
    pub last_result: Option<Preview>,
    /// How many scripts have run each other to get here.
    pub depth: usize,
    is_interactive: bool,
}

impl Shell {
    pub fn new(connection: Connection, interrupts: Interrupts, arguments: &Arguments, is_interactive: bool) -> Self {
        let output = Output::new(arguments.format);
        Self { connection, interrupts, output, timing: arguments.timing, last_result: None, depth: 0, is_interactive }
    }

    /// Gives work all that goes with a statement: Ctrl-C, progress bars, notices and its time.
    pub fn attend(&mut self, work: impl FnOnce(&mut Self, &mut ProgressBars) -> Result) -> Result {
        let start = Instant::now();
        let _running = self.interrupts.start_statement()?;
        let mut bars = ProgressBars::start(self.connection.watch());
        let outcome = work(self, &mut bars);
        bars.clear();
        for notice in self.connection.take_notices() {
            tell(&notice.lines().map(|line| format!("{}\n", harmless(line))).collect::<String>());
        }
        if self.timing && outcome.is_ok() {
            tell(&format!("Time: {:.3} s\n", start.elapsed().as_secs_f64()));
        }
        outcome
    }

    pub fn run_statement(&mut self, sql: &str) -> Result {
        self.attend(|shell, bars| {
            let outcome = shell.connection.execute(sql)?;
            if !matches!(outcome, Outcome::Rows(..)) {
                bars.clear();
            }
            match outcome {
                Outcome::Done => {}
                Outcome::Changed(rows) => shell.report_changed(rows),
                Outcome::Text(text) => shell.output.print_text(&text)?,
                Outcome::Rows(schema, batches) => {
                    let mut preview = Preview::new(schema.clone(), shell.output.max_rows);
                    let mut printer = shell.output.printer(schema)?;
                    for batch in batches {
                        let batch = batch?;
                        shell.interrupts.check()?;
                        if printer.draws_on_terminal() {
                            bars.clear();
                        }
                        printer.write(&batch)?;
                        preview.push(&batch);
                    }
                    bars.clear();
                    printer.finish(&preview)?;
                    shell.last_result = Some(preview);
                }
            }
            Ok(())
        })
    }

    pub fn report_changed(&self, rows: u64) {
        if self.is_interactive {
            tell(&format!("{rows} row{}\n", if rows == 1 { "" } else { "s" }));
        }
    }
}
