//! GROUP BY: its keys and sets, and the rule that all that follows reads only keys and aggregates.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_expr::{Aggregate, Expr, GroupingSet, LogicalPlan, Operator};
use sqlparser::ast::{self, GroupByExpr, GroupByWithModifier, Spanned};

use super::select::{Item, Outputs, numbered};
use super::subqueries::Kind;
use super::{Binder, Typed};
use crate::display_name;
use crate::error::{Result, SqlError};
use crate::tree::exprs::{self, Names, column};
use crate::tree::nodes::{self, Named, has};

/// Every row is aggregated once for each set. This is a CUBE of twelve keys.
const MAX_SETS: usize = 4096;
/// One 64-bit number tells which keys a set has, and which copy of a repeated set it is.
const MAX_KEYS_IN_SETS: usize = 50;

/// Places among the keys.
type Set = Vec<usize>;

#[derive(Default)]
pub(super) struct Grouping {
    pub keys: Vec<Typed>,
    /// With fewer than two, rows are simply grouped by all the keys.
    sets: Vec<Set>,
}

fn too_many_sets() -> SqlError {
    SqlError::new(format!("GROUP BY has too many sets: the limit is {MAX_SETS} sets of {MAX_KEYS_IN_SETS} keys"))
}

fn rollup(parts: &[Set]) -> Vec<Set> {
    (0..=parts.len()).rev().map(|count| parts[..count].concat()).collect()
}

fn cube(parts: &[Set]) -> Result<Vec<Set>> {
    parts.iter().try_fold(vec![Set::new()], |sets, part| product(&sets, &[part.clone(), Set::new()]))
}

fn product(left: &[Set], right: &[Set]) -> Result<Vec<Set>> {
    if left.len() * right.len() > MAX_SETS {
        return Err(too_many_sets());
    }
    Ok(left.iter().flat_map(|a| right.iter().map(move |b| [a.as_slice(), b].concat())).collect())
}

impl Binder<'_> {
    pub(super) fn grouping(&mut self, written: &GroupByExpr, items: &[Item]) -> Result<Option<Grouping>> {
        let mut grouping = Grouping { keys: Vec::new(), sets: vec![Set::new()] };
        let modifiers = match written {
            GroupByExpr::Expressions(keys, _) if keys.is_empty() => return Ok(None),
            GroupByExpr::Expressions(keys, modifiers) => {
                for key in keys {
                    let sets = self.sets(key, items, &mut grouping.keys)?;
                    grouping.sets = product(&grouping.sets, &sets)?;
                }
                modifiers
            }
            GroupByExpr::All(modifiers) => {
                for item in items {
                    let frame = self.frame();
                    let later = frame.reads_aggregate(&item.value.expr) || frame.reads_window(&item.value.expr);
                    if !later && exprs::reads(&item.value.expr, |_| true) {
                        let place = self.key(item.value.clone(), &mut grouping.keys)?;
                        grouping.sets[0].push(place);
                    }
                }
                modifiers
            }
        };
        let each_key = || (0..grouping.keys.len()).map(|place| vec![place]).collect::<Vec<_>>();
        grouping.sets = match (modifiers.as_slice(), grouping.sets.len()) {
            ([], _) => grouping.sets,
            ([GroupByWithModifier::Rollup], 1) => rollup(&each_key()),
            ([GroupByWithModifier::Cube], 1) => cube(&each_key())?,
            _ => return Err(SqlError::unsupported("this modifier of GROUP BY")),
        };
        if grouping.sets.len() > 1 && grouping.keys.len() > MAX_KEYS_IN_SETS {
            return Err(too_many_sets());
        }
        Ok(Some(grouping))
    }

    fn key(&mut self, value: Typed, keys: &mut Vec<Typed>) -> Result<usize> {
        self.plain(&value.expr, "GROUP BY")?;
        let value = self.concrete(value)?;
        Ok(keys.iter().position(|known| known.expr == value.expr).unwrap_or_else(|| {
            keys.push(value);
            keys.len() - 1
        }))
    }

    /// The sets that one entry of GROUP BY stands for.
    fn sets(&mut self, written: &ast::Expr, items: &[Item], keys: &mut Vec<Typed>) -> Result<Vec<Set>> {
        let mut all_of = |binder: &mut Self, parts: &[ast::Expr]| {
            parts.iter().try_fold(vec![Set::new()], |sets, part| product(&sets, &binder.sets(part, items, keys)?))
        };
        Ok(match written {
            ast::Expr::Tuple(parts) => all_of(self, parts)?,
            ast::Expr::GroupingSets(sets) => {
                sets.iter().map(|set| all_of(self, set)).collect::<Result<Vec<_>>>()?.concat()
            }
            ast::Expr::Rollup(parts) | ast::Expr::Cube(parts) => {
                let parts = parts.iter().map(|part| Ok(all_of(self, part)?.concat())).collect::<Result<Vec<_>>>()?;
                if parts.len() > MAX_KEYS_IN_SETS {
                    return Err(too_many_sets());
                }
                if matches!(written, ast::Expr::Cube(_)) { cube(&parts)? } else { rollup(&parts) }
            }
            _ => {
                let value = match numbered(written, items, "GROUP BY")? {
                    Some(value) => self.copy(value)?,
                    None => self.expr(written)?,
                };
                vec![vec![self.key(value, keys).map_err(|error| error.at(written.span()))?]]
            }
        })
    }

    /// Aggregates the rows, and makes the outputs read the result.
    pub(super) fn group(
        &mut self,
        plan: LogicalPlan,
        grouping: Grouping,
        outputs: &mut Outputs,
    ) -> Result<LogicalPlan> {
        let calls = std::mem::take(&mut self.frame().aggregates);
        let plan =
            self.attach(plan, grouping.keys.iter().map(|key| &key.expr).chain(calls.iter().map(|call| &call.0)))?;
        let (mut keys, mut computed) = (Vec::<Named>::new(), Vec::new());
        for key in grouping.keys {
            let field =
                key.expr.try_as_col().and_then(|own| nodes::field(&plan, &own.name)).cloned().unwrap_or_else(|| {
                    let item = outputs.items.iter().find(|item| item.value.expr == key.expr);
                    let field = self.context.field(item.map_or("key", |item| &item.name), &key.data_type);
                    computed.push((key.expr.clone(), Arc::clone(&field)));
                    field
                });
            keys.push((key.expr, field));
        }
        let is_key = |name: &str| keys.iter().any(|(_, field)| field.name() == name);
        let lost = nodes::fields(&plan)
            .iter()
            .map(|field| field.name())
            .filter(|name| !is_key(name) && !self.subqueries.contains_key(*name));
        let lost: Names = lost.cloned().collect();
        let groupings = std::mem::take(&mut self.frame().groupings);
        let plan = self.aggregated(nodes::extend(plan, computed)?, &keys, &grouping.sets, calls, groupings)?;

        let regrouper = Regrouper { keys, lost };
        for item in &mut outputs.items {
            self.regroup(&mut item.value.expr, &regrouper, &plan).map_err(|error| error.at(item.span()))?;
        }
        let mut later = (std::mem::take(&mut self.frame().windows), std::mem::take(&mut self.frame().unnests));
        for expr in outputs.clauses().chain(later.0.iter_mut().chain(&mut later.1).map(|call| &mut call.0)) {
            self.regroup(expr, &regrouper, &plan)?;
        }
        (self.frame().windows, self.frame().unnests) = later;
        Ok(plan)
    }

    fn aggregated(
        &self,
        plan: LogicalPlan,
        keys: &[Named],
        sets: &[Set],
        calls: Vec<Named>,
        groupings: Vec<(Vec<Expr>, FieldRef)>,
    ) -> Result<LogicalPlan> {
        let fields: Vec<FieldRef> = keys.iter().map(|(_, field)| Arc::clone(field)).collect();
        // The set's number has a bit for each key, in the order that the sets first name them.
        let mut order: Vec<usize> = Vec::new();
        let mut copies = HashMap::<Set, usize>::new();
        let mut columns = Vec::new();
        for set in sets {
            let mut set = set.clone();
            set.sort_unstable();
            set.dedup();
            order.extend(set.iter().filter(|place| !order.contains(place)).collect::<Vec<_>>());
            columns.push(set.iter().map(|&place| column(&fields[place])).collect());
            *copies.entry(set).or_default() += 1;
        }
        let id_type = Aggregate::grouping_id_type(order.len(), copies.into_values().max().unwrap_or(1) - 1);
        let id: FieldRef = Arc::new(Field::new(Aggregate::INTERNAL_GROUPING_ID, id_type, false));
        let number =
            if sets.len() > 1 { self.cast(Typed::column(&id), &DataType::Int64)? } else { Typed::constant(0i64) };
        let mut flags = Vec::new();
        for (args, field) in groupings {
            let mut value = Typed::constant(0i64);
            for arg in &args {
                let Some(place) = order.iter().position(|&place| keys[place].0 == *arg) else {
                    return Err(SqlError::new("the arguments of grouping() must be keys of the GROUP BY"));
                };
                let shifted = self.bitwise(
                    Operator::BitwiseShiftRight,
                    vec![number.clone(), Typed::constant((order.len() - 1 - place) as i64)],
                )?;
                let bit = self.bitwise(Operator::BitwiseAnd, vec![shifted, Typed::constant(1i64)])?;
                value =
                    self.function("add", vec![self.function("multiply", vec![value, Typed::constant(2i64)])?, bit])?;
            }
            flags.push((value.expr, field));
        }
        if sets.len() < 2 {
            return nodes::extend(nodes::aggregate(plan, &fields, calls)?, flags);
        }
        let results: Vec<Named> =
            fields.iter().chain(calls.iter().map(|call| &call.1)).map(nodes::kept).chain(flags).collect();
        let outputs: Vec<FieldRef> = order.iter().map(|&place| Arc::clone(&fields[place])).chain([id]).collect();
        nodes::project(
            nodes::grouped(plan, vec![Expr::GroupingSet(GroupingSet::GroupingSets(columns))], &outputs, calls)?,
            results,
        )
    }

    fn regroup(&mut self, expr: &mut Expr, regrouper: &Regrouper, grouped: &LogicalPlan) -> Result<()> {
        let key = |part: &Expr| regrouper.keys.iter().find(|(key, _)| key == part).map(|(_, field)| column(field));
        // A constant stands for a key only as a whole output; `a + 1` does not read the key `1`.
        let whole = key(expr);
        *expr = whole.map_or_else(
            || exprs::replaced(std::mem::take(expr), |part| key(part).filter(|_| part.as_literal().is_none())),
            Ok,
        )?;
        for name in exprs::columns([&*expr]).into_iter().filter(|name| !has(grouped, name)) {
            regrouper.check(name)?;
            let Some(mut subquery) = self.subqueries.remove(name) else { continue };
            if let Kind::Any(test) = &mut subquery.kind {
                self.regroup(test, regrouper, grouped)?;
            }
            nodes::free_columns(&subquery.rows).iter().try_for_each(|name| regrouper.check(name))?;
            self.subqueries.insert(name.to_owned(), subquery);
        }
        Ok(())
    }
}

struct Regrouper {
    keys: Vec<Named>,
    /// The columns that grouping leaves behind.
    lost: Names,
}

impl Regrouper {
    fn check(&self, name: &str) -> Result<()> {
        if !self.lost.contains(name) {
            return Ok(());
        }
        let name = display_name(name);
        let error =
            SqlError::new(format!("the column \"{name}\" must be in the GROUP BY or inside an aggregate function"));
        Err(error.with_hint(format!("add it to the GROUP BY, or use any_value({name}) if any of its values will do")))
    }
}
