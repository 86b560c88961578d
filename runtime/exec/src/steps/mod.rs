//! The steps between a task's source and its shuffle, apart from joins, sorts and aggregation.

mod best;
mod filter;
mod frames;
mod simple;
mod stock;
mod tolerant;
mod waiting;
mod window;

pub(crate) use best::Best;
pub(crate) use filter::Filter;
pub(crate) use simple::{Coalesce, Expand, Limit, Write};
pub(crate) use stock::{physical_argument, physical_order, unnest};
pub(crate) use tolerant::Tolerant;
pub(crate) use window::Window;
