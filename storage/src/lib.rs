//! The replicated block store: name node, data nodes and their client.
