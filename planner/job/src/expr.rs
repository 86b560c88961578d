//! Bound expressions. Columns go by position and functions by name, so an expression means the
//! same in every process.

use std::sync::Arc;

use arrow::datatypes::DataType;
use datafusion_common::ScalarValue;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::{StageId, Table};

/// A column of the rows that reach a step. The name is only for EXPLAIN.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    pub index: usize,
    pub name: Arc<str>,
    pub data_type: DataType,
}

impl PartialEq for Column {
    fn eq(&self, other: &Self) -> bool {
        self.index == other.index
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Literal(pub ScalarValue);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Distinct,
    NotDistinct,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    Column(Column),
    Literal(Literal),
    /// The one value that another stage produced, or NULL if it produced none.
    Subquery {
        stage: StageId,
        data_type: DataType,
    },
    Compare(Box<Expr>, Comparison, Box<Expr>),
    And(Box<Expr>, Box<Expr>),
    Or(Box<Expr>, Box<Expr>),
    /// Any other of the library's binary operators, by its SQL symbol.
    Operator(Box<Expr>, String, Box<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    Negate(Box<Expr>),
    Cast {
        value: Box<Expr>,
        to: DataType,
        null_on_error: bool,
    },
    Case {
        subject: Option<Box<Expr>>,
        branches: Vec<(Expr, Expr)>,
        otherwise: Option<Box<Expr>>,
    },
    In {
        value: Box<Expr>,
        list: Vec<Expr>,
    },
    Like {
        value: Box<Expr>,
        pattern: Box<Expr>,
        escape: Option<char>,
        any_case: bool,
        similar: bool,
    },
    Call {
        function: String,
        args: Vec<Expr>,
    },
}

/// Lists an expression's children, by shared or by mutable reference.
macro_rules! children {
    ($expr:expr, $iter:ident, $unbox:ident) => {
        match $expr {
            Expr::Column(_) | Expr::Literal(_) | Expr::Subquery { .. } => vec![],
            Expr::Compare(left, _, right)
            | Expr::And(left, right)
            | Expr::Or(left, right)
            | Expr::Operator(left, _, right)
            | Expr::Like { value: left, pattern: right, .. } => vec![left.$unbox(), right.$unbox()],
            Expr::Not(value) | Expr::IsNull(value) | Expr::Negate(value) | Expr::Cast { value, .. } => {
                vec![value.$unbox()]
            }
            Expr::Case { subject, branches, otherwise } => (subject.$iter().chain(otherwise))
                .map(|part| part.$unbox())
                .chain(branches.$iter().flat_map(|(when, then)| [when, then]))
                .collect(),
            Expr::In { value, list } => std::iter::once(value.$unbox()).chain(list).collect(),
            Expr::Call { args, .. } => args.$iter().collect(),
        }
    };
}

impl Expr {
    pub fn literal(value: impl Into<ScalarValue>) -> Self {
        Self::Literal(Literal(value.into()))
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        Self::Compare(Box::new(self), comparison, Box::new(other))
    }

    pub fn and(self, other: Self) -> Self {
        Self::And(Box::new(self), Box::new(other))
    }

    pub fn or(self, other: Self) -> Self {
        Self::Or(Box::new(self), Box::new(other))
    }

    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub fn is_null(self) -> Self {
        Self::IsNull(Box::new(self))
    }

    /// The first branch whose test holds, or else `otherwise`.
    pub fn choose(branches: Vec<(Self, Self)>, otherwise: Self) -> Self {
        Self::Case { subject: None, branches, otherwise: Some(Box::new(otherwise)) }
    }

    pub fn as_column(&self) -> Option<usize> {
        match self {
            Self::Column(column) => Some(column.index),
            _ => None,
        }
    }

    /// Calls `visit` on this expression and all inside it, outermost first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Expr)) {
        visit(self);
        for child in children!(self, iter, as_ref) {
            child.walk(visit);
        }
    }

    pub fn children_mut(&mut self) -> Vec<&mut Expr> {
        children!(self, iter_mut, as_mut)
    }

    /// Calls `change` on all inside this expression and then on it.
    pub fn rewrite(&mut self, change: &mut impl FnMut(&mut Expr)) {
        for child in self.children_mut() {
            child.rewrite(change);
        }
        change(self);
    }

    /// The columns it reads, each once, in order of position.
    pub fn columns(&self) -> Vec<&Column> {
        let mut found = Vec::new();
        self.walk(&mut |expr| {
            if let Self::Column(column) = expr {
                found.push(column);
            }
        });
        found.sort_by_key(|column| column.index);
        found.dedup();
        found
    }

    /// The same expression over rows whose columns have moved.
    pub fn moved(mut self, position: impl Fn(usize) -> usize) -> Self {
        self.rewrite(&mut |expr| {
            if let Self::Column(column) = expr {
                column.index = position(column.index);
            }
        });
        self
    }

    /// The parts that are joined by AND.
    pub fn conjuncts(self) -> Vec<Expr> {
        let (mut parts, mut open) = (Vec::new(), vec![self]);
        while let Some(expr) = open.pop() {
            match expr {
                Self::And(left, right) => open.extend([*right, *left]),
                other => parts.push(other),
            }
        }
        parts
    }

    /// Reads `column < 5` and `5 > column` alike.
    pub fn as_column_test(&self) -> Option<(&Column, Comparison, &ScalarValue)> {
        let Self::Compare(left, comparison, right) = self else { return None };
        match (left.as_ref(), right.as_ref()) {
            (Self::Column(column), Self::Literal(value)) => Some((column, *comparison, &value.0)),
            (Self::Literal(value), Self::Column(column)) => Some((column, comparison.mirrored(), &value.0)),
            _ => None,
        }
    }
}

impl Comparison {
    fn mirrored(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::LessOrEqual => Self::GreaterOrEqual,
            Self::Greater => Self::Less,
            Self::GreaterOrEqual => Self::LessOrEqual,
            symmetric => symmetric,
        }
    }
}

impl Serialize for Literal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let columns = vec![self.0.to_array().map_err(ser::Error::custom)?];
        Table { columns, rows: 1 }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Literal {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Table::deserialize(deserializer)? {
            Table { columns, rows: 1 } if columns.len() == 1 => {
                ScalarValue::try_from_array(&columns[0], 0).map(Self).map_err(de::Error::custom)
            }
            _ => Err(de::Error::custom("a literal is one value")),
        }
    }
}
