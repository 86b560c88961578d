//! WITH clauses. Each query is bound once, and every use of its name reads that plan.

use std::sync::Arc;

use datafusion_expr::{LogicalPlan, RecursiveQuery};
use sqlparser::ast::{self, CteAsMaterialized, SetExpr, SetOperator, SetQuantifier};

use super::query::Tail;
use super::scope::renamed;
use super::{Binder, Rows, Typed, same_name};
use crate::error::{Result, SqlError, refuse};
use crate::tree::nodes::{self, fields};
use crate::{MAX_DEPTH, WorkTable};

pub(super) struct Cte {
    pub name: String,
    pub rows: Rows,
}

/// Whether the plan only picks a table's columns, so that keeping its rows would save nothing.
fn is_bare_scan(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Projection(projection) => {
            projection.expr.iter().all(|expr| crate::tree::exprs::unaliased(expr).try_as_col().is_some())
                && is_bare_scan(&projection.input)
        }
        other => matches!(other, LogicalPlan::TableScan(_)),
    }
}

impl Binder<'_> {
    pub(super) fn with(&mut self, with: &ast::With) -> Result<()> {
        let first = self.ctes.len();
        for cte in &with.cte_tables {
            let name = &cte.alias.name;
            refuse(&[(cte.from.is_some(), "FROM after a WITH query")])?;
            if self.ctes[first..].iter().any(|known| same_name(&known.name, &name.value)) {
                return Err(SqlError::new(format!("WITH defines {name} twice")).at(name.span));
            }
            // Each may read the one before it, and so lie inside it.
            if self.ctes.len() == MAX_DEPTH {
                return Err(
                    SqlError::new(format!("WITH defines too many queries: the limit is {MAX_DEPTH}")).at(name.span)
                );
            }
            let recursive = if with.recursive { self.recursive(cte)? } else { None };
            let Rows { mut plan, names } = recursive.map_or_else(|| self.query(&cte.query), Ok)?;
            let shares = match cte.materialized {
                Some(asked) => asked == CteAsMaterialized::Materialized,
                None => !is_bare_scan(&plan),
            };
            if shares && nodes::stands_alone(&plan) {
                plan = self.context.shared(&name.value, plan)?;
            }
            self.ctes.push(Cte { name: name.value.clone(), rows: Rows { plan, names: renamed(names, &cte.alias)? } });
        }
        Ok(())
    }

    pub(super) fn cte(&self, name: &str) -> Result<Option<Rows>> {
        let Some(cte) = self.ctes.iter().rev().find(|cte| same_name(&cte.name, name)) else { return Ok(None) };
        let plan = match self.context.copy_plan(&cte.rows.plan)? {
            LogicalPlan::TableScan(mut scan) => {
                scan.projected_schema =
                    nodes::schema(scan.projected_schema.fields().iter().map(|field| self.context.twin(field)))?;
                LogicalPlan::TableScan(scan)
            }
            other => self.context.refreshed(other)?,
        };
        Ok(Some(Rows { plan, names: cte.rows.names.clone() }))
    }

    /// The query of a WITH RECURSIVE, if it is a UNION. The first side decides the types.
    fn recursive(&mut self, cte: &ast::Cte) -> Result<Option<Rows>> {
        let query = &cte.query;
        let SetExpr::SetOperation { left, op: SetOperator::Union, set_quantifier, right } = query.body.as_ref() else {
            return Ok(None);
        };
        let outer_ctes = self.ctes.len();
        query.with.iter().try_for_each(|with| self.with(with))?;
        let start = self.body(left, Tail::default())?;
        let values =
            fields(&start.plan).iter().map(|field| self.concrete(Typed::column(field))).collect::<Result<Vec<_>>>()?;
        let outputs: Vec<_> =
            start.names.iter().zip(&values).map(|(name, value)| self.context.field(name, &value.data_type)).collect();
        let name = format!("{}#{}", cte.alias.name.value, self.context.number());
        let table = WorkTable { name: name.clone(), schema: Arc::clone(nodes::schema(outputs.clone())?.inner()) };
        let previous = nodes::scan(&cte.alias.name.value, Arc::new(table), outputs.clone())?;
        let names = renamed(start.names, &cte.alias)?;
        self.ctes.push(Cte { name: cte.alias.name.value.clone(), rows: Rows { plan: previous, names: names.clone() } });
        let step = self.body(right, Tail::default())?;
        self.ctes.truncate(outer_ctes);
        if !nodes::any(&step.plan, |node| nodes::source::<WorkTable>(node).is_some_and(|table| table.name == name)) {
            return Ok(None);
        }
        refuse(&[
            (
                query.order_by.is_some() || query.limit_clause.is_some() || query.fetch.is_some(),
                "ORDER BY or LIMIT on a recursive query",
            ),
            (
                !matches!(set_quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None),
                "BY NAME in a recursive query",
            ),
        ])?;
        if step.names.len() != names.len() {
            let message = format!("the sides of UNION have {} and {} columns", names.len(), step.names.len());
            return Err(SqlError::new(message).at(cte.alias.name.span));
        }
        let start = self.converted(start.plan, values, &outputs)?;
        let values = fields(&step.plan).iter().map(Typed::column).collect();
        let plan = LogicalPlan::RecursiveQuery(RecursiveQuery {
            name,
            recursive_term: Arc::new(self.converted(step.plan, values, &outputs)?),
            is_distinct: *set_quantifier != SetQuantifier::All,
            schema: Arc::clone(start.schema()),
            static_term: Arc::new(start),
        });
        Ok(Some(Rows { plan, names }))
    }
}
