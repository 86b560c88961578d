//! Reads and writes users' files: schemas, statistics, splits and batches.
