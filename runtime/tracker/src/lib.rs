//! The job tracker's state machine and its schedulers.
