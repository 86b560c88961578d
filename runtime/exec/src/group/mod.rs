//! GROUP BY. One table of groups serves the combiner, the merges and the reducer.
//!
//! ```text
//! rows ─► Combiner ─► partial groups ─► shuffle ─► reduce ─► results
//!                     (keys, tallies' states, library states)
//! ```

mod combine;
mod kernel;
mod library;
mod loners;
mod reduce;
mod tallies;

use arrow::array::ArrayRef;
use mapfold_job::{Aggregation, Column, Expr};

pub(crate) use combine::{Combiner, Recombiner};
pub(crate) use reduce::reduce;

use self::library::Library;
use self::tallies::Tallies;
use crate::batch::{conform, flat};
use crate::keys::{KeyTable, MAX_KEYS, normalise};
use crate::{Batch, Result};

/// Groups and the states of their aggregates.
pub(crate) struct Groups {
    key_columns: Vec<Column>,
    keys: KeyTable,
    tallies: Tallies,
    library: Vec<Library>,
    /// For each call, whether a library aggregate computes it.
    from_library: Vec<bool>,
    ids: Vec<u32>,
    /// Measuring library states may walk all groups, so it is done once in so many rows.
    library_bytes: usize,
    unmeasured_rows: usize,
    max_bytes: usize,
}

impl Groups {
    /// Draining copies the groups, so they count as full at half of `memory`.
    pub fn new(aggregation: &Aggregation, memory: usize) -> Result<Self> {
        let (mut tallies, mut library, mut from_library) = (Tallies::default(), Vec::new(), Vec::new());
        for call in &aggregation.calls {
            let tallied = tallies.accept(call);
            if !tallied {
                library.push(Library::new(call)?);
            }
            from_library.push(!tallied);
        }
        Ok(Self {
            key_columns: aggregation.keys.clone(),
            keys: KeyTable::new(aggregation.keys.iter().map(|key| &key.data_type), memory)?,
            tallies,
            library,
            from_library,
            ids: Vec::new(),
            library_bytes: 0,
            unmeasured_rows: 0,
            max_bytes: memory / 2,
        })
    }

    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn bytes(&self) -> usize {
        self.keys.bytes() + self.tallies.bytes() + self.library_bytes
    }

    pub fn is_full(&self) -> bool {
        self.bytes() > self.max_bytes || self.len() >= MAX_KEYS
    }

    fn measure(&mut self, rows: usize) {
        self.unmeasured_rows += rows;
        if self.unmeasured_rows >= self.len() / 4 {
            self.library_bytes = self.library.iter().map(Library::bytes).sum();
            self.unmeasured_rows = 0;
        }
    }

    fn library_ids(&self) -> Vec<usize> {
        if self.library.is_empty() { Vec::new() } else { self.ids.iter().map(|&id| id as usize).collect() }
    }

    /// Takes in a batch of the aggregation's input.
    pub fn add(&mut self, batch: &Batch) -> Result<()> {
        self.keys.insert(
            &batch.select(self.key_columns.iter().map(|key| key.index)).columns,
            batch.rows,
            &mut self.ids,
        )?;
        let (ids, groups) = (self.library_ids(), self.len());
        let states = self.tallies.states_of(batch)?;
        self.tallies.merge(&states, &self.ids, groups)?;
        self.library.iter_mut().try_for_each(|aggregate| aggregate.add(batch, &ids, groups))?;
        self.measure(batch.rows);
        Ok(())
    }

    /// Takes in a batch of partial groups.
    pub fn merge(&mut self, partial: &Batch) -> Result<()> {
        let (keys, states) = partial.columns.split_at(self.key_columns.len());
        self.keys.insert(keys, partial.rows, &mut self.ids)?;
        self.merge_states(states, self.len())?;
        self.measure(partial.rows);
        Ok(())
    }

    fn merge_states(&mut self, states: &[ArrayRef], groups: usize) -> Result<()> {
        let ids = self.library_ids();
        let (tallied, mut states) = states.split_at(self.tallies.state_columns());
        self.tallies.merge(tallied, &self.ids, groups)?;
        for aggregate in &mut self.library {
            states = aggregate.merge(states, &ids, groups)?;
        }
        Ok(())
    }

    /// Makes a group that no row has.
    pub fn add_empty(&mut self, key: &[ArrayRef]) -> Result<()> {
        self.keys.insert(key, 1, &mut self.ids)?;
        let groups = self.len();
        self.tallies.grow(groups);
        self.library.iter_mut().try_for_each(|aggregate| aggregate.grow(groups))
    }

    /// Each input row as a partial group of its own.
    pub fn states_of(&self, batch: &Batch) -> Result<Batch> {
        let mut partial = batch.select(self.key_columns.iter().map(|key| key.index));
        partial.columns.extend(self.tallies.states_of(batch)?);
        for aggregate in &self.library {
            partial.columns.extend(aggregate.states_of(batch)?);
        }
        Ok(partial)
    }

    fn drain_keys(&mut self) -> Result<Batch> {
        (self.library_bytes, self.unmeasured_rows) = (0, 0);
        Ok(Batch { rows: self.len(), columns: self.keys.drain()? })
    }

    /// Empties a table of one or more groups into partial groups.
    pub fn drain_states(&mut self) -> Result<Batch> {
        let mut partial = self.drain_keys()?;
        partial.columns.extend(self.tallies.drain_states()?);
        for aggregate in &mut self.library {
            partial.columns.extend(aggregate.drain_states()?);
        }
        Ok(partial)
    }

    /// Empties a table of one or more groups into their keys and results.
    pub fn drain_results(&mut self) -> Result<Batch> {
        let keys = self.drain_keys()?;
        self.with_results(keys)
    }

    /// The results of one or more partial groups whose keys all differ. The table must be empty.
    pub fn results_of_whole(&mut self, partial: &Batch) -> Result<Batch> {
        let (keys, states) = partial.columns.split_at(self.key_columns.len());
        self.ids.clear();
        self.ids.extend(0..partial.rows as u32);
        self.merge_states(states, partial.rows)?;
        let keys =
            keys.iter().zip(&self.key_columns).map(|(key, column)| Ok(normalise(&conform(key, &column.data_type)?)));
        self.with_results(Batch { columns: keys.collect::<Result<_>>()?, rows: partial.rows })
    }

    fn with_results(&mut self, mut results: Batch) -> Result<Batch> {
        let tallied = self.tallies.drain_results()?;
        let others = self.library.iter_mut().map(Library::drain_results).collect::<Result<Vec<_>>>()?;
        let mut sources = [tallied.into_iter(), others.into_iter()];
        results.columns.extend(self.from_library.iter().filter_map(|&other| sources[usize::from(other)].next()));
        Ok(results.with_one_nan())
    }
}

/// The value of a call's argument, a column or a literal, in each row.
pub(crate) fn argument(expr: &Expr, batch: &Batch) -> Result<ArrayRef> {
    match expr {
        Expr::Column(column) => flat(&batch.columns[column.index]),
        Expr::Literal(value) => Ok(value.0.to_array_of_size(batch.rows)?),
        _ => unreachable!("an argument is a column or a literal"),
    }
}
