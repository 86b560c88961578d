//! Text to tokens. The parser limits how deeply it calls itself, but builds `1 + 1 + ...` in a
//! loop, as a tree that is as deep as the text is long. So that depth is limited here.

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan, Tokenizer, Word};

use super::dialect::Mapfold;
use super::repairs::{is_set_operator, repaired};
use crate::error::{Result, SqlError};
use crate::{MAX_DEPTH, MAX_STATEMENT_BYTES};

/// Tokens between two commas, with those of the expressions around them. It allows 10,000
/// comparisons joined by OR.
const MAX_EXPRESSION_TOKENS: usize = 50_000;
/// Set operations in one statement.
const MAX_SET_OPERATIONS: usize = 5000;

/// As many as a JDBC driver can count.
const MAX_PARAMETERS: usize = 65_535;

/// The highest number of a parameter.
pub fn parameters<'t>(mut tokens: impl Iterator<Item = &'t TokenWithSpan>) -> Result<usize> {
    tokens.try_fold(0, |highest, token| match &token.token {
        Token::Placeholder(name) if is_numbered(name) => match name[1..].parse() {
            Ok(number @ 1..=MAX_PARAMETERS) => Ok(highest.max(number)),
            _ => Err(SqlError::new(format!("parameters are numbered from 1 to {MAX_PARAMETERS}")).at(token.span)),
        },
        _ => Ok(highest),
    })
}

fn is_numbered(placeholder: &str) -> bool {
    placeholder.len() > 1 && placeholder.bytes().skip(1).all(|byte| byte.is_ascii_digit())
}

pub fn tokens(sql: &str) -> Result<Vec<TokenWithSpan>> {
    if sql.len() > MAX_STATEMENT_BYTES {
        let message = format!("the statement is too long: the limit is {} MiB", MAX_STATEMENT_BYTES >> 20);
        return Err(SqlError::new(message).with_hint("put the data in a file and read that"));
    }
    let mut tokens =
        Tokenizer::new(&Mapfold::TOKENS, sql).tokenize_with_location().map_err(sqlparser::parser::ParserError::from)?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    // The length of the run at each open bracket, counted from the outermost.
    let (mut opened, mut run, mut set_operations, mut marks) = (Vec::new(), 0, 0, 0);
    let (mut cases, mut prefixes, mut has_numbers) = (0usize, 0, false);
    for token in &mut tokens {
        run += 1;
        let is_prefix =
            matches!(&token.token, Token::Minus | Token::Plus | Token::Word(Word { keyword: Keyword::NOT, .. }));
        prefixes = if is_prefix { prefixes + 1 } else { 0 };
        match &mut token.token {
            Token::LParen | Token::LBracket | Token::LBrace => opened.push(run),
            Token::RParen | Token::RBracket | Token::RBrace => run = opened.pop().unwrap_or(run),
            Token::Word(word) if word.keyword == Keyword::CASE => cases += 1,
            Token::Word(word) if word.keyword == Keyword::END => cases = cases.saturating_sub(1),
            Token::Comma => run = opened.last().copied().unwrap_or(0),
            other if is_set_operator(other) => set_operations += 1,
            Token::Placeholder(name) if name == "?" => {
                marks += 1;
                *name = format!("${marks}");
            }
            Token::Placeholder(name) => has_numbers |= is_numbered(name),
            _ => {}
        }
        let refusal = if marks > 0 && has_numbers {
            SqlError::new("a statement cannot have both ? and numbered parameters")
        } else if opened.len() + cases + prefixes > MAX_DEPTH {
            SqlError::too_deep()
        } else if run > MAX_EXPRESSION_TOKENS {
            SqlError::new(format!("the expression is too long: the limit is {MAX_EXPRESSION_TOKENS} tokens"))
        } else if set_operations > MAX_SET_OPERATIONS {
            SqlError::new(format!("the statement has too many set operations: the limit is {MAX_SET_OPERATIONS}"))
        } else {
            continue;
        };
        return Err(refusal.at(token.span));
    }
    Ok(repaired(tokens))
}
