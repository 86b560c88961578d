//! Expressions, as a person would write them.

use datafusion_common::ScalarValue;
use mapfold_functions::{cast_target, infix, type_name};
use mapfold_job::{AggregateCall, Column, Comparison, Expr, SortKey};

/// Longer lists are cut short.
const MAX_ITEMS: usize = 12;

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, show: impl Fn(T) -> String) -> String {
    let mut items = items.into_iter();
    let mut shown: Vec<String> = items.by_ref().take(MAX_ITEMS).map(show).collect();
    shown.extend(Some(items.count()).filter(|&rest| rest > 0).map(|rest| format!("and {rest} more")));
    shown.join(", ")
}

pub(super) fn names(columns: &[Column]) -> String {
    list(columns, |column| column.name.to_string())
}

pub(super) fn order(keys: &[SortKey]) -> String {
    list(keys, |key| {
        let (direction, nulls) =
            (if key.descending { " DESC" } else { "" }, if key.nulls_first { " NULLS FIRST" } else { "" });
        format!("{}{direction}{nulls}", key.column.name)
    })
}

pub(crate) fn call_words(call: &AggregateCall) -> String {
    let counts_rows =
        call.function == "count" && matches!(&call.args[..], [Expr::Literal(value)] if !value.0.is_null());
    let args = if counts_rows { "*".into() } else { list(&call.args, words) };
    let sorted = if call.order.is_empty() { String::new() } else { format!(" ORDER BY {}", order(&call.order)) };
    let filter = call.filter.as_ref().map(|test| format!(" FILTER (WHERE {})", test.name));
    format!("{}({args}{sorted}){}", call.function, filter.unwrap_or_default())
}

pub(crate) fn words(expr: &Expr) -> String {
    let binary = |left, symbol: &str, right| format!("{} {symbol} {}", operand(left), operand(right));
    match expr {
        Expr::Column(column) => column.name.to_string(),
        Expr::Literal(value) => literal(&value.0),
        Expr::Subquery { stage, .. } => format!("(the value from {stage})"),
        Expr::Compare(left, comparison, right) => binary(left, symbol(*comparison), right),
        Expr::And(left, right) => [left, right]
            .map(|part| if matches!(**part, Expr::Or(..)) { operand(part) } else { words(part) })
            .join(" AND "),
        Expr::Or(left, right) => format!("{} OR {}", words(left), words(right)),
        Expr::Operator(left, symbol, right) => binary(left, symbol, right),
        Expr::Not(inner) => match inner.as_ref() {
            Expr::IsNull(value) => format!("{} IS NOT NULL", operand(value)),
            other => format!("NOT {}", operand(other)),
        },
        Expr::IsNull(value) => format!("{} IS NULL", operand(value)),
        Expr::Negate(value) => format!("-{}", operand(value)),
        Expr::Cast { value, to, .. } => format!("CAST({} AS {})", words(value), type_name(to)),
        Expr::Case { subject, branches, otherwise } => {
            let subject = subject.iter().map(|subject| words(subject));
            let branches = branches.iter().map(|(when, then)| format!("WHEN {} THEN {}", words(when), words(then)));
            let otherwise = otherwise.iter().map(|value| format!("ELSE {}", words(value)));
            format!("CASE {} END", subject.chain(branches).chain(otherwise).collect::<Vec<_>>().join(" "))
        }
        Expr::In { value, list: items } => format!("{} IN ({})", operand(value), list(items, words)),
        Expr::Like { value, pattern, similar: true, .. } => binary(value, "SIMILAR TO", pattern),
        Expr::Like { value, pattern, any_case, .. } => binary(value, if *any_case { "ILIKE" } else { "LIKE" }, pattern),
        Expr::Call { function, args } => match (&args[..], infix(function), cast_target(function)) {
            ([left, right], Some(symbol), _) => binary(left, symbol, right),
            ([value, Expr::Literal(to)], _, Some(cast)) => {
                format!("{cast}({} AS {})", words(value), type_name(&to.0.data_type()))
            }
            _ => format!("{function}({})", list(args, words)),
        },
    }
}

fn operand(expr: &Expr) -> String {
    match expr {
        Expr::Call { function, .. } if infix(function).is_none() => words(expr),
        Expr::Column(_) | Expr::Literal(_) | Expr::Subquery { .. } | Expr::Cast { .. } | Expr::Case { .. } => {
            words(expr)
        }
        _ => format!("({})", words(expr)),
    }
}

fn literal(value: &ScalarValue) -> String {
    let shown = value.to_array().ok().and_then(|array| arrow::util::display::array_value_to_string(&array, 0).ok());
    match shown.filter(|_| !value.is_null()) {
        None => "NULL".into(),
        Some(text) if value.data_type().is_numeric() || matches!(value, ScalarValue::Boolean(_)) => text,
        Some(text) => format!("'{}'", text.replace('\'', "''")),
    }
}

fn symbol(comparison: Comparison) -> &'static str {
    match comparison {
        Comparison::Equal => "=",
        Comparison::NotEqual => "<>",
        Comparison::Less => "<",
        Comparison::LessOrEqual => "<=",
        Comparison::Greater => ">",
        Comparison::GreaterOrEqual => ">=",
        Comparison::Distinct => "IS DISTINCT FROM",
        Comparison::NotDistinct => "IS NOT DISTINCT FROM",
    }
}

/// A count with its thousands set apart, and its noun.
pub(super) fn count(number: u64, noun: &str) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{} {noun}{}", groups.join(","), if number == 1 { "" } else { "s" })
}
