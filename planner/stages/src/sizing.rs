//! How large splits, tasks and tables may be.

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Sizing {
    pub slots: usize,
    /// The memory of one task.
    pub task_bytes: u64,
    /// The most that one split reads, and the least that is worth cutting off.
    pub max_split_bytes: u64,
    pub min_split_bytes: u64,
    /// The most that one task reads, which bounds the work that a failure costs.
    pub max_task_input_bytes: u64,
    /// Fewer rows are not worth a task of their own.
    pub min_task_rows: u64,
    /// A reducer works on this many rows at a time, so that its tables stay in the cache.
    pub unit_rows: u64,
    /// The fewest partitions of a hash shuffle. Jobs with very large inputs get more.
    pub hash_partitions: usize,
    /// A build side this small is broadcast whatever the size of the other side.
    pub always_broadcast_rows: u64,
}

impl Sizing {
    pub fn new(slots: usize, task_bytes: u64) -> Self {
        Self {
            slots,
            task_bytes,
            max_split_bytes: 64 << 20,
            min_split_bytes: 256 << 10,
            max_task_input_bytes: 256 << 20,
            min_task_rows: 16_384,
            unit_rows: 131_072,
            hash_partitions: 256,
            always_broadcast_rows: 100_000,
        }
    }

    /// Spreads even a handful of rows over up to `tasks` tasks and `partitions` partitions, so
    /// that small tests take the paths of large jobs.
    pub fn scattered(self, tasks: usize, partitions: usize) -> Self {
        Self {
            slots: tasks,
            min_split_bytes: 1,
            min_task_rows: 1,
            hash_partitions: partitions,
            always_broadcast_rows: 1,
            ..self
        }
    }

    /// Wide rows count as several.
    pub(crate) fn weight(rows: u64, bytes: u64) -> u64 {
        rows.max(bytes / 64)
    }

    /// Whole waves of tasks, as few as the input allows: a longer task combines more.
    pub(crate) fn tasks(&self, rows: u64, bytes: u64) -> usize {
        let slots = self.slots as u64;
        let waves = bytes.div_ceil(slots.saturating_mul(self.max_task_input_bytes)).max(1);
        (slots * waves).min(Self::weight(rows, bytes) / self.min_task_rows).max(1) as usize
    }
}
