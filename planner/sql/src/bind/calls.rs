//! Calls of scalar functions. A name is first a special form, then a definition in SQL
//! ([`macros`](super::macros)), then a function of the registry.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef};
use datafusion_common::ScalarValue;
use datafusion_expr::expr::ScalarFunction;
use datafusion_expr::type_coercion::functions::{UDFCoercionExt, fields_with_udf};
use datafusion_expr::{Expr, Operator, ReturnFieldArgs};
use mapfold_functions::types::{INTERVAL, TIMESTAMP, decimal, element_type, exact_digits, whole_digits};
use mapfold_functions::{infix, type_name};
use sqlparser::ast::{
    self, DuplicateTreatment, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments, NullTreatment,
    Spanned,
};

use super::aggregates::Clauses;
use super::{Binder, Typed, macros};
use crate::error::{Result, SqlError, refuse};

const SPECIAL_FORMS: [&str; 9] =
    ["coalesce", "time_bucket", "if", "typeof", "list_value", "row", "struct_pack", "unnest", "xor"];

/// An argument, with its name if it has one. `*` is no expression.
pub(super) fn argument(arg: &FunctionArg) -> Result<(Option<&str>, Option<&ast::Expr>)> {
    let (name, value) = match arg {
        FunctionArg::Named { name, arg, .. }
        | FunctionArg::ExprNamed { name: ast::Expr::Identifier(name), arg, .. } => (Some(name.value.as_str()), arg),
        FunctionArg::Unnamed(arg) => (None, arg),
        FunctionArg::ExprNamed { .. } => return Err(SqlError::unsupported(format!("the argument {arg}"))),
    };
    match value {
        FunctionArgExpr::Expr(value) => Ok((name, Some(value))),
        FunctionArgExpr::Wildcard => Ok((name, None)),
        _ => Err(SqlError::unsupported(format!("the argument {arg}"))),
    }
}

pub(super) fn fields_of(args: &[Typed]) -> Vec<FieldRef> {
    args.iter().map(|arg| Arc::new(Field::new("", arg.data_type.clone(), true))).collect()
}

pub(super) fn wrong_arguments(name: &str, args: &[Typed]) -> SqlError {
    let types: Vec<String> = args.iter().map(|arg| type_name(&arg.data_type)).collect();
    let error = match (infix(name), types.as_slice()) {
        (Some(symbol), [left, right]) => SqlError::new(format!("there is no operator {left} {symbol} {right}")),
        _ => SqlError::new(format!("there is no function {name}({})", types.join(", "))),
    };
    error.with_hint("check the number of arguments, or convert one with CAST")
}

/// The type that a plan uses for what a function returns.
pub(super) fn plan_type(returned: &DataType) -> DataType {
    match returned {
        DataType::Utf8 | DataType::LargeUtf8 => DataType::Utf8View,
        DataType::Binary | DataType::LargeBinary => DataType::BinaryView,
        DataType::Dictionary(_, values) => plan_type(values),
        other => other.clone(),
    }
}

impl Binder<'_> {
    pub(super) fn call(&mut self, function: &ast::Function) -> Result<Typed> {
        refuse(&[(function.parameters != FunctionArguments::None, "a second list of arguments")])?;
        let name = function.name.0.last().and_then(|part| part.as_ident()).map(|name| name.value.to_lowercase());
        let name = name.unwrap_or_default();
        let mut clauses = Clauses {
            filter: function.filter.as_deref().cloned(),
            within_group: function.within_group.clone(),
            ignore_nulls: function.null_treatment == Some(NullTreatment::IgnoreNulls),
            over: function.over.clone(),
            ..Clauses::default()
        };
        let mut written = Vec::new();
        match &function.args {
            FunctionArguments::None => {}
            FunctionArguments::Subquery(_) => {
                return Err(SqlError::new("a subquery as an argument needs its own brackets"));
            }
            FunctionArguments::List(list) => {
                clauses.distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
                written = list.args.iter().map(argument).collect::<Result<_>>()?;
                for clause in &list.clauses {
                    match clause {
                        FunctionArgumentClause::OrderBy(order) => clauses.order.clone_from(order),
                        FunctionArgumentClause::IgnoreOrRespectNulls(nulls) => {
                            clauses.ignore_nulls = *nulls == NullTreatment::IgnoreNulls
                        }
                        other => return Err(SqlError::unsupported(format!("{other} in a call"))),
                    }
                }
            }
        }
        if name == "count" && matches!(written[..], [(None, None)]) && !clauses.distinct {
            written.clear();
        }
        // `x.f(y)` is `f(x, y)`.
        let before: Vec<_> =
            function.name.0.iter().rev().skip(1).rev().filter_map(|part| part.as_ident().cloned()).collect();
        let is_schema = matches!(&before[..], [schema] if ["main", "pg_catalog"].contains(&schema.value.as_str()));
        let receiver = (!before.is_empty() && !is_schema).then_some(ast::Expr::CompoundIdentifier(before));
        written.splice(..0, receiver.iter().map(|receiver| (None, Some(receiver))));
        let mut values = Vec::new();
        for (label, value) in &written {
            refuse(&[(label.is_some() && name != "struct_pack", "a named argument")])?;
            values.push(value.ok_or_else(|| SqlError::new(format!("{name} cannot take *")))?);
        }
        if self.is_aggregate_or_window(&name) {
            return self.aggregate_or_window(&name, &values, clauses);
        }
        if !self.is_scalar(&name) {
            return Err(unknown_function(&name).at(function.name.span()));
        }
        if clauses != Clauses::default() {
            return Err(SqlError::new(format!("{name} is not an aggregate or window function")));
        }
        let args = self.exprs(values)?;
        match written.iter().map(|(label, _)| label.map(str::to_owned)).collect::<Option<Vec<_>>>() {
            Some(labels) if name == "struct_pack" => self.record(labels.into_iter().zip(args).collect()),
            _ => self.scalar(&name, args),
        }
    }

    fn is_scalar(&self, name: &str) -> bool {
        SPECIAL_FORMS.contains(&name)
            || macros::SCALARS.has(name)
            || mapfold_functions::scalar(name).is_some()
            || self.clock(name).is_ok_and(|now| now.is_some())
    }

    pub(super) fn scalar(&mut self, name: &str, mut args: Vec<Typed>) -> Result<Typed> {
        let first_type = args.first().map_or(DataType::Null, |arg| arg.data_type.clone());
        let name = macros::SCALARS.synonym(name);
        match (name, args.len()) {
            (_, 0) if let Some(now) = self.clock(name)? => Ok(now),
            ("random" | "rand" | "uuid", 0) => self.once_a_row(name, self.function(name, args)?),
            ("coalesce", 1..) => self.coalesce(args),
            ("if", 3) => self.choice(vec![self.boolean(args.remove(0))?], args),
            ("typeof", 1) => Ok(Typed::text(type_name(&first_type))),
            ("unnest", 1) => self.unnested(args.remove(0)),
            ("row", 1..) => self.record((1..).map(|place| format!("v{place}")).zip(args).collect()),
            ("||", 2) => self.concatenated(args.remove(0), args.remove(0)),
            ("&", 2) => self.bitwise(Operator::BitwiseAnd, args),
            ("|", 2) => self.bitwise(Operator::BitwiseOr, args),
            ("xor", 2) => self.bitwise(Operator::BitwiseXor, args),
            ("shift_left" | "shift_right", 2) if first_type.is_integer() => {
                self.cast(self.function(name, args)?, &first_type)
            }
            ("time_bucket", 2) => {
                let wanted = if args[1].data_type.is_temporal() { args[1].data_type.clone() } else { TIMESTAMP };
                if args[0].loose && first_type.is_string() {
                    args[0] = self.coerce(args[0].clone(), &INTERVAL)?;
                }
                let start = self.scalar("bucket_start", args)?;
                self.cast(start, &wanted)
            }
            ("generate_series" | "range", 3) if first_type.is_temporal() => {
                let types = [TIMESTAMP, TIMESTAMP, INTERVAL];
                let args = args
                    .into_iter()
                    .zip(&types)
                    .map(|(arg, wanted)| self.coerce(arg, wanted))
                    .collect::<Result<_>>()?;
                self.cast(self.function(name, args)?, &DataType::new_list(TIMESTAMP, true))
            }
            ("round", 1 | 2) => self.round(args),
            ("length", 1) if element_type(&first_type).is_some() => self.function("array_length", args),
            ("hex", 1) if !first_type.is_numeric() => self.scalar("bytes_hex", args),
            ("contains", 2) if element_type(&first_type).is_some() => self.scalar("array_has", args),
            ("date_part", 2) if args[0].as_text().is_some_and(|part| part.eq_ignore_ascii_case("epoch")) => {
                self.scalar("epoch", args.split_off(1))
            }
            ("epoch_ms", 1) if first_type.is_numeric() => self.scalar("millis_to_timestamp", args),
            ("strftime", 2) if first_type.is_string() => self.function(name, args.into_iter().rev().collect()),
            ("date_trunc", 2) if matches!(args[1].data_type, DataType::Timestamp(_, Some(_))) => {
                self.cast(self.function(name, args)?, &self.zoned_type())
            }
            ("greatest" | "least" | "list_value", 1..) => {
                let (values, data_type) = self.unified(args, "combine")?;
                let values = values.into_iter().map(|value| Typed::new(value, data_type.clone()));
                self.function(if name == "list_value" { "make_array" } else { name }, values.collect())
            }
            ("list_value", 0) => self.function("make_array", args),
            ("concat" | "concat_ws", 1..) if element_type(&first_type).is_none() => self.function(
                name,
                args.into_iter().map(|arg| self.cast(arg, &DataType::Utf8View)).collect::<Result<_>>()?,
            ),
            (_, 2) if infix(name).is_some() => {
                let (left, right) = (args.remove(0), args.remove(0));
                let left = if right.loose { left } else { self.adapted(left, &right.data_type) };
                let right = if left.loose { right } else { self.adapted(right, &left.data_type) };
                self.function(name, vec![left, right])
            }
            (_, count) if let Some(definition) = macros::SCALARS.definition(name, count) => {
                self.expand(name, definition, args, None)
            }
            _ => self.function(name, args),
        }
    }

    /// Casts the arguments as a function of the registry wants them.
    pub(super) fn arguments(&self, name: &str, function: &impl UDFCoercionExt, args: Vec<Typed>) -> Result<Vec<Typed>> {
        let as_written = fields_of(&args);
        // Text as it was written may also be a date, an interval or a number.
        let untyped = |wanted: &DataType, first: usize| {
            let mut fields = as_written.clone();
            for (field, _) in
                fields.iter_mut().zip(&args).skip(first).filter(|(_, arg)| arg.loose && arg.data_type.is_string())
            {
                *field = Arc::new(Field::new("", wanted.clone(), true));
            }
            fields_with_udf(&fields, function).ok()
        };
        let wanted = fields_with_udf(&as_written, function).ok().or_else(|| untyped(&DataType::Null, 0));
        let wanted = wanted.or_else(|| untyped(&TIMESTAMP, 1)).ok_or_else(|| wrong_arguments(name, &args))?;
        args.into_iter().zip(wanted).map(|(arg, field)| self.coerce(arg, field.data_type())).collect()
    }

    /// Calls a function of the registry.
    pub(super) fn function(&self, name: &str, args: Vec<Typed>) -> Result<Typed> {
        let function =
            mapfold_functions::scalar_with(name, &self.context.config).ok_or_else(|| wrong_arguments(name, &args))?;
        let args = self.arguments(name, function.as_ref(), args)?;
        let constants: Vec<Option<&ScalarValue>> = args.iter().map(|arg| arg.expr.as_literal()).collect();
        let returned = function
            .return_field_from_args(ReturnFieldArgs { arg_fields: &fields_of(&args), scalar_arguments: &constants })?;
        let call =
            Expr::ScalarFunction(ScalarFunction::new_udf(function, args.into_iter().map(|arg| arg.expr).collect()));
        let wanted = match (returned.data_type(), name) {
            (
                DataType::Int32,
                "length" | "character_length" | "strpos" | "octet_length" | "bit_length" | "levenshtein",
            ) => DataType::Int64,
            (DataType::UInt64, "array_length" | "cardinality" | "array_position" | "array_ndims") => DataType::Int64,
            (other, _) => plan_type(other),
        };
        self.cast(self.folded(call, returned.data_type().clone()), &wanted)
    }

    /// A decimal keeps only the places that are asked for, so they must be known now.
    fn round(&self, mut args: Vec<Typed>) -> Result<Typed> {
        let (value, places) = (args.remove(0), args.pop().unwrap_or(Typed::constant(0)));
        match (exact_digits(&value.data_type), places.as_integer()) {
            (Some((_, scale)), Some(places)) if places >= scale.into() => Ok(Typed { loose: false, ..value }),
            (Some(digits), Some(places @ 0..)) => self.cast(value, &decimal(whole_digits(digits) + 1, places as i8)),
            (Some(digits), Some(places @ -37..0)) => {
                let wanted = if value.data_type.is_integer() {
                    value.data_type.clone()
                } else {
                    decimal(whole_digits(digits) + 1, 0)
                };
                let unit = 10i128.pow(places.unsigned_abs() as u32);
                let [unit, half] =
                    [unit, unit / 2].map(|number| Typed::constant(ScalarValue::Decimal128(Some(number), 38, 0)));
                let whole = self.function("trunc", vec![value])?;
                let away = self.function("multiply", vec![self.function("sign", vec![self.copy(&whole)?])?, half])?;
                let units =
                    self.function("floor_divide", vec![self.function("add", vec![whole, away])?, unit.clone()])?;
                self.cast(self.function("multiply", vec![units, unit])?, &wanted)
            }
            _ => {
                let wanted = if value.data_type == DataType::Float32 { DataType::Float32 } else { DataType::Float64 };
                self.cast(self.function("round", vec![value, places])?, &wanted)
            }
        }
    }

    /// The elements of a list, a row for each.
    fn unnested(&mut self, list: Typed) -> Result<Typed> {
        let list =
            if list.data_type.is_null() { self.cast(list, &DataType::new_list(DataType::Int32, true))? } else { list };
        let element =
            element_type(&list.data_type).ok_or_else(|| wrong_arguments("unnest", std::slice::from_ref(&list)))?;
        let element = if element.is_null() { DataType::Int32 } else { plan_type(element) };
        let list = self.cast(list, &DataType::new_list(element.clone(), true))?;
        let field = self.context.field("unnest", &element);
        Ok(super::aggregates::noted(&mut self.frame().unnests, list.expr, field))
    }
}

fn unknown_function(name: &str) -> SqlError {
    let registry = mapfold_functions::scalar_names()
        .chain(mapfold_functions::aggregate_names())
        .chain(mapfold_functions::window_names());
    let names = registry.chain(SPECIAL_FORMS).chain(macros::SCALARS.names()).chain(macros::AGGREGATES.names());
    SqlError::new(format!("there is no function {name}")).suggest(name, names)
}
