//! Evaluates a plan's expressions with the library's kernels. What depends on one string column
//! alone is worked out once for each dictionary entry, not once for each row.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, new_null_array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{concat, take};
use arrow::datatypes::{DataType, Int32Type, SchemaRef};
use datafusion_common::{DFSchema, ScalarValue};
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_expr::expr::{Case, Like};
use datafusion_expr::physical_planning_context::PhysicalPlanningContext;
use datafusion_expr::{self as logical, Operator, Volatility, binary_expr};
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use mapfold_job::{Column, Comparison, Expr, Portion, StageId};

use crate::batch::{conform, numbered};
use crate::context::Context;
use crate::shuffle::read_all;
use crate::{Batch, Error, Result};

pub(crate) enum Evaluator {
    Column(usize),
    Computed { whole: Compiled, by_entry: Option<Box<ByEntry>> },
}

pub(crate) struct Compiled {
    columns: Vec<usize>,
    schema: SchemaRef,
    expr: Arc<dyn PhysicalExpr>,
}

/// An expression cut into parts that each read one string column, and the rest.
pub(crate) struct ByEntry {
    parts: Vec<Part>,
    /// Reads the parts' results as the columns from `first_part` on.
    rest: Option<Compiled>,
    first_part: usize,
}

struct Part {
    expr: Compiled,
    column: usize,
    /// The latest dictionary, and the result for each entry and, unless that is NULL, for NULL. There is none if
    /// an entry gave an error, which only matters if a row has that entry.
    known: Option<(ArrayRef, Option<ArrayRef>)>,
}

impl Evaluator {
    pub fn new(expr: &Expr, context: &Context) -> Result<Self> {
        if let Some(index) = expr.as_column() {
            return Ok(Self::Column(index));
        }
        Ok(Self::Computed { whole: Compiled::new(expr, context)?, by_entry: ByEntry::new(expr, context)? })
    }

    /// The columns that it reads.
    pub fn columns(&self) -> &[usize] {
        match self {
            Self::Column(index) => std::slice::from_ref(index),
            Self::Computed { whole, .. } => &whole.columns,
        }
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<ArrayRef> {
        match self {
            Self::Column(index) => Ok(batch.columns[*index].clone()),
            Self::Computed { whole, by_entry } => match by_entry.as_mut().and_then(|cut| cut.evaluate(batch)) {
                Some(result) => Ok(result),
                None => whole.evaluate(batch),
            },
        }
    }

    /// The rows for which it is true.
    pub fn test(&mut self, batch: &Batch) -> Result<BooleanBuffer> {
        is_true(&self.evaluate(batch)?)
    }
}

pub(crate) fn is_true(array: &ArrayRef) -> Result<BooleanBuffer> {
    let array = conform(array, &DataType::Boolean)?;
    let values = array.as_boolean().values();
    Ok(array.nulls().map_or_else(|| values.clone(), |nulls| values & nulls.inner()))
}

impl Compiled {
    fn new(expr: &Expr, context: &Context) -> Result<Self> {
        let read = expr.columns();
        let columns: Vec<usize> = read.iter().map(|column| column.index).collect();
        let schema = numbered(read.iter().map(|column| &column.data_type));
        let mut properties = ExecutionProps::new();
        properties.config_options = Some(context.config.clone());
        let expr = create_physical_expr(
            &lower(expr, &columns, context)?,
            &DFSchema::try_from(schema.clone())?,
            &properties,
            &PhysicalPlanningContext::default(),
        )?;
        Ok(Self { columns, schema, expr })
    }

    fn evaluate(&self, batch: &Batch) -> Result<ArrayRef> {
        self.evaluate_own(&batch.select(self.columns.iter().copied()))
    }

    fn evaluate_own(&self, own: &Batch) -> Result<ArrayRef> {
        Ok(self.expr.evaluate(&own.with_schema(&self.schema)?)?.into_array(own.rows)?)
    }
}

impl ByEntry {
    fn new(expr: &Expr, context: &Context) -> Result<Option<Box<Self>>> {
        let read = expr.columns();
        if !read.iter().any(|column| column.data_type == DataType::Utf8View) {
            return Ok(None);
        }
        let first_part = read.last().map_or(0, |column| column.index + 1);
        let (mut rest, mut parts) = (expr.clone(), Vec::new());
        let mut open = vec![&mut rest];
        while let Some(expr) = open.pop() {
            let Some(column) = sole_string(expr) else {
                open.extend(expr.children_mut());
                continue;
            };
            let compiled = Compiled::new(expr, context)?;
            let data_type = compiled.expr.data_type(&compiled.schema)?;
            *expr = Expr::Column(Column { index: first_part + parts.len(), name: "".into(), data_type });
            parts.push(Part { expr: compiled, column, known: None });
        }
        if parts.is_empty() {
            return Ok(None);
        }
        let rest = rest.as_column().is_none().then(|| Compiled::new(&rest, context)).transpose()?;
        Ok(Some(Box::new(Self { parts, rest, first_part })))
    }

    /// Gives up on any error: a part may lie in a CASE branch that its rows would not have taken.
    fn evaluate(&mut self, batch: &Batch) -> Option<ArrayRef> {
        self.parts.iter().find(|part| batch.columns[part.column].as_any_dictionary_opt().is_some())?;
        let Some(rest) = &self.rest else { return self.parts[0].evaluate(batch) };
        let mut extended = batch.select(0..self.first_part);
        for part in &mut self.parts {
            extended.columns.push(part.evaluate(batch)?);
        }
        rest.evaluate(&extended).ok()
    }
}

impl Part {
    fn evaluate(&mut self, batch: &Batch) -> Option<ArrayRef> {
        let column = &batch.columns[self.column];
        let Some(dictionary) = column.as_dictionary_opt::<Int32Type>() else { return self.expr.evaluate(batch).ok() };
        let entries = dictionary.values();
        if !self.known.as_ref().is_some_and(|(known, _)| Arc::ptr_eq(known, entries)) {
            let with_null = concat(&[entries, &new_null_array(entries.data_type(), 1)]).ok()?;
            let results = self.expr.evaluate_own(&Batch { rows: with_null.len(), columns: vec![with_null] }).ok();
            // Most expressions are NULL for NULL, which the keys say by themselves.
            let needed = |all: ArrayRef| if all.is_null(entries.len()) { all.slice(0, entries.len()) } else { all };
            self.known = Some((entries.clone(), results.map(needed)));
        }
        let results = self.known.as_ref()?.1.as_ref()?;
        let keys = match dictionary.null_count() > 0 && results.len() > entries.len() {
            true => {
                Int32Array::from_iter_values(dictionary.keys().iter().map(|key| key.unwrap_or(entries.len() as i32)))
            }
            false => dictionary.keys().clone(),
        };
        if results.data_type() == &DataType::Utf8View && results.null_count() == 0 {
            // SAFETY: each key is one of the entries or the place after them, and so has a result.
            return Some(Arc::new(unsafe { DictionaryArray::new_unchecked(keys, results.clone()) }));
        }
        take(results, &keys, None).ok()
    }
}

/// The string column that alone decides the value of a computed expression.
fn sole_string(expr: &Expr) -> Option<usize> {
    let [column] = expr.columns()[..] else { return None };
    let mut repeatable = column.data_type == DataType::Utf8View && expr.as_column().is_none();
    expr.walk(&mut |expr| {
        if let Expr::Call { function, .. } = expr {
            let function = mapfold_functions::scalar(function);
            repeatable &= function.is_some_and(|function| function.signature().volatility != Volatility::Volatile);
        }
    });
    repeatable.then_some(column.index)
}

fn lower(expr: &Expr, columns: &[usize], context: &Context) -> Result<logical::Expr> {
    let one = |expr: &Expr| lower(expr, columns, context);
    let boxed = |expr: &Expr| one(expr).map(Box::new);
    let all = |exprs: &[Expr]| exprs.iter().map(one).collect::<Result<Vec<_>>>();
    let binary = |left, operator, right| Ok::<_, Error>(binary_expr(one(left)?, operator, one(right)?));
    Ok(match expr {
        Expr::Column(column) => logical::ident(columns.partition_point(|&index| index < column.index).to_string()),
        Expr::Literal(value) => logical::lit(value.0.clone()),
        Expr::Subquery { stage, data_type } => logical::lit(sole_value(*stage, data_type, context)?),
        Expr::Compare(left, comparison, right) => binary(left, comparison_operator(*comparison), right)?,
        Expr::And(left, right) => binary(left, Operator::And, right)?,
        Expr::Or(left, right) => binary(left, Operator::Or, right)?,
        Expr::Operator(left, symbol, right) => binary(left, operator(symbol)?, right)?,
        Expr::Not(value) => logical::Expr::Not(boxed(value)?),
        Expr::IsNull(value) => one(value)?.is_null(),
        Expr::Negate(value) => logical::Expr::Negative(boxed(value)?),
        Expr::Cast { value, to, null_on_error: true } => logical::try_cast(one(value)?, to.clone()),
        Expr::Cast { value, to, null_on_error: false } => logical::cast(one(value)?, to.clone()),
        Expr::Case { subject, branches, otherwise } => logical::Expr::Case(Case::new(
            subject.as_deref().map(boxed).transpose()?,
            branches.iter().map(|(when, then)| Ok((boxed(when)?, boxed(then)?))).collect::<Result<_>>()?,
            otherwise.as_deref().map(boxed).transpose()?,
        )),
        Expr::In { value, list } => one(value)?.in_list(all(list)?, false),
        Expr::Like { value, pattern, escape, any_case, similar } => {
            let like = Like::new(false, boxed(value)?, boxed(pattern)?, *escape, *any_case);
            if *similar { logical::Expr::SimilarTo(like) } else { logical::Expr::Like(like) }
        }
        Expr::Call { function, args, .. } => {
            mapfold_functions::scalar_with(function, &context.config).ok_or_else(|| unknown(function))?.call(all(args)?)
        }
    })
}

pub(crate) fn unknown(function: &str) -> Error {
    Error::query(format!("this worker has no function or operator named {function}"))
}

fn comparison_operator(comparison: Comparison) -> Operator {
    match comparison {
        Comparison::Equal => Operator::Eq,
        Comparison::NotEqual => Operator::NotEq,
        Comparison::Less => Operator::Lt,
        Comparison::LessOrEqual => Operator::LtEq,
        Comparison::Greater => Operator::Gt,
        Comparison::GreaterOrEqual => Operator::GtEq,
        Comparison::Distinct => Operator::IsDistinctFrom,
        Comparison::NotDistinct => Operator::IsNotDistinctFrom,
    }
}

fn operator(symbol: &str) -> Result<Operator> {
    use Operator::*;
    let arithmetic = [Plus, Minus, Multiply, Divide, Modulo, IntegerDivide];
    let bits = [BitwiseAnd, BitwiseOr, BitwiseXor, BitwiseShiftRight, BitwiseShiftLeft];
    let patterns = [RegexMatch, RegexIMatch, RegexNotMatch, RegexNotIMatch];
    let text = [LikeMatch, ILikeMatch, NotLikeMatch, NotILikeMatch, StringConcat];
    let mut known = arithmetic.into_iter().chain(bits).chain(patterns).chain(text);
    known.find(|operator| operator.to_string() == symbol).ok_or_else(|| unknown(symbol))
}

fn sole_value(stage: StageId, data_type: &DataType, context: &Context) -> Result<ScalarValue> {
    let mut rows = read_all(context.input(stage), Portion::ALL);
    if rows.rows() > 1 {
        return Err(Error::Query {
            message: "a subquery that is used as a value returned more than one row".into(),
            hint: Some("aggregate it, or add LIMIT 1".into()),
        });
    }
    Ok(match rows.next().transpose()? {
        Some(batch) => ScalarValue::try_from_array(&conform(&batch.columns[0], data_type)?, 0)?,
        None => ScalarValue::try_new_null(data_type)?,
    })
}
