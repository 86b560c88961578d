//! Cuts a script into statements at semicolons outside quotes and comments. Text may arrive in
//! pieces, and the work is linear in its length.

/// One statement, from its first token up to its semicolon, which is left out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScriptStatement {
    pub text: String,
    /// Bytes of the script before it.
    pub offset: usize,
    /// The line it starts on, from 1.
    pub line: u32,
    /// The character in that line it starts at, from 1.
    pub column: u32,
}

/// The statements of a whole script. The last needs no semicolon.
pub fn split(script: &str) -> Vec<ScriptStatement> {
    let mut splitter = Splitter::default();
    let mut statements = splitter.push(script);
    statements.extend(splitter.finish());
    statements
}

/// Whether `input` leaves no statement, quote or comment open.
pub fn is_complete(input: &str) -> bool {
    let mut splitter = Splitter::default();
    splitter.push(input);
    splitter.push("\n");
    splitter.is_idle()
}

/// Splits a script that is read as it arrives.
#[derive(Debug, Default)]
pub struct Splitter {
    state: State,
    open: Option<ScriptStatement>,
    /// The character before this one, or NUL if it cannot pair with this one.
    previous: char,
    offset: usize,
    lines: u32,
    columns: u32,
}

#[derive(Debug, Default)]
enum State {
    #[default]
    Code,
    Quoted {
        quote: char,
        backslash_escapes: bool,
    },
    /// Just past the quote that may close an `E'...'` string, or be the first of a doubled one.
    AfterEscapeString,
    LineComment,
    BlockComment {
        depth: usize,
    },
    /// Between the dollar signs of what may be `$tag$`; `start` is where it is in the statement.
    DollarTag {
        start: usize,
    },
    DollarQuoted {
        tag: std::ops::Range<usize>,
    },
}

impl Splitter {
    /// Takes more text and returns the statements it completes.
    pub fn push(&mut self, text: &str) -> Vec<ScriptStatement> {
        let mut done = Vec::new();
        for c in text.chars() {
            done.extend(self.step(c));
            self.offset += c.len_utf8();
            if c == '\n' {
                self.lines = self.lines.saturating_add(1);
                self.columns = 0;
            } else {
                self.columns = self.columns.saturating_add(1);
            }
        }
        done
    }

    /// Whether nothing is waiting for more text.
    pub fn is_idle(&self) -> bool {
        self.open.is_none()
    }

    /// Bytes held for the unfinished statement, to compare with
    /// [`MAX_STATEMENT_BYTES`](crate::MAX_STATEMENT_BYTES).
    pub fn pending_bytes(&self) -> usize {
        self.open.as_ref().map_or(0, |open| open.text.len())
    }

    /// Ends the script and returns a last statement that had no semicolon.
    pub fn finish(mut self) -> Option<ScriptStatement> {
        self.close()
    }

    fn close(&mut self) -> Option<ScriptStatement> {
        let mut statement = self.open.take()?;
        statement.text.truncate(statement.text.trim_end().len());
        Some(statement)
    }

    fn step(&mut self, c: char) -> Option<ScriptStatement> {
        let previous = std::mem::replace(&mut self.previous, c);
        match self.state {
            State::AfterEscapeString if c != '\'' => self.state = State::Code,
            State::DollarTag { .. } if c != '$' && !is_word(c) => self.state = State::Code,
            _ => {}
        }
        if matches!(self.state, State::Code) {
            if c == ';' {
                return self.close();
            }
            if self.open.is_none() && !c.is_whitespace() && c != '\u{feff}' {
                self.open = Some(ScriptStatement {
                    text: String::new(),
                    offset: self.offset,
                    line: self.lines.saturating_add(1),
                    column: self.columns.saturating_add(1),
                });
            }
        }
        let Some(open) = &mut self.open else {
            if c == '\n' {
                self.state = State::Code;
            }
            return None;
        };
        open.text.push(c);
        let text = open.text.as_str();
        let mut pairs = true;
        match (&mut self.state, previous, c) {
            (State::Code, _, '\'' | '"' | '`') => {
                let prefix = text[..text.len() - 1].strip_suffix(['e', 'E']);
                let backslash_escapes = c == '\'' && prefix.is_some_and(|p| !p.ends_with(is_word));
                self.state = State::Quoted { quote: c, backslash_escapes };
            }
            (State::Code, '-', '-') => {
                self.state = State::LineComment;
                if text == "--" {
                    self.open = None;
                }
            }
            (State::Code, '/', '*') => {
                self.state = State::BlockComment { depth: 1 };
                pairs = false;
            }
            (State::Code, _, '$') if !is_word(previous) => {
                self.state = State::DollarTag { start: text.len() - 1 };
            }
            (State::Quoted { backslash_escapes: true, .. }, '\\', _) => pairs = false,
            (State::Quoted { backslash_escapes: true, .. }, _, '\'') => {
                self.state = State::AfterEscapeString;
            }
            (State::Quoted { quote, .. }, ..) if *quote == c => self.state = State::Code,
            (State::AfterEscapeString, ..) => {
                self.state = State::Quoted { quote: c, backslash_escapes: true };
            }
            (State::LineComment, _, '\n') => self.state = State::Code,
            (State::BlockComment { depth }, '/', '*') => {
                *depth += 1;
                pairs = false;
            }
            (State::BlockComment { depth }, '*', '/') => {
                *depth -= 1;
                pairs = false;
                if *depth == 0 {
                    self.state = State::Code;
                    if text.starts_with("/*") {
                        self.open = None;
                    }
                }
            }
            (State::DollarTag { start }, _, '$') => {
                self.state = State::DollarQuoted { tag: *start..text.len() };
            }
            (State::DollarQuoted { tag }, _, '$') if text[tag.end..].ends_with(&text[tag.clone()]) => {
                self.state = State::Code;
            }
            _ => {}
        }
        if !pairs {
            self.previous = '\0';
        }
        None
    }
}

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

#[cfg(test)]
mod tests {
    use super::*;

    fn texts(script: &str) -> Vec<String> {
        split(script).into_iter().map(|s| s.text).collect()
    }

    #[test]
    fn semicolons_in_quotes_and_comments_do_not_split() {
        for statement in [
            "SELECT 'a;''b', \"c;\", `d;`",
            "SELECT 1 -- a;b\n+ 2",
            "SELECT /* a; /* b; */ c; */ 1",
            "SELECT $$a;b$$, $x$ $$; $x$, $1",
            r"SELECT E'a\';''\';', 'b\', date'\'",
        ] {
            assert_eq!(texts(&format!("{statement}; SELECT 2")), [statement, "SELECT 2"]);
        }
    }

    #[test]
    fn statements_start_at_their_first_token() {
        let script = "\u{feff}-- one;\n;; /* é */ SELECT 1;\n/* two */ -- end";
        let statements = split(script);
        assert_eq!(statements.len(), 1);
        assert_eq!((statements[0].line, statements[0].column), (2, 12));
        assert!(script[statements[0].offset..].starts_with("SELECT 1;"));
    }

    #[test]
    fn pieces_split_like_the_whole() {
        let script = "SELECT '--;' /*;*/; -- x\nSELECT $a$;$a$;";
        let mut splitter = Splitter::default();
        let pieces = script.chars().flat_map(|c| splitter.push(&c.to_string()));
        assert_eq!(pieces.collect::<Vec<_>>(), split(script));
    }

    #[test]
    fn open_input_is_incomplete() {
        for input in ["SELECT 1", "SELECT ';", "SELECT 1; /* a", "SELECT 1 -- ;"] {
            assert!(!is_complete(input), "{input}");
        }
        for input in ["", "SELECT 1;", "SELECT 1; -- a", "/* a */"] {
            assert!(is_complete(input), "{input}");
        }
    }
}
