//! Identifiers. Whoever makes a thing picks its id, so that making it again is harmless and a
//! block needs no command of its own.

use std::fmt;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Default, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl $name {
            pub fn parse(text: &str) -> Option<$name> {
                u64::from_str_radix(text, 16).ok().map($name)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{:016x}", self.0)
            }
        }
    };
}

id!(
    /// Tells stores apart, so that a data node never obeys another store's name node.
    ClusterId
);
id!(
    /// Belongs to a data node's directory and outlives its address.
    NodeId
);
id!(
    /// Belongs to a master's log. A master that has lost its disk is thus a stranger, and has no vote.
    MasterId
);
id!(
    /// One write in progress.
    LeaseId
);
id!(
    /// One reader's claim on what it has seen.
    PinId
);

impl From<u64> for MasterId {
    fn from(number: u64) -> MasterId {
        MasterId(number)
    }
}

impl LeaseId {
    /// Starts with the time, which keeps new records next to each other in the database.
    pub(crate) fn fresh() -> LeaseId {
        LeaseId(LeaseId::first_at(wall_clock_ms()).0 | (rand::random::<u64>() >> 44))
    }

    pub(crate) fn first_at(ms: u64) -> LeaseId {
        LeaseId(ms << 20)
    }
}

/// A command's position in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogIndex(pub u64);

/// Marks all tries of one command, so that it is applied once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RequestId(pub u128);

impl RequestId {
    pub(crate) fn fresh() -> RequestId {
        RequestId((u128::from(wall_clock_ms()) << 64) | u128::from(rand::random::<u64>()))
    }
}

/// A block carries the lease that wrote it. One that no file lists is garbage once that lease ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct BlockId {
    pub lease: LeaseId,
    pub serial: u64,
}

impl BlockId {
    pub fn parse(text: &str) -> Option<BlockId> {
        let (lease, serial) = text.split_once('-')?;
        Some(BlockId { lease: LeaseId::parse(lease)?, serial: u64::from_str_radix(serial, 16).ok()? })
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        ((u128::from(self.lease.0) << 64) | u128::from(self.serial)).to_be_bytes()
    }

    pub(crate) fn all_of(lease: LeaseId) -> std::ops::RangeInclusive<BlockId> {
        BlockId { lease, serial: 0 }..=BlockId { lease, serial: u64::MAX }
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:016x}", self.lease, self.serial)
    }
}

pub(crate) fn wall_clock_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
}
