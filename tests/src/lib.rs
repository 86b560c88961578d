//! SQL files, property tests and their harness.
