//! Cuts SQL that is still being typed into tokens. Unlike a parser, it takes any text.

/// The words that people type, not the thousand that the parser knows.
pub const KEYWORDS: &str = "ALL ANALYZE AND ANY AS ASC BETWEEN BIGINT BOOLEAN BY CASE CAST COPY CREATE CROSS CUBE \
    CURRENT DATE DECIMAL DELETE DESC DESCRIBE DISTINCT DOUBLE DROP ELSE END EXCEPT EXCLUDE EXISTS EXPLAIN EXTERNAL \
    FALSE FILTER FIRST FOLLOWING FROM FULL GROUP GROUPING HAVING IF ILIKE IN INNER INSERT INTEGER INTERSECT INTERVAL \
    INTO IS JOIN LAST LEFT LIKE LIMIT LOCATION NOT NULL NULLS OFFSET ON OPTIONS OR ORDER OUTER OVER OVERWRITE \
    PARTITION PRECEDING QUALIFY RANGE RECURSIVE REPLACE RIGHT ROLLUP ROW ROWS SELECT SET SETS SHOW STORED TABLE \
    TABLES THEN TIMESTAMP TO TRUE UNBOUNDED UNION UPDATE USING VALUES VARCHAR VIEW WHEN WHERE WINDOW WITH";

pub fn is_keyword(word: &str) -> bool {
    KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(word))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Word,
    QuotedName,
    Text,
    Number,
    Comment,
    Other,
}

pub fn is_word(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// Tokens that together are the whole text.
pub fn tokens(mut text: &str) -> impl Iterator<Item = (Kind, &str)> {
    std::iter::from_fn(move || {
        let first = text.chars().next()?;
        let through = |skip: usize, end: &str| text[skip..].find(end).map_or(text.len(), |at| skip + at + end.len());
        let in_quotes = |quote: &str| {
            let mut end = through(1, quote);
            while text[end..].starts_with(quote) {
                end = through(end + 1, quote);
            }
            end
        };
        let (kind, length) = match first {
            '\'' => (Kind::Text, in_quotes("'")),
            '"' => (Kind::QuotedName, in_quotes("\"")),
            '-' if text.starts_with("--") => (Kind::Comment, through(2, "\n")),
            '/' if text.starts_with("/*") => (Kind::Comment, through(2, "*/")),
            '0'..='9' => (Kind::Number, text.find(|c| !is_word(c) && c != '.').unwrap_or(text.len())),
            _ if is_word(first) => (Kind::Word, text.find(|c| !is_word(c)).unwrap_or(text.len())),
            _ => (Kind::Other, first.len_utf8()),
        };
        let token;
        (token, text) = text.split_at(length);
        Some((kind, token))
    })
}
