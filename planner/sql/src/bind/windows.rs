//! Calls with an OVER clause. Each is brought to a form that needs no more rows at once than its
//! frame, or else to one over the whole partition, which runs as a GROUP BY and a join.

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use datafusion_expr::expr::WindowFunction;
use datafusion_expr::{Expr, SortExpr, WindowFrame, WindowFrameBound, WindowFrameUnits, WindowFunctionDefinition};
use mapfold_functions::types::{INTERVAL, TIMESTAMP, decimal, exact_digits, whole_digits};
use sqlparser::ast::{self, Ident, NamedWindowExpr, WindowSpec, WindowType};

use super::aggregates::{Modifiers, in_order, noted};
use super::calls::{fields_of, wrong_arguments};
use super::{Binder, Typed, same_name};
use crate::error::{Result, SqlError, refuse};

/// Counts of a window's rows, from which other functions are defined.
pub(super) const COUNTS: [&str; 2] = ["partition_rows", "rows_through_peers"];

#[derive(Clone)]
pub(super) struct Over {
    partition: Vec<Expr>,
    order: Vec<SortExpr>,
    frame: WindowFrame,
}

impl Over {
    pub fn is_whole(&self) -> bool {
        self.frame.start_bound.is_unbounded() && self.frame.end_bound.is_unbounded()
    }
}

/// From the first row through the current one's peers. Without an order all rows are peers.
fn default_frame(order: &[SortExpr]) -> WindowFrame {
    WindowFrame::new((!order.is_empty()).then_some(false))
}

impl Binder<'_> {
    /// A window with what it takes from the named ones filled in.
    fn specification(&mut self, mut written: WindowSpec) -> Result<WindowSpec> {
        let Some(name) = written.window_name.take() else { return Ok(written) };
        let base = self.deeper(|binder| binder.named_window(&name))?;
        let overrides = !written.partition_by.is_empty()
            || (!written.order_by.is_empty() && !base.order_by.is_empty())
            || (written.window_frame.is_some() && base.window_frame.is_some());
        if overrides {
            return Err(SqlError::new(format!("a window cannot replace a clause of the window {name}")).at(name.span));
        }
        written.partition_by = base.partition_by;
        written.order_by.extend(base.order_by);
        Ok(WindowSpec { window_frame: written.window_frame.or(base.window_frame), ..written })
    }

    fn named_window(&mut self, name: &Ident) -> Result<WindowSpec> {
        let found = self.frame().window_names.iter().find(|known| same_name(&known.0.value, &name.value));
        match found.map(|known| known.1.clone()) {
            Some(NamedWindowExpr::WindowSpec(written)) => self.specification(written),
            Some(NamedWindowExpr::NamedWindow(other)) => self.deeper(|binder| binder.named_window(&other)),
            None => Err(SqlError::new(format!("there is no window named {name}")).at(name.span)),
        }
    }

    pub(super) fn over(&mut self, written: &WindowType) -> Result<Over> {
        let written = match written {
            WindowType::WindowSpec(written) => self.specification(written.clone())?,
            WindowType::NamedWindow(name) => self.named_window(name)?,
        };
        let partition = self.exprs(&written.partition_by)?.into_iter().map(|key| Ok(self.concrete(key)?.expr));
        let partition = partition.collect::<Result<_>>()?;
        let mut order = self.sort_keys(&written.order_by)?;
        let Some(frame) = &written.window_frame else {
            return Ok(Over { frame: default_frame(&order), partition, order });
        };
        let edges = [&frame.start_bound, frame.end_bound.as_ref().unwrap_or(&ast::WindowFrameBound::CurrentRow)];
        let [start, end] = edges.map(|edge| match edge {
            ast::WindowFrameBound::Preceding(None) => 0,
            ast::WindowFrameBound::Preceding(_) => 1,
            ast::WindowFrameBound::CurrentRow => 2,
            ast::WindowFrameBound::Following(Some(_)) => 3,
            ast::WindowFrameBound::Following(None) => 4,
        });
        if start > end || start == 4 || end == 0 {
            return Err(SqlError::new("a window's frame cannot start after it ends"));
        }
        let distances = edges.into_iter().filter_map(|edge| match edge {
            ast::WindowFrameBound::Preceding(distance) | ast::WindowFrameBound::Following(distance) => {
                distance.as_deref()
            }
            ast::WindowFrameBound::CurrentRow => None,
        });
        let distances = self.exprs(distances)?;
        let units = WindowFrameUnits::from(frame.units);
        if units != WindowFrameUnits::Rows && order.is_empty() && distances.is_empty() {
            return Ok(Over { frame: default_frame(&order), partition, order });
        }
        let distance_type = match (units, written.order_by.as_slice()) {
            (WindowFrameUnits::Groups, []) => return Err(SqlError::new("a GROUPS frame needs an ORDER BY")),
            (WindowFrameUnits::Range, [key]) if !distances.is_empty() => {
                let value = self.expr(&key.expr)?;
                let (key_type, distance_type) = self.range_types(&value, &distances)?;
                order[0].expr = self.cast(value, &key_type)?.expr;
                distance_type
            }
            (WindowFrameUnits::Range, _) if !distances.is_empty() => {
                return Err(SqlError::new("a RANGE frame with a distance needs an ORDER BY with one key"));
            }
            _ => DataType::UInt64,
        };
        let mut values = Vec::new();
        for distance in distances.into_iter().rev() {
            let invalid = || SqlError::new("a frame's distance cannot be negative or NULL");
            if self
                .compare(distance.clone(), datafusion_expr::Operator::Lt, Typed::constant(0))
                .is_ok_and(|test| test == datafusion_expr::lit(true))
            {
                return Err(invalid());
            }
            let value = self.value_of(distance, &distance_type, "a frame's distance")?;
            values.push(Some(value).filter(|value| !value.is_null()).ok_or_else(invalid)?);
        }
        let [start, end] = [start, end].map(|edge| {
            let distance = if edge % 2 == 1 { values.pop() } else { None }.unwrap_or(ScalarValue::UInt64(None));
            match edge {
                0 | 1 => WindowFrameBound::Preceding(distance),
                2 => WindowFrameBound::CurrentRow,
                _ => WindowFrameBound::Following(distance),
            }
        });
        Ok(Over { partition, order, frame: WindowFrame::new_bounds(units, start, end) })
    }

    /// Types for a RANGE frame's key and distances, wide enough that their sum fits.
    fn range_types(&self, key: &Typed, distances: &[Typed]) -> Result<(DataType, DataType)> {
        let both = match &key.data_type {
            DataType::Date32 if distances.iter().all(|distance| distance.data_type.is_integer()) => {
                return Err(
                    SqlError::new("the distance between dates is an interval").with_hint("write INTERVAL 3 DAY")
                );
            }
            DataType::Date32 => return Ok((TIMESTAMP, INTERVAL)),
            DataType::Timestamp(..) => return Ok((key.data_type.clone(), INTERVAL)),
            number if number.is_numeric() => {
                self.meeting_type(distances.iter().chain([key]), "measure a frame with")?
            }
            other => {
                return Err(SqlError::new(format!(
                    "a RANGE frame cannot measure {}",
                    mapfold_functions::type_name(other)
                )));
            }
        };
        let wide = match exact_digits(&both) {
            Some((..=19, 0)) => DataType::Int64,
            Some(digits) => decimal(whole_digits(digits) + 1, digits.1),
            None => DataType::Float64,
        };
        Ok((wide.clone(), wide))
    }

    pub(super) fn window(&mut self, name: &str, mut args: Vec<Typed>, mut modifiers: Modifiers) -> Result<Typed> {
        let Some(mut over) = modifiers.over.take() else { return Err(wrong_arguments(name, &args)) };
        let mut name = name;
        let own = mapfold_functions::window(name).is_some();
        refuse(&[
            (!modifiers.order.is_empty(), "ORDER BY in the arguments of a window function"),
            (own && (modifiers.distinct || modifiers.filter.is_some()), "DISTINCT or FILTER on this window function"),
        ])?;
        match (name, args.len()) {
            ("partition_rows" | "rows_through_peers", _) => {
                over.frame = default_frame(if name == COUNTS[0] { &[] } else { &over.order });
                (name, args) = ("count", vec![Typed::constant(1i64)]);
            }
            ("row_number" | "rank" | "dense_rank", 0) => over.frame = WindowFrame::new(Some(true)),
            ("lag" | "lead", 1..=3) => {
                over.frame = WindowFrame::new(Some(true));
                if args.len() > 1 {
                    args[1] = Typed::constant(self.value_of(args[1].clone(), &DataType::Int64, "the offset")?);
                }
                if let Some(default) = args.get(2).cloned() {
                    // Whether there is a row at the offset is whether a constant from it is NULL.
                    args.truncate(2);
                    let modifiers = Modifiers { over: Some(over), ..modifiers };
                    let marker = if modifiers.ignore_nulls { args[0].clone() } else { Typed::constant(true) };
                    let found = self.window(name, vec![marker, args[1].clone()], modifiers.clone())?;
                    let value = self.window(name, args, modifiers)?;
                    return self.choice(vec![found.expr.is_not_null()], vec![value, default]);
                }
            }
            ("nth_value", 2) => {
                args[1] = Typed::constant(self.value_of(args[1].clone(), &DataType::Int64, "the position")?)
            }
            ("first_value" | "last_value", 1) => {}
            ("bool_and" | "bool_or", 1) => {
                args[0] = self.coerce(args[0].clone(), &DataType::Boolean)?;
                name = if name == "bool_and" { "min" } else { "max" };
            }
            _ if own => return Err(wrong_arguments(name, &args)),
            _ => {}
        }
        if let Some(ordered) =
            in_order(name).filter(|_| over.is_whole() && !over.order.is_empty() && !modifiers.distinct)
        {
            name = ordered;
        } else if over.is_whole() {
            (over.order, over.frame) = (Vec::new(), default_frame(&[]));
        } else if !over.is_whole() && over.frame.end_bound.is_unbounded() && !matches!(name, "array_agg" | "nth_value")
        {
            // Read backwards, the frame only grows.
            (over.order, over.frame) = (over.order.iter().map(SortExpr::reverse).collect(), over.frame.reverse());
            name = match name {
                "first_value" => "last_value",
                "last_value" => "first_value",
                other => other,
            };
        }
        if !over.frame.start_bound.is_unbounded()
            && (matches!(name, "bit_and" | "bit_or") || name.starts_with("approx_"))
        {
            return Err(SqlError::unsupported(format!("{name} over a frame whose start moves")));
        }
        let (function, data_type) = match (mapfold_functions::window(name), mapfold_functions::aggregate(name)) {
            (Some(function), _) => (
                WindowFunctionDefinition::WindowUDF(function),
                args.first().map_or(DataType::Int64, |arg| arg.data_type.clone()),
            ),
            (None, Some(function)) => {
                args = self.arguments(name, function.as_ref(), args)?;
                let data_type = function.return_field(&fields_of(&args))?.data_type().clone();
                (WindowFunctionDefinition::AggregateUDF(function), data_type)
            }
            (None, None) => return Err(wrong_arguments(name, &args)),
        };
        let mut call = WindowFunction::new(function, args.into_iter().map(|arg| arg.expr).collect());
        call.params.null_treatment = modifiers.null_treatment();
        (call.params.partition_by, call.params.order_by, call.params.window_frame) =
            (over.partition, over.order, over.frame);
        (call.params.distinct, call.params.filter) = (modifiers.distinct, modifiers.filter.map(Box::new));
        let (call, field) = (Expr::from(call), self.context.field(name, &data_type));
        if self.frame().reads_window(&call) {
            return Err(SqlError::new("a window function cannot contain another")
                .with_hint("compute the inner one in a subquery"));
        }
        let result = noted(&mut self.frame().windows, call, field);
        self.settled(name, result)
    }
}
