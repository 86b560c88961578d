//! Runs a script as it is read, so that it may be endless or come from another program.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use mapfold_sql::{MAX_STATEMENT_BYTES, ScriptStatement, Splitter};

use crate::commands::Next;
use crate::failure::{Failure, Result};
use crate::shell::Shell;

/// Stops a script that includes itself.
const MAX_SCRIPT_DEPTH: usize = 32;

impl Shell {
    pub fn run_file(&mut self, path: &Path) -> Result<Next> {
        if self.depth == MAX_SCRIPT_DEPTH {
            return Err(Failure::new(format!("scripts include each other more than {MAX_SCRIPT_DEPTH} deep")));
        }
        let file = File::open(path).map_err(|e| Failure::io("read", path.display(), &e))?;
        self.depth += 1;
        let outcome = self.run_script(file, Some(&path.to_string_lossy()));
        self.depth -= 1;
        outcome
    }

    /// Stops at the first statement that fails. Errors give the script's `name`, if it has one.
    pub fn run_script(&mut self, script: impl Read, name: Option<&str>) -> Result<Next> {
        let mut lines =
            BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(script));
        let mut splitter = Splitter::default();
        let mut bytes = Vec::new();
        for number in 1.. {
            bytes.clear();
            let read = lines.by_ref().take(MAX_STATEMENT_BYTES as u64 + 1).read_until(b'\n', &mut bytes);
            if read.map_err(|e| Failure::io("read", name.unwrap_or("the statements"), &e))? == 0 {
                break;
            }
            let here = |failure: Failure| {
                failure.within(&ScriptStatement { text: String::new(), offset: 0, line: number, column: 1 }, name)
            };
            if bytes.len().max(splitter.pending_bytes()) > MAX_STATEMENT_BYTES {
                let message =
                    format!("a statement or line is longer than the limit of {} MiB", MAX_STATEMENT_BYTES >> 20);
                return Err(here(Failure::hinted(message, "look for a missing semicolon or an open quote")));
            }
            let line = str::from_utf8(&bytes)
                .map_err(|_| here(Failure::hinted("the line is not UTF-8", "save the script as UTF-8")))?;
            if let Some(command) = line.trim().strip_prefix('\\').filter(|_| splitter.is_idle()) {
                if self.run_command(command).map_err(|failure| here(failure.without_position()))? == Next::Quit {
                    return Ok(Next::Quit);
                }
                splitter.push("\n");
            } else {
                splitter.push(line).iter().try_for_each(|statement| self.run_located(statement, name))?;
            }
        }
        splitter.finish().iter().try_for_each(|statement| self.run_located(statement, name))?;
        Ok(Next::Continue)
    }

    fn run_located(&mut self, statement: &ScriptStatement, script: Option<&str>) -> Result {
        self.run_statement(&statement.text).map_err(|failure| failure.within(statement, script))
    }
}
