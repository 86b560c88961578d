//! The functions, casts and arithmetic of mapfold's SQL.
