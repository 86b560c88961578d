//! Text to a syntax tree. The library parses queries, expressions and types. The statements around
//! them are read here, word by word, so that no clause can be accepted and then ignored.

mod definitions;
mod dialect;
mod grants;
mod repairs;
mod syntax;
mod tokens;
mod walk;

use std::collections::BTreeMap;

use sqlparser::ast::{DataType, Expr, Ident, ObjectName, ObjectNamePart, Query, Spanned, Value};
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan};

pub use repairs::FLOOR_DIVIDE;
pub use syntax::{ColumnDefinition, Name, Syntax, bare_values};
pub use walk::{Node, walk};

use crate::error::{Result, SqlError};
use crate::{MAX_DEPTH, Options, Statement, TableName};

const STATEMENTS: [&str; 19] = [
    "SELECT", "WITH", "FROM", "VALUES", "EXPLAIN", "COPY", "CREATE", "DROP", "ALTER", "INSERT", "UPDATE", "DELETE",
    "TRUNCATE", "SET", "RESET", "SHOW", "DESCRIBE", "GRANT", "REVOKE",
];

/// A statement, and how many parameters it takes.
pub fn statement(sql: &str) -> Result<(Syntax, usize)> {
    read(sql, |reader| {
        let syntax = reader.statement()?;
        Ok((syntax, tokens::parameters((0..reader.parser.index()).map(|index| reader.parser.token_at(index)))?))
    })
}

pub fn query(sql: &str) -> Result<Box<Query>> {
    read(sql, |reader| reader.query())
}

pub fn expression(sql: &str) -> Result<Expr> {
    read(sql, |reader| Ok(reader.parser.parse_expr()?))
}

pub fn data_type(sql: &str) -> Result<DataType> {
    read(sql, |reader| Ok(reader.parser.parse_data_type()?))
}

fn read<'a, T>(sql: &'a str, whole: impl FnOnce(&mut Reader<'a>) -> Result<T>) -> Result<T> {
    let mut reader = Reader::new(tokens::tokens(sql)?, sql);
    let parsed = whole(&mut reader).and_then(|parsed| {
        while reader.parser.consume_token(&Token::SemiColon) {}
        match reader.parser.peek_token_ref().token {
            Token::EOF => Ok(parsed),
            _ => Err(reader.expected("the end of the statement")),
        }
    });
    parsed.map_err(|error| in_a_subquery(&reader.parser.into_tokens(), sql, &error).unwrap_or(error))
}

/// When a subquery is wrong, the parser goes back to read it as something else, and reports why
/// that failed. So each subquery around or after that place is read alone, innermost first.
fn in_a_subquery(tokens: &[TokenWithSpan], sql: &str, reported: &SqlError) -> Option<SqlError> {
    /// Nested subqueries are read again for each level, so the search gives up after this many tokens.
    const MAX_TOKENS: usize = 200_000;
    let reported = reported.position.map(|at| Location::new(at.line.into(), at.column.into()))?;
    let (mut opened, mut tokens_read) = (Vec::new(), 0);
    for (at, token) in tokens.iter().enumerate() {
        if token.token == Token::LParen {
            opened.push(at);
        } else if token.token == Token::RParen
            && let Some(start) = opened.pop()
            && token.span.start >= reported
        {
            tokens_read += at - start;
            let mut reader = Reader::new((tokens_read < MAX_TOKENS).then(|| tokens[start + 1..=at].to_vec())?, sql);
            let is_around = opened.first().is_some_and(|&outer| tokens[outer].span.start <= reported)
                || tokens[start].span.start <= reported;
            if is_around && (reader.sees("SELECT") || reader.sees("WITH")) {
                match reader.query() {
                    Err(error) => return Some(error),
                    Ok(_) if !reader.parser.consume_token(&Token::RParen) => {
                        return Some(reader.expected("the end of the subquery"));
                    }
                    Ok(_) => {}
                }
            }
        }
    }
    None
}

/// The name of a table, with or without its schema.
pub fn table_name(name: &ObjectName) -> Result<Name> {
    let parts: Vec<&str> = name.0.iter().filter_map(|part| Some(part.as_ident()?.value.as_str())).collect();
    let (schema, table) = match parts[..] {
        [table] => (None, table),
        [schema, table] => (Some(schema.to_lowercase()), table),
        [catalog, schema, table] if catalog.eq_ignore_ascii_case("mapfold") => (Some(schema.to_lowercase()), table),
        _ => return Err(SqlError::new(format!("{name} is not the name of a table")).at(name.span())),
    };
    let schema = schema.filter(|schema| schema != "main" && schema != "public");
    Ok(Name { table: TableName { schema, name: table.to_owned() }, span: name.span() })
}

/// The text of a word, string or number that is given as a setting or option.
pub fn option_text(value: &Expr) -> Result<String> {
    Ok(match value {
        Expr::Identifier(word) => word.value.clone(),
        Expr::Value(value) if value.value != Value::Null => {
            value.clone().into_string().unwrap_or_else(|| value.to_string())
        }
        Expr::UnaryOp { expr, .. } if matches!(**expr, Expr::Value(_)) => value.to_string(),
        _ => {
            return Err(SqlError::new(format!("expected a word, a string or a number, found {value}")).at(value.span()));
        }
    })
}

struct Reader<'a> {
    parser: Parser<'static>,
    sql: &'a str,
}

impl<'a> Reader<'a> {
    fn new(tokens: Vec<TokenWithSpan>, sql: &'a str) -> Self {
        // At its own limit the parser backtracks, so that lies beyond the one that the tokens have passed.
        let parser = Parser::new(&dialect::Mapfold::GRAMMAR).with_recursion_limit(3 * MAX_DEPTH);
        Self { parser: parser.with_tokens_with_locations(tokens), sql }
    }

    fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, wanted)| {
            let token = &self.parser.peek_nth_token_ref(ahead).token;
            matches!(token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted))
        })
    }

    /// Moves past the words if they come next.
    fn takes(&mut self, words: &str) -> bool {
        let seen = self.sees(words);
        if seen {
            words.split(' ').for_each(|_| self.parser.advance_token());
        }
        seen
    }

    fn expect(&mut self, words: &str) -> Result<()> {
        if self.takes(words) { Ok(()) } else { Err(self.expected(words)) }
    }

    fn expected(&self, what: &str) -> SqlError {
        let next = self.parser.peek_token_ref();
        let found = if next.token == Token::EOF { "the end of the statement".to_owned() } else { next.to_string() };
        SqlError::new(format!("syntax error: expected {what}, found {found}")).at(next.span)
    }

    fn span(&self) -> Span {
        self.parser.peek_token_ref().span
    }

    fn sees_query(&self, ahead: usize) -> bool {
        match &self.parser.peek_nth_token_ref(ahead).token {
            Token::LParen => self.sees_query(ahead + 1),
            Token::Word(word) => {
                word.quote_style.is_none() && STATEMENTS[..4].iter().any(|w| word.value.eq_ignore_ascii_case(w))
            }
            _ => false,
        }
    }

    fn query(&mut self) -> Result<Box<Query>> {
        let first = self.parser.index();
        let mut query = self.parser.parse_query()?;
        self.place_paths(&mut query, first);
        Ok(query)
    }

    /// The parser forgets where a quoted path was. It is a string like it that became no constant.
    fn place_paths(&self, query: &mut Query, first_token: usize) {
        let mut is_any_unplaced = false;
        walk(query, &mut |node| is_any_unplaced |= matches!(node, Node::Table(name) if name.span() == Span::empty()));
        if !is_any_unplaced {
            return;
        }
        let tokens = (first_token..self.parser.index()).map(|index| self.parser.token_at(index));
        let mut strings: BTreeMap<Span, &String> = tokens
            .filter_map(|token| match &token.token {
                Token::SingleQuotedString(text) => Some((token.span, text)),
                _ => None,
            })
            .collect();
        walk(query, &mut |node| {
            if let Node::Constant(value) = node {
                strings.remove(&value.span);
            }
        });
        walk(query, &mut |node| {
            if let Node::Table(name) = node
                && let [ObjectNamePart::Identifier(path)] = name.0.as_mut_slice()
                && path.span == Span::empty()
            {
                let found = strings.extract_if(.., |_, text| **text == path.value).next();
                path.span = found.map_or(path.span, |(span, _)| span);
            }
        });
    }

    fn name(&mut self) -> Result<Name> {
        table_name(&self.parser.parse_object_name(false)?)
    }

    fn word(&mut self) -> Result<Ident> {
        Ok(self.parser.parse_identifier()?)
    }

    fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.parser.consume_token(&Token::Comma) && self.parser.peek_token_ref().token != Token::RParen {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// A list in brackets, or nothing if no bracket comes next.
    fn bracketed<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if self.sees_query(0) || !self.parser.consume_token(&Token::LParen) {
            return Ok(Vec::new());
        }
        let items = self.list(item)?;
        self.parser.expect_token(&Token::RParen)?;
        Ok(items)
    }

    fn value(&mut self) -> Result<String> {
        match self.parser.peek_token_ref().token {
            Token::Word(_) => Ok(self.word()?.value),
            _ => option_text(&self.parser.parse_expr()?),
        }
    }

    /// `(key value, key = value, flag)`.
    fn options(&mut self, options: &mut Options) -> Result<()> {
        self.bracketed(|reader| {
            let key = reader.word()?;
            _ = reader.parser.consume_token(&Token::Eq);
            let value = match reader.parser.peek_token_ref().token {
                Token::Comma | Token::RParen => "true".to_owned(),
                Token::LParen => reader.bracketed(Self::value)?.join(","),
                _ => reader.value()?,
            };
            match options.insert(key.value.to_lowercase(), value) {
                Some(_) => Err(SqlError::new(format!("the option {} is given twice", key.value)).at(key.span)),
                None => Ok(()),
            }
        })?;
        Ok(())
    }

    fn statement(&mut self) -> Result<Syntax> {
        if self.sees_query(0) {
            return Ok(Syntax::Query(self.query()?));
        }
        let (first, unknown) = (self.parser.peek_token().to_string().to_uppercase(), self.expected("a statement"));
        self.parser.advance_token();
        match first.as_str() {
            "EXPLAIN" => {
                let analyze = self.takes("ANALYZE");
                if !self.sees_query(0) {
                    return Err(self.expected("a query"));
                }
                Ok(Syntax::Explain { analyze, query: self.query()? })
            }
            "COPY" => self.copy(),
            "CREATE" => self.create(),
            "DROP" => self.drop(),
            "ALTER" => self.alter(),
            "INSERT" => self.insert(),
            "UPDATE" => self.change(true),
            "DELETE" => self.expect("FROM").and_then(|()| self.change(false)),
            "TRUNCATE" => {
                self.takes("TABLE");
                Ok(Syntax::Change { table: self.name()?, alias: None, assignments: Vec::new(), condition: None })
            }
            "GRANT" => self.grant(false),
            "REVOKE" => self.grant(true),
            "SET" => self.set(true),
            "RESET" => self.set(false),
            "SHOW" if self.takes("TABLES") || self.takes("ALL TABLES") => Ok(Syntax::from(Statement::ShowTables)),
            "SHOW" if self.takes("COLUMNS FROM") => Ok(Syntax::Describe(self.source()?)),
            "SHOW" if self.takes("GRANTS") => Ok(Syntax::from(Statement::ShowGrants)),
            "SHOW" => Err(self.expected("TABLES, GRANTS or COLUMNS FROM")),
            "DESCRIBE" | "DESC" => {
                self.takes("TABLE");
                Ok(Syntax::Describe(self.source()?))
            }
            "BEGIN" | "COMMIT" | "START" | "ROLLBACK" | "ABORT" | "SAVEPOINT" => Err(SqlError {
                message: "there are no transactions: each statement commits by itself, and cannot be undone".into(),
                ..unknown
            }),
            _ => Err(unknown.suggest(&first, STATEMENTS)),
        }
    }

    /// A query, or a table or file to be read whole.
    fn source(&mut self) -> Result<Box<Query>> {
        if self.sees_query(0) {
            return self.query();
        }
        let name = self.parser.parse_object_name(false)?;
        let columns: Vec<String> = self.bracketed(Self::word)?.iter().map(Ident::to_string).collect();
        let columns = if columns.is_empty() { "*".to_owned() } else { columns.join(", ") };
        syntax::select(&columns, name)
    }

    fn copy(&mut self) -> Result<Syntax> {
        let query = self.source()?;
        if self.sees("FROM") {
            let hint = "load a file with INSERT INTO table SELECT * FROM 'file'";
            return Err(SqlError::unsupported("COPY ... FROM").with_hint(hint).at(self.span()));
        }
        self.expect("TO")?;
        let (target, mut options) = (self.path()?, Options::new());
        if self.takes("STORED AS") {
            options.insert("format".to_owned(), self.word()?.value);
        }
        _ = self.takes("WITH") || self.takes("OPTIONS");
        self.options(&mut options)?;
        Ok(Syntax::Copy { query, target, options })
    }

    fn path(&mut self) -> Result<Box<Expr>> {
        match self.parser.peek_token_ref().token {
            Token::Word(_) | Token::EOF => Err(self.expected("a path in single quotes")),
            _ => Ok(Box::new(self.parser.parse_expr()?)),
        }
    }

    fn set(&mut self, has_value: bool) -> Result<Syntax> {
        self.takes("SESSION");
        let name = if self.takes("TIME ZONE") {
            "timezone".to_owned()
        } else {
            let name = self.word()?.value.to_lowercase();
            if has_value && !self.parser.consume_token(&Token::Eq) && !self.takes("TO") {
                return Err(self.expected("="));
            }
            if name == "time_zone" { "timezone".to_owned() } else { name }
        };
        let given = has_value && !self.takes("DEFAULT");
        Ok(Syntax::Set { name, value: given.then(|| self.parser.parse_expr().map(Box::new)).transpose()? })
    }
}
