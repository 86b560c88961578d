//! The `[store]` section of a master's configuration. Data nodes and clients get it from there.

use std::time::Duration;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Smaller blocks cost more in records than they hold in data.
pub const MIN_BLOCK_BYTES: u64 = 1 << 10;
/// A writer holds a block in memory until its replicas have it.
pub const MAX_BLOCK_BYTES: u64 = 1 << 30;
pub const MAX_REPLICATION: u8 = 32;

/// docs/storage.md describes each setting.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(with = "size")]
    pub block_size: u64,
    pub replication: u8,
    #[serde(with = "seconds", rename = "heartbeat_seconds")]
    pub heartbeat: Duration,
    #[serde(with = "seconds", rename = "node_timeout_seconds")]
    pub node_timeout: Duration,
    #[serde(with = "seconds", rename = "repair_delay_seconds")]
    pub repair_delay: Duration,
    #[serde(with = "seconds", rename = "lease_seconds")]
    pub lease: Duration,
    pub repair_streams: usize,
    pub safe_fraction: f64,
    pub balance_threshold: f64,
    pub log_entries: u64,

    #[serde(with = "size")]
    pub checksum_chunk: u64,
    #[serde(with = "size")]
    pub repair_bandwidth: u64,
    #[serde(with = "size")]
    pub scan_bandwidth: u64,
    #[serde(with = "seconds", rename = "scan_pause_seconds")]
    pub scan_pause: Duration,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings {
            block_size: 64 << 20,
            replication: 3,
            heartbeat: Duration::from_secs(1),
            node_timeout: Duration::from_secs(10),
            repair_delay: Duration::from_secs(30),
            lease: Duration::from_secs(60),
            repair_streams: 2,
            safe_fraction: 0.999,
            balance_threshold: 0.1,
            log_entries: 1000,
            checksum_chunk: 64 << 10,
            repair_bandwidth: 50 << 20,
            scan_bandwidth: 4 << 20,
            scan_pause: Duration::from_secs(6 * 3600),
        }
    }
}

impl Settings {
    pub fn check(&self) -> Result<()> {
        check_block_size(self.block_size)?;
        check_replication(self.replication)?;
        let rules = [
            (!self.heartbeat.is_zero(), "heartbeat_seconds must be above 0"),
            (self.node_timeout > self.heartbeat, "node_timeout_seconds must be above heartbeat_seconds"),
            (!self.lease.is_zero(), "lease_seconds must be above 0"),
            (self.repair_streams > 0, "repair_streams must be at least 1"),
            ((0.0..=1.0).contains(&self.safe_fraction), "safe_fraction must be from 0 to 1"),
            (self.balance_threshold > 0.0, "balance_threshold must be above 0"),
            ((512..=1 << 20).contains(&self.checksum_chunk), "checksum_chunk must be from 512 B to 1 MiB"),
            (self.log_entries > 0, "log_entries must be at least 1"),
            (self.repair_bandwidth > 0, "repair_bandwidth must be above 0"),
            (self.scan_bandwidth > 0, "scan_bandwidth must be above 0"),
        ];
        match rules.iter().find(|(holds, _)| !holds) {
            Some((_, rule)) => Err(Error::Invalid((*rule).into())),
            None => Ok(()),
        }
    }
}

pub(crate) fn check_block_size(bytes: u64) -> Result<()> {
    if (MIN_BLOCK_BYTES..=MAX_BLOCK_BYTES).contains(&bytes) {
        return Ok(());
    }
    Err(Error::Invalid(format!("the block size must be from 1 KiB to 1 GiB, not {}", ByteSize(bytes))))
}

pub(crate) fn check_replication(replicas: u8) -> Result<()> {
    if (1..=MAX_REPLICATION).contains(&replicas) {
        return Ok(());
    }
    Err(Error::Invalid(format!("replication must be from 1 to {MAX_REPLICATION}, not {replicas}")))
}

/// Read as `"64MiB"` or a number; written as a number, which loses nothing to rounding.
mod size {
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &u64, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(*bytes)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
        Ok(bytesize::ByteSize::deserialize(from)?.0)
    }
}

mod seconds {
    use std::time::Duration;

    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    /// Ten years: sums of such spans cannot overflow.
    const MAX_SECONDS: f64 = 3.2e8;

    pub fn serialize<S: Serializer>(span: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_f64(span.as_secs_f64())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        Duration::try_from_secs_f64(f64::deserialize(from)?.min(MAX_SECONDS)).map_err(D::Error::custom)
    }
}
