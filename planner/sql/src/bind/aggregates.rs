//! Calls of aggregate functions, with or without a window.

use arrow::datatypes::{DataType, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::{AggregateFunction, NullTreatment};
use datafusion_expr::{Expr, SortExpr};
use mapfold_functions::types::TIME;
use sqlparser::ast::{self, OrderByExpr, OrderBySort, WindowType};

use super::calls::{fields_of, plan_type, wrong_arguments};
use super::macros::AGGREGATES;
use super::{Binder, Typed};
use crate::error::{Result, SqlError, refuse};
use crate::tree::exprs;
use crate::tree::nodes::Named;

/// The aggregates whose answer depends on the order of their rows.
/// Each has a form that takes rows in any order, with their keys.
pub(super) fn in_order(name: &str) -> Option<&'static str> {
    match name {
        "array_agg" => Some("list_in_order"),
        "first_value" => Some("first_in_order"),
        "last_value" => Some("last_in_order"),
        _ => None,
    }
}

/// What a call has beside its arguments, as it was written.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Clauses {
    pub distinct: bool,
    pub order: Vec<OrderByExpr>,
    pub within_group: Vec<OrderByExpr>,
    pub filter: Option<ast::Expr>,
    pub ignore_nulls: bool,
    pub over: Option<WindowType>,
}

/// The same, bound.
#[derive(Clone)]
pub(super) struct Modifiers {
    pub distinct: bool,
    pub order: Vec<SortExpr>,
    pub filter: Option<Expr>,
    pub ignore_nulls: bool,
    pub over: Option<super::windows::Over>,
}

impl Modifiers {
    pub fn null_treatment(&self) -> Option<NullTreatment> {
        self.ignore_nulls.then_some(NullTreatment::IgnoreNulls)
    }

    fn without_nulls(mut self, value: &Typed) -> Self {
        let present = value.expr.clone().is_not_null();
        self.filter = Some(self.filter.map_or(present.clone(), |filter| filter.and(present)));
        self
    }
}

fn can_fail(expr: &Expr) -> bool {
    matches!(expr, Expr::ScalarFunction(call) if ["divide", "floor_divide", "modulo", "cast", "strptime", "error"].contains(&call.name()))
}

/// Adds a call to those that wait for their node, unless it is there already.
pub(super) fn noted(calls: &mut Vec<Named>, call: Expr, field: FieldRef) -> Typed {
    let known = calls.iter().position(|(known, _)| *known == call && !call.is_volatile());
    let place = known.unwrap_or_else(|| {
        calls.push((call, field));
        calls.len() - 1
    });
    Typed::column(&calls[place].1)
}

impl Binder<'_> {
    pub(super) fn is_aggregate_or_window(&self, name: &str) -> bool {
        AGGREGATES.has(name)
            || mapfold_functions::aggregate(name).is_some()
            || mapfold_functions::window(name).is_some()
            || (self.expansion.is_some() && super::windows::COUNTS.contains(&name))
    }

    pub(super) fn aggregate_or_window(
        &mut self,
        name: &str,
        written: &[&ast::Expr],
        clauses: Clauses,
    ) -> Result<Typed> {
        let name = AGGREGATES.synonym(name);
        if name == "grouping" {
            refuse(&[(clauses != Clauses::default(), "a clause on grouping()")])?;
            let keys: Vec<Expr> = self.exprs(written.iter().copied())?.into_iter().map(|key| key.expr).collect();
            let field = self.context.field(name, &DataType::Int64);
            let groupings = &mut self.frame().groupings;
            let place = groupings.iter().position(|(known, _)| *known == keys).unwrap_or(groupings.len());
            groupings.extend((place == groupings.len()).then_some((keys, field)));
            return Ok(Typed::column(&groupings[place].1));
        }
        // Inside an aggregate, a name is a column of the rows even if an alias has it too.
        let grouped = if clauses.over.is_none() { self.frame().grouped.take() } else { self.frame().grouped.clone() };
        let bound = self.exprs(written.iter().copied()).and_then(|args| self.modified(name, args, clauses));
        self.frame().grouped = grouped;
        let (args, modifiers) = bound?;
        self.aggregate(name, args, modifiers)
    }

    fn modified(&mut self, name: &str, mut args: Vec<Typed>, mut clauses: Clauses) -> Result<(Vec<Typed>, Modifiers)> {
        if let Some(modifiers) = self.expansion.as_ref().and_then(|expansion| expansion.modifiers.clone()) {
            return Ok((args, modifiers));
        }
        match (name, clauses.within_group.as_slice()) {
            (_, []) => {}
            ("quantile_cont" | "quantile_disc" | "approx_percentile_cont" | "mode", [key]) => {
                let descending = key.options.sort == Some(OrderBySort::Desc) && name != "mode";
                refuse(&[(descending && name != "quantile_cont", "DESC in WITHIN GROUP of this function")])?;
                if descending && let Some(fraction) = args.pop() {
                    args.push(self.scalar("subtract", vec![Typed::constant(1), fraction])?);
                }
                args.insert(0, self.expr(&key.expr)?);
            }
            ("string_agg" | "array_agg", _) if clauses.order.is_empty() => clauses.order = clauses.within_group,
            _ => return Err(SqlError::new(format!("{name} cannot take this WITHIN GROUP clause"))),
        }
        let modifiers = Modifiers {
            distinct: clauses.distinct,
            order: self.sort_keys(&clauses.order)?,
            filter: clauses.filter.as_ref().map(|filter| self.predicate(filter)).transpose()?,
            ignore_nulls: clauses.ignore_nulls,
            over: clauses.over.as_ref().map(|over| self.over(over)).transpose()?,
        };
        Ok((args, modifiers))
    }

    fn aggregate(&mut self, name: &str, mut args: Vec<Typed>, mut modifiers: Modifiers) -> Result<Typed> {
        if let Some(definition) = AGGREGATES.definition(name, args.len()) {
            return self.expand(name, definition, args, Some(modifiers));
        }
        match (name, args.len()) {
            ("count", 0) => args.push(Typed::constant(1i64)),
            ("count", 2..) => return Err(wrong_arguments(name, &args)),
            ("any_value", 1) if modifiers.over.is_some() => {
                return self.aggregate("first_value", args, Modifiers { ignore_nulls: true, ..modifiers });
            }
            ("any_value", 1) => return self.aggregate("first_value", args.clone(), modifiers.without_nulls(&args[0])),
            ("string_agg", 2) => {
                let (separator, text) = (args.remove(1), self.cast(args.remove(0), &DataType::Utf8View)?);
                let separator = Typed::constant(self.value_of(separator, &DataType::Utf8View, "the separator")?);
                let list = self.aggregate("array_agg", vec![text.clone()], modifiers.without_nulls(&text))?;
                return self.function("array_to_string", vec![list, separator]);
            }
            ("avg" | "median" | "quantile_cont", 1..) if args[0].data_type.is_temporal() => {
                let given = args[0].data_type.clone();
                args[0] = self.function("epoch_us", vec![args[0].clone()])?;
                let micros = self.aggregate(name, args, modifiers)?;
                let micros = self.cast(micros, &DataType::Int64)?;
                let time = self.function("micros_to_timestamp", vec![micros.clone()])?;
                return match given {
                    DataType::Interval(_) | DataType::Duration(_) => self.interval_of(micros, "microsecond"),
                    DataType::Timestamp(_, Some(_)) => self.function("timezone", vec![Typed::text("UTC"), time]),
                    DataType::Time32(_) | DataType::Time64(_) => self.cast(time, &TIME),
                    _ => Ok(time),
                };
            }
            ("nth_value", 2) if modifiers.over.as_ref().is_none_or(super::windows::Over::is_whole) => {
                let place = args.remove(1);
                if std::mem::take(&mut modifiers.ignore_nulls) {
                    modifiers = modifiers.without_nulls(&args[0]);
                }
                let list = self.aggregate("array_agg", args, modifiers)?;
                let place = self.scalar("greatest", vec![place, Typed::constant(0)])?;
                return self.function("array_element", vec![list, place]);
            }
            _ => {}
        }
        if in_order(name).is_none() {
            modifiers.order.clear();
        }
        if matches!(name, "min" | "max" | "bool_and" | "bool_or") {
            modifiers.distinct = false;
        }
        let guarded = |arg: Typed| match &modifiers.filter {
            // An argument may fail for just the rows that the filter is there to keep out.
            Some(filter) if !modifiers.distinct && exprs::any(&arg.expr, can_fail) => {
                self.choice(vec![self.context.copy(filter)?], vec![arg])
            }
            _ => self.concrete(arg),
        };
        let args = args.into_iter().map(guarded).collect::<Result<Vec<_>>>()?;
        if modifiers.over.is_some() {
            return self.window(name, args, modifiers);
        }
        let name = in_order(name).filter(|_| !modifiers.order.is_empty()).unwrap_or(name);
        let Some(function) = mapfold_functions::aggregate(name) else {
            let error = SqlError::new(format!("{name} is a window function and needs an OVER clause"));
            return Err(if self.expansion.is_some() {
                SqlError::new("this window function needs an OVER clause")
            } else {
                error
            });
        };
        if modifiers.distinct && modifiers.order.iter().any(|key| !args.iter().any(|arg| arg.expr == key.expr)) {
            return Err(SqlError::new("an aggregate with DISTINCT can be ordered only by its argument"));
        }
        let args = self.arguments(name, function.as_ref(), args)?;
        let field = self.context.field(name, function.return_field(&fields_of(&args))?.data_type());
        let nulls = modifiers.null_treatment();
        let (args, filter) = (args.into_iter().map(|arg| arg.expr).collect(), modifiers.filter.map(Box::new));
        let call = Expr::AggregateFunction(AggregateFunction::new_udf(
            function,
            args,
            modifiers.distinct,
            filter,
            modifiers.order,
            nulls,
        ));
        self.plain(&call, "an aggregate function")?;
        // An aggregate of only an outer query's columns is that query's.
        let owner = self.frames.iter().rposition(|frame| {
            exprs::reads(&call, |name| {
                self.subqueries.contains_key(name) || frame.columns.iter().any(|column| column.field.name() == name)
            })
        });
        let owner = owner.unwrap_or(self.frames.len() - 1);
        let result = noted(&mut self.frames[owner].aggregates, call, field);
        self.settled(name, result)
    }

    /// Gives a result the type that plans use for it.
    pub(super) fn settled(&self, name: &str, result: Typed) -> Result<Typed> {
        let wanted = match name {
            "approx_distinct" | "regr_count" => DataType::Int64,
            _ => plan_type(&result.data_type),
        };
        self.cast(result, &wanted)
    }

    pub(super) fn sort_keys(&mut self, written: &[OrderByExpr]) -> Result<Vec<SortExpr>> {
        let mut keys = Vec::new();
        for key in written {
            let value = self.expr(&key.expr)?;
            keys.push(self.sort_key(value, &key.options)?);
            refuse(&[(key.with_fill.is_some(), "WITH FILL")])?;
        }
        Ok(keys)
    }

    /// NULLs come last in either direction, unless asked otherwise.
    pub(super) fn sort_key(&self, value: Typed, options: &ast::OrderByOptions) -> Result<SortExpr> {
        refuse(&[(matches!(options.sort, Some(OrderBySort::Using(_))), "ORDER BY ... USING")])?;
        let value = if value.data_type.is_null() { Typed::constant(ScalarValue::Int32(None)) } else { value };
        Ok(self.comparable(value)?.sort(options.sort != Some(OrderBySort::Desc), options.nulls_first == Some(true)))
    }
}
