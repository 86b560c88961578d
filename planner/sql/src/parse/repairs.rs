//! Rewrites, token by token, the forms of DuckDB's SQL that the parser misreads.
//!
//! | Written | Read as |
//! |---|---|
//! | `a ** b` | `a ^ b` |
//! | `a ISNULL` | `a IS NULL` |
//! | `FILTER (test)` | `FILTER (WHERE test)` |
//! | `FROM t WHERE ...` | `SELECT * FROM t WHERE ...` |
//! | `((q) UNION ...)` | `(SELECT * FROM (q) UNION ...)` |
//! | `IN ((q), ...)` | `IN (+(q), ...)` |

use std::collections::BTreeMap;

use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, TokenWithSpan};

/// The parser's own token for `//` works only in dialects that lack other things we need.
pub const FLOOR_DIVIDE: &str = "//";

fn is_any(token: &Token, keywords: &[Keyword]) -> bool {
    matches!(token, Token::Word(word) if keywords.contains(&word.keyword))
}

pub fn is_set_operator(token: &Token) -> bool {
    is_any(token, &[Keyword::UNION, Keyword::EXCEPT, Keyword::INTERSECT, Keyword::MINUS])
}

/// The statement, or what is inside a pair of brackets.
struct Level {
    start: usize,
    /// Whether a FROM here would begin a query.
    awaits_query: bool,
    /// A FROM that began a query and has had no SELECT after it.
    leading_from: Option<usize>,
}

pub fn repaired(mut tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    use Keyword::*;
    tokens.dedup_by(|second, first| {
        let power = first.token == Token::Mul && second.token == Token::Mul;
        if power {
            first.token = Token::Caret;
        }
        power
    });
    let mut insertions = BTreeMap::new();
    for at in 0..tokens.len() {
        let is_called = tokens.get(at + 1).is_some_and(|next| next.token == Token::LParen);
        if !is_called
            && matches!(&tokens[at].token, Token::Word(word) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case("isnull"))
        {
            tokens[at].token = Token::make_keyword("NULL");
            insertions.insert(at, vec![Token::make_keyword("IS")]);
        }
    }
    for token in tokens.iter_mut().filter(|token| token.token == Token::DuckIntDiv) {
        token.token = Token::CustomBinaryOperator(FLOOR_DIVIDE.to_owned());
    }

    let token = |at: usize| tokens.get(at).map_or(&Token::EOF, |token| &token.token);
    let select_all = || vec![Token::make_keyword("SELECT"), Token::Mul];
    let level = |start: usize| {
        let opens = is_any(token(start), &[FROM, WITH, EXPLAIN, CREATE, INSERT, DESCRIBE]);
        Level { start, awaits_query: opens && !is_any(token(start.wrapping_sub(2)), &[TRIM]), leading_from: None }
    };
    let (mut outer, mut current) = (Vec::new(), level(0));
    for at in 0..tokens.len() {
        match token(at) {
            Token::LParen => outer.push(std::mem::replace(&mut current, level(at + 1))),
            Token::RParen if let Some(around) = outer.pop() => {
                let closed = std::mem::replace(&mut current, around);
                let (bracket, next) = (closed.start - 1, token(at + 1));
                let doubled = bracket >= 2 && current.start == bracket;
                if doubled && is_set_operator(next) {
                    insertions.insert(bracket, [select_all(), vec![Token::make_keyword("FROM")]].concat());
                } else if doubled
                    && is_any(token(bracket - 2), &[IN])
                    && is_any(token(closed.start), &[SELECT, WITH])
                    && !(*next == Token::RParen || is_any(next, &[ORDER, LIMIT]))
                {
                    insertions.insert(bracket, vec![Token::Plus]);
                }
            }
            word if is_any(word, &[FILTER])
                && [token(at.wrapping_sub(1)), token(at + 1)] == [&Token::RParen, &Token::LParen]
                && !is_any(token(at + 2), &[WHERE]) =>
            {
                insertions.insert(at + 2, vec![Token::make_keyword("WHERE")]);
            }
            word if is_any(word, &[SELECT]) => {
                current.awaits_query = false;
                current.leading_from.take().and_then(|from| insertions.remove(&from));
            }
            word if is_any(word, &[FROM]) && current.awaits_query => {
                (current.awaits_query, current.leading_from) = (false, Some(at));
                insertions.insert(at, select_all());
            }
            word if is_set_operator(word) && *token(at.wrapping_sub(1)) != Token::Mul => {
                (current.awaits_query, current.leading_from) = (true, None);
            }
            _ => {}
        }
    }
    if insertions.is_empty() {
        return tokens;
    }
    let with_insertion = |(at, token): (usize, TokenWithSpan)| {
        let span = token.span;
        insertions.remove(&at).into_iter().flatten().map(move |new| TokenWithSpan::new(new, span)).chain([token])
    };
    tokens.into_iter().enumerate().flat_map(with_insertion).collect()
}
