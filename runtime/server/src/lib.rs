//! Sessions, the embedded engine and the daemons.
