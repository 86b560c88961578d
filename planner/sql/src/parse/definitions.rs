//! The statements that define and change tables and views.

use sqlparser::tokenizer::Token;

use super::syntax::{Excerpt, offset};
use super::{ColumnDefinition, Reader, Syntax};
use crate::error::{Result, SqlError};
use crate::{Options, RelationKind, Statement};

const CONSTRAINTS: [&str; 8] =
    ["PRIMARY KEY", "UNIQUE", "CHECK", "FOREIGN KEY", "REFERENCES", "CONSTRAINT", "DEFAULT", "GENERATED"];

impl Reader<'_> {
    fn kind(&mut self) -> Result<RelationKind> {
        if self.takes("TABLE") || self.takes("EXTERNAL TABLE") {
            Ok(RelationKind::Table)
        } else if self.takes("VIEW") {
            Ok(RelationKind::View)
        } else {
            Err(self.expected("TABLE or VIEW"))
        }
    }

    fn refuse_constraint(&self, constraints: &[&str]) -> Result<()> {
        match constraints.iter().find(|words| self.sees(words)) {
            Some(words) => {
                Err(SqlError::unsupported(words).with_hint("NOT NULL is the only constraint").at(self.span()))
            }
            None => Ok(()),
        }
    }

    fn column(&mut self) -> Result<ColumnDefinition> {
        self.refuse_constraint(&CONSTRAINTS[..6])?;
        let name = self.word()?;
        let bare = matches!(self.parser.peek_token_ref().token, Token::Comma | Token::RParen);
        let data_type = (!bare).then(|| self.parser.parse_data_type()).transpose()?;
        let not_null = !self.takes("NULL") && self.takes("NOT NULL");
        self.refuse_constraint(&CONSTRAINTS)?;
        Ok(ColumnDefinition { name, data_type, not_null })
    }

    pub(super) fn create(&mut self) -> Result<Syntax> {
        let or_replace = self.takes("OR REPLACE");
        let temporary = self.takes("TEMP") || self.takes("TEMPORARY");
        let external = !temporary && self.takes("EXTERNAL");
        let kind = if external { self.expect("TABLE").map(|()| RelationKind::Table) } else { self.kind() }?;
        let if_not_exists = self.takes("IF NOT EXISTS");
        let name = self.name()?.table;
        if or_replace && if_not_exists {
            return Err(SqlError::new("OR REPLACE and IF NOT EXISTS contradict each other"));
        }
        if kind == RelationKind::View {
            let columns = self.bracketed(Self::word)?;
            self.expect("AS")?;
            let start = self.span().start;
            let query = self.query()?;
            let text = self.sql[offset(self.sql, start)..offset(self.sql, self.span().start)].trim_end().to_owned();
            let sql = Excerpt { text, start };
            return Ok(Syntax::CreateView { name, columns, query, sql, temporary, if_not_exists, or_replace });
        }
        let columns = self.bracketed(Self::column)?;
        if external {
            let (mut format, mut location, mut options) = (None, None, Options::new());
            loop {
                if format.is_none() && self.takes("STORED AS") {
                    format = Some(self.word()?.value.to_lowercase());
                } else if location.is_none() && self.takes("LOCATION") {
                    location = Some(self.path()?);
                } else if self.takes("OPTIONS") {
                    self.options(&mut options)?;
                } else {
                    let location = location.ok_or_else(|| self.expected("LOCATION"))?;
                    return Ok(Syntax::CreateExternalTable {
                        name,
                        columns,
                        format,
                        location,
                        options,
                        if_not_exists,
                        or_replace,
                    });
                }
            }
        }
        let partitioned = self.takes("PARTITIONED BY") || self.takes("PARTITION BY");
        let partitioned_by = if partitioned { self.bracketed(Self::column)? } else { Vec::new() };
        if partitioned && partitioned_by.is_empty() {
            return Err(self.expected("columns in brackets"));
        }
        let query = self.takes("AS").then(|| self.query()).transpose()?;
        if columns.is_empty() && query.is_none() {
            return Err(self.expected("columns in brackets, or AS and a query"));
        }
        Ok(Syntax::CreateTable { name, columns, partitioned_by, query, temporary, if_not_exists, or_replace })
    }

    pub(super) fn drop(&mut self) -> Result<Syntax> {
        let (kind, if_exists) = (self.kind()?, self.takes("IF EXISTS"));
        let names = self.list(|reader| Ok(reader.name()?.table))?;
        Ok(Syntax::from(Statement::Drop { kind, names, if_exists }))
    }

    pub(super) fn alter(&mut self) -> Result<Syntax> {
        let (kind, table) = (self.kind()?, self.name()?.table);
        if self.takes("RENAME TO") {
            return Ok(Syntax::from(Statement::Rename { kind, from: table, to: self.name()?.table }));
        }
        if kind == RelationKind::View || !self.takes("ADD") {
            return Err(self.expected(if kind == RelationKind::View {
                "RENAME TO"
            } else {
                "ADD COLUMN or RENAME TO"
            }));
        }
        self.takes("COLUMN");
        let if_not_exists = self.takes("IF NOT EXISTS");
        Ok(Syntax::AddColumn { table, column: Box::new(self.column()?), if_not_exists })
    }

    pub(super) fn insert(&mut self) -> Result<Syntax> {
        let overwrite = self.takes("OVERWRITE");
        if !self.takes("INTO") && !overwrite {
            return Err(self.expected("INTO or OVERWRITE"));
        }
        self.takes("TABLE");
        let table = self.name()?;
        let mut columns = self.bracketed(Self::word)?;
        let mut partition = Vec::new();
        if self.takes("PARTITION") {
            partition = self.bracketed(|reader| {
                let name = reader.word()?;
                let given = reader.parser.consume_token(&Token::Eq);
                Ok((name, given.then(|| reader.parser.parse_expr()).transpose()?))
            })?;
            if partition.is_empty() {
                return Err(self.expected("columns in brackets"));
            }
            columns.extend(self.bracketed(Self::word)?);
        }
        let by_name = columns.is_empty() && self.takes("BY NAME");
        Ok(Syntax::Insert { table, overwrite, partition, columns, by_name, query: self.query()? })
    }

    pub(super) fn change(&mut self, update: bool) -> Result<Syntax> {
        let table = self.name()?;
        let next_is_word = matches!(self.parser.peek_token_ref().token, Token::Word(_));
        let clause = ["SET", "WHERE", "USING", "RETURNING"].iter().any(|word| self.sees(word));
        let alias = (self.takes("AS") || (next_is_word && !clause)).then(|| self.word()).transpose()?;
        let mut assignments = Vec::new();
        if update {
            self.expect("SET")?;
            assignments = self.list(|reader| {
                let name = reader.word()?;
                reader.parser.expect_token(&Token::Eq)?;
                Ok((name, reader.parser.parse_expr()?))
            })?;
        }
        if self.sees("FROM") || self.sees("USING") {
            let refusal = SqlError::unsupported("a second table in UPDATE or DELETE");
            return Err(refusal.with_hint("read it in a subquery").at(self.span()));
        }
        let condition = self.takes("WHERE").then(|| self.parser.parse_expr().map(Box::new)).transpose()?;
        Ok(Syntax::Change { table, alias, assignments, condition })
    }
}
