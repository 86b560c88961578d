//! GRANT and REVOKE.

use sqlparser::tokenizer::Token;

use super::{Reader, Syntax};
use crate::error::Result;
use crate::{Granted, Statement};

impl Reader<'_> {
    pub(super) fn grant(&mut self, is_revoked: bool) -> Result<Syntax> {
        let is_write = if self.takes("ALL PRIVILEGES") || self.takes("ALL") {
            // Writing includes reading, so all is given with the one and taken with the other.
            !is_revoked
        } else if self.takes("SELECT") || self.takes("READ") {
            false
        } else if self.takes("WRITE") {
            true
        } else {
            return Err(self.expected("SELECT, WRITE or ALL").with_hint("WRITE is INSERT, UPDATE and DELETE together"));
        };
        self.expect("ON")?;
        let on = match self.parser.peek_token().token {
            Token::SingleQuotedString(path) => {
                self.parser.advance_token();
                Granted::Path(path)
            }
            _ => {
                _ = self.takes("TABLE") || self.takes("VIEW");
                Granted::Table(self.name()?.table)
            }
        };
        self.expect(if is_revoked { "FROM" } else { "TO" })?;
        let user = if self.takes("PUBLIC") { "public".to_owned() } else { self.word()?.value };
        Ok(Syntax::from(Statement::Grant { on, user, is_write, is_revoked }))
    }
}
