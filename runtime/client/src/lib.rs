//! A blocking client for a mapfold server or cluster. It holds none of the engine.
//!
//! ```no_run
//! use mapfold_client::{Client, Outcome};
//!
//! let mut client = Client::connect("grpc://127.0.0.1:4100", "the token")?;
//! client.set_variable("city", "Oslo")?;
//! if let Outcome::Rows(rows) = client.execute("SELECT * FROM trips WHERE city = :city")? {
//!     for batch in rows {
//!         println!("{} rows", batch?.num_rows());
//!     }
//! }
//! # Ok::<(), mapfold_client::Error>(())
//! ```

mod client;
pub mod frames;
pub mod protocol;
mod rows;

pub use client::Client;
pub use protocol::{Error, IfExists, Position, Result, StageProgress};
pub use rows::{Outcome, Rows, Watch};
