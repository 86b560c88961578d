//! What one task does: scan, combine, spill, merge, reduce.
