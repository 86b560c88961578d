//! Runs one statement at a time, and prints what it returns.

use std::time::Instant;

use mapfold_server::{Outcome, Session};

use crate::arguments::Arguments;
use crate::failure::{Result, tell};
use crate::interrupt::Interrupts;
use crate::print::{Output, Preview};
use crate::progress::ProgressBars;

pub struct Shell {
    pub session: Session,
    pub interrupts: Interrupts,
    pub output: Output,
    pub timing: bool,
    /// What `\chart` draws.
    pub last_result: Option<Preview>,
    /// How many scripts have run each other to get here.
    pub depth: usize,
}

impl Shell {
    pub fn new(session: Session, interrupts: Interrupts, arguments: &Arguments) -> Self {
        Self {
            session,
            interrupts,
            output: Output::new(arguments.format),
            timing: arguments.timing,
            last_result: None,
            depth: 0,
        }
    }

    pub fn run_statement(&mut self, sql: &str) -> Result {
        let start = Instant::now();
        let _running = self.interrupts.start_statement()?;
        let mut bars = ProgressBars::start(self.session.watch());
        match self.session.execute(sql)? {
            Outcome::Done | Outcome::Changed(_) => {}
            Outcome::Text(text) => {
                bars.clear();
                self.output.print_text(&text)?;
            }
            Outcome::Rows(rows) => {
                let mut preview = Preview::new(rows.schema(), self.output.max_rows);
                let mut printer = self.output.printer(rows.schema())?;
                for batch in rows {
                    let batch = batch?;
                    self.interrupts.check()?;
                    if printer.draws_on_terminal() {
                        bars.clear();
                    }
                    printer.write(&batch)?;
                    preview.push(&batch);
                }
                bars.clear();
                printer.finish(&preview)?;
                self.last_result = Some(preview);
            }
        }
        bars.clear();
        if self.timing {
            tell(&format!("Time: {:.3} s\n", start.elapsed().as_secs_f64()));
        }
        Ok(())
    }
}
