//! A compiled query: a serialisable graph of stages.
