//! Turns the library's expressions into a job's, which can cross processes.

use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::expr::{Between, BinaryExpr, Like, Sort};
use datafusion_expr::{self as logical, ExprSchemable, Operator, Subquery};
use mapfold_job::{Column, Comparison, Expr, SortKey};

use super::flow::{Attribute, Extension};
use super::{Compiler, unsupported};
use crate::Result;

impl Compiler<'_> {
    /// `columns` are the schema's, and perhaps more after them.
    pub(super) fn expr(&mut self, expr: &logical::Expr, schema: &DFSchema, columns: &[Attribute]) -> Result<Expr> {
        use logical::Expr as E;
        let mut one = |expr: &E| self.expr(expr, schema, columns);
        let negated_if = |negated: bool, test: Expr| if negated { test.negated() } else { test };
        let is = |value: Expr, comparison, truth: bool| value.compare(comparison, Expr::literal(truth));
        Ok(match expr {
            E::Alias(alias) => one(&alias.expr)?,
            E::Column(column) => {
                let index = schema.index_of_column(column)?;
                Expr::Column(columns[index].at(index))
            }
            E::Literal(value, _) => Expr::literal(value.clone()),
            E::BinaryExpr(BinaryExpr { left, op, right }) => binary(one(left)?, *op, one(right)?),
            E::Like(like) | E::SimilarTo(like) => {
                let Like { negated, expr: value, pattern, escape_char: escape, case_insensitive: any_case } = like;
                let (value, pattern, similar) =
                    (one(value)?.into(), one(pattern)?.into(), matches!(expr, E::SimilarTo(_)));
                negated_if(*negated, Expr::Like { value, pattern, escape: *escape, any_case: *any_case, similar })
            }
            E::Not(value) => one(value)?.negated(),
            E::IsNull(value) | E::IsUnknown(value) => one(value)?.is_null(),
            E::IsNotNull(value) | E::IsNotUnknown(value) => one(value)?.is_null().negated(),
            E::IsTrue(value) => is(one(value)?, Comparison::NotDistinct, true),
            E::IsFalse(value) => is(one(value)?, Comparison::NotDistinct, false),
            E::IsNotTrue(value) => is(one(value)?, Comparison::Distinct, true),
            E::IsNotFalse(value) => is(one(value)?, Comparison::Distinct, false),
            E::Negative(value) => Expr::Negate(one(value)?.into()),
            E::Between(Between { expr: value, negated, low, high }) => {
                let above = one(value)?.compare(Comparison::GreaterOrEqual, one(low)?);
                negated_if(*negated, above.and(one(value)?.compare(Comparison::LessOrEqual, one(high)?)))
            }
            E::Case(case) => Expr::Case {
                subject: case.expr.as_deref().map(&mut one).transpose()?.map(Box::new),
                branches: case
                    .when_then_expr
                    .iter()
                    .map(|(when, then)| Ok((one(when)?, one(then)?)))
                    .collect::<Result<_>>()?,
                otherwise: case.else_expr.as_deref().map(one).transpose()?.map(Box::new),
            },
            E::Cast(cast) => {
                Expr::Cast { value: one(&cast.expr)?.into(), to: cast.field.data_type().clone(), null_on_error: false }
            }
            E::TryCast(cast) => {
                Expr::Cast { value: one(&cast.expr)?.into(), to: cast.field.data_type().clone(), null_on_error: true }
            }
            E::ScalarFunction(call) => {
                Expr::Call { function: call.name().into(), args: call.args.iter().map(one).collect::<Result<_>>()? }
            }
            E::InList(test) => {
                let value = one(&test.expr)?.into();
                negated_if(test.negated, Expr::In { value, list: test.list.iter().map(one).collect::<Result<_>>()? })
            }
            E::ScalarSubquery(subquery) => self.subquery(subquery)?,
            other => return Err(unsupported(format_args!("{other} in this place"))),
        })
    }

    /// A subquery is a scan of shared rows, so all its copies read one stage.
    fn subquery(&mut self, Subquery { subquery: plan, .. }: &Subquery) -> Result<Expr> {
        let shared = match plan.as_ref() {
            logical::LogicalPlan::TableScan(scan) => scan.source.downcast_ref(),
            _ => None,
        };
        let stage = self.shared(shared.ok_or_else(|| unsupported("this subquery"))?)?.stage;
        Ok(Expr::Subquery { stage, data_type: plan.schema().field(0).data_type().clone() })
    }
}

/// Compiles the inputs of a step, which reads only columns and literals.
pub(super) struct Inputs<'a, 'b> {
    pub compiler: &'a mut Compiler<'b>,
    pub schema: &'a DFSchema,
    pub columns: &'a [Attribute],
    pub extension: Extension,
}

impl Inputs<'_, '_> {
    pub fn column(&mut self, expr: &logical::Expr) -> Result<Column> {
        let compiled = self.compiler.expr(expr, self.schema, self.columns)?;
        Ok(self.extension.column(compiled, &expr.get_type(self.schema)?))
    }

    pub fn columns<'e>(&mut self, exprs: impl IntoIterator<Item = &'e logical::Expr>) -> Result<Vec<Column>> {
        exprs.into_iter().map(|expr| self.column(expr)).collect()
    }

    pub fn arguments(&mut self, exprs: &[logical::Expr]) -> Result<Vec<Expr>> {
        let argument = |expr| {
            let compiled = self.compiler.expr(expr, self.schema, self.columns)?;
            Ok(self.extension.argument(compiled, &expr.get_type(self.schema)?))
        };
        exprs.iter().map(argument).collect()
    }

    pub fn order(&mut self, keys: &[Sort]) -> Result<Vec<SortKey>> {
        let key = |key: &Sort| {
            Ok(SortKey { column: self.column(&key.expr)?, descending: !key.asc, nulls_first: key.nulls_first })
        };
        keys.iter().map(key).collect()
    }
}

fn binary(left: Expr, operator: Operator, right: Expr) -> Expr {
    let comparison = match operator {
        Operator::Eq => Comparison::Equal,
        Operator::NotEq => Comparison::NotEqual,
        Operator::Lt => Comparison::Less,
        Operator::LtEq => Comparison::LessOrEqual,
        Operator::Gt => Comparison::Greater,
        Operator::GtEq => Comparison::GreaterOrEqual,
        Operator::IsDistinctFrom => Comparison::Distinct,
        Operator::IsNotDistinctFrom => Comparison::NotDistinct,
        Operator::And => return left.and(right),
        Operator::Or => return left.or(right),
        other => return Expr::Operator(left.into(), other.to_string(), right.into()),
    };
    left.compare(comparison, right)
}

pub(super) fn null(column: &Attribute) -> Result<ScalarValue> {
    Ok(ScalarValue::try_new_null(&column.data_type)?)
}

/// An aggregate or window call without its names.
pub(super) fn unaliased(mut expr: &logical::Expr) -> &logical::Expr {
    while let logical::Expr::Alias(alias) = expr {
        expr = &alias.expr;
    }
    expr
}
