//! Applies conditions one after another. While most rows pass, their masks are only combined;
//! once few do, those are copied out so that later conditions have less to look at.

use arrow::array::{ArrayRef, NullArray};
use arrow::buffer::BooleanBuffer;
use mapfold_files::Bound;
use mapfold_job::Condition;

use crate::context::{Context, Emit, Operator};
use crate::expr::Evaluator;
use crate::join::Sieve;
use crate::{Batch, Result};

pub(crate) struct Filter {
    tests: Vec<Test>,
    output: Vec<usize>,
}

enum Test {
    Expr(Evaluator),
    Sieve(Sieve),
}

impl Test {
    fn columns(&self) -> &[usize] {
        match self {
            Self::Expr(expr) => expr.columns(),
            Self::Sieve(sieve) => std::slice::from_ref(&sieve.column),
        }
    }

    /// Nothing means that all rows pass.
    fn apply(&mut self, batch: &Batch) -> Result<Option<BooleanBuffer>> {
        match self {
            Self::Expr(expr) => expr.test(batch).map(Some),
            Self::Sieve(sieve) => sieve.test(batch),
        }
    }
}

impl Filter {
    pub fn new(filter: &mapfold_job::Filter, context: &Context) -> Result<Self> {
        let mut tests = Vec::new();
        for condition in &filter.conditions {
            match condition {
                Condition::Test(test) => tests.push(Test::Expr(Evaluator::new(test, context)?)),
                Condition::Sieve(sieve) => tests.extend(Sieve::new(sieve, context)?.map(Test::Sieve)),
            }
        }
        Ok(Self { tests, output: filter.output.clone() })
    }

    /// The ranges that its sieves let through, when its column `i` is a file's column `scanned[i]`.
    pub fn sieve_bounds(&self, scanned: &[usize]) -> Vec<Bound> {
        let bound = |test: &Test| match test {
            Test::Sieve(sieve) => sieve.bound(scanned[sieve.column]),
            Test::Expr(_) => None,
        };
        self.tests.iter().filter_map(bound).collect()
    }

    /// Keeps the passing rows of the columns that the tests from `next` on, or the output, need.
    fn narrow(&self, mut batch: Batch, passing: &BooleanBuffer, next: usize) -> Result<Batch> {
        let unused: ArrayRef = std::sync::Arc::new(NullArray::new(batch.rows));
        for (index, column) in batch.columns.iter_mut().enumerate() {
            if !self.output.contains(&index) && !self.tests[next..].iter().any(|test| test.columns().contains(&index)) {
                *column = unused.clone();
            }
        }
        batch.filter(passing)
    }
}

impl Operator for Filter {
    fn push(&mut self, mut batch: Batch, emit: Emit) -> Result<()> {
        let mut passing: Option<BooleanBuffer> = None;
        for index in 0..self.tests.len() {
            if let Some(few) = passing.take_if(|passing| passing.count_set_bits() < batch.rows / 4) {
                batch = self.narrow(batch, &few, index)?;
            }
            let mut result = self.tests[index].apply(&batch);
            // An earlier condition may be there to keep out the rows that this one fails on.
            if let Some(guarded) = passing.take_if(|_| result.is_err()) {
                batch = self.narrow(batch, &guarded, index)?;
                result = self.tests[index].apply(&batch);
            }
            passing = match (passing, result?) {
                (Some(before), Some(now)) => Some(&before & &now),
                (before, now) => before.or(now),
            };
            if passing.as_ref().is_some_and(|passing| passing.count_set_bits() == 0) {
                return Ok(());
            }
        }
        let output = batch.select(self.output.iter().copied());
        emit(match passing {
            Some(passing) => output.filter(&passing)?,
            None => output,
        })
    }
}
