//! DuckDB's syntax, as far as the parser can be set up for it.

use std::any::TypeId;

use sqlparser::ast::{Expr, UnaryOperator};
use sqlparser::dialect::{Dialect, DuckDbDialect, PostgreSqlDialect, Precedence};
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

/// Some forms cannot be switched on, but only had by posing as one of the library's dialects.
#[derive(Debug)]
pub struct Mapfold {
    poses_as: TypeId,
}

impl Mapfold {
    pub const TOKENS: Self = Self { poses_as: TypeId::of::<DuckDbDialect>() };
    pub const GRAMMAR: Self = Self { poses_as: TypeId::of::<PostgreSqlDialect>() };
}

macro_rules! allow {
    ($($feature:ident),* $(,)?) => {
        $(fn $feature(&self) -> bool {
            true
        })*
    };
}

impl Dialect for Mapfold {
    fn dialect(&self) -> TypeId {
        self.poses_as
    }

    fn is_identifier_start(&self, c: char) -> bool {
        DuckDbDialect.is_identifier_start(c)
    }

    fn is_identifier_part(&self, c: char) -> bool {
        c.is_alphanumeric() || c == '_' || c == '$'
    }

    /// As in PostgreSQL, powers come before products, and other operators after sums.
    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        Some(Ok(match parser.peek_token_ref().token {
            Token::Caret => self.prec_value(Precedence::MulDivModOp) + 1,
            Token::CustomBinaryOperator(_) => self.prec_value(Precedence::MulDivModOp),
            Token::StringConcat | Token::Pipe | Token::Ampersand | Token::ShiftLeft | Token::ShiftRight => {
                self.prec_value(Precedence::PlusMinus) - 1
            }
            _ => return None,
        }))
    }

    /// A sign comes before a power, too.
    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        parser.consume_token(&Token::Minus).then(|| {
            let operand = parser.parse_subexpr(self.prec_value(Precedence::MulDivModOp) + 1)?;
            Ok(Expr::UnaryOp { op: UnaryOperator::Minus, expr: Box::new(operand) })
        })
    }

    allow! {
        allow_extract_custom,
        allow_extract_single_quotes,
        supports_array_typedef_with_brackets,
        supports_bitwise_shift_operators,
        supports_comma_separated_trim,
        supports_dictionary_syntax,
        supports_filter_during_aggregation,
        supports_from_first_select,
        supports_group_by_expr,
        supports_group_by_with_modifier,
        supports_in_empty_list,
        supports_left_associative_joins_without_parens,
        supports_limit_comma,
        supports_named_fn_args_with_assignment_operator,
        supports_nested_comments,
        supports_notnull_operator,
        supports_numeric_literal_underscores,
        supports_order_by_all,
        supports_select_wildcard_except,
        supports_select_wildcard_exclude,
        supports_select_wildcard_rename,
        supports_select_wildcard_replace,
        supports_string_escape_constant,
        supports_trailing_commas,
        supports_unicode_string_literal,
        supports_window_clause_named_window_reference,
        supports_window_function_null_treatment_arg,
    }
}
