//! A blocking client for a mapfold server or cluster. It holds none of the engine.
//!
//! ```no_run
//! let mut client = mapfold_client::Client::connect("grpc://127.0.0.1:4100", "the token")?;
//! let mut fares = client.prepare("SELECT day, fare FROM trips WHERE city = ?")?;
//! for row in fares.bind(&[&"Oslo"]).query()?.typed() {
//!     let row = row?;
//!     println!("{} {:?}", row.get::<String>("day")?, row.get::<Option<f64>>(1)?);
//! }
//! # Ok::<(), mapfold_client::Error>(())
//! ```
//!
//! When a cluster's leader changes, a statement goes on with the next one: a result loses and
//! repeats no row, and a write happens once.

mod client;
mod error;
pub mod frames;
mod jobs;
mod link;
mod load;
mod login;
mod masters;
pub mod protocol;
mod rows;
mod statement;
mod values;
mod watch;

pub use client::Client;
pub use error::{Error, Position, Result};
pub use jobs::{Job, JobState};
pub use login::Login;
pub use protocol::{IfExists, StageProgress};
pub use rows::{Outcome, Rows};
pub use statement::Statement;
pub use values::{Column, FromValue, Row, ToValue};
pub use watch::Watch;
