//! Numbers, as the templates write them.

use bytesize::ByteSize;

pub(super) trait Count: Copy + Into<u64> {
    /// With commas between the thousands.
    fn grouped(self) -> String {
        let digits = self.into().to_string().into_bytes();
        digits.rchunks(3).rev().map(String::from_utf8_lossy).collect::<Vec<_>>().join(",")
    }

    fn size(self) -> String {
        ByteSize(self.into()).to_string()
    }

    /// Of microseconds since 1970, in UTC.
    fn moment(self) -> String {
        let moment = arrow::temporal_conversions::timestamp_us_to_datetime(self.into() as i64);
        moment.map(|moment| moment.format("%Y-%m-%d %H:%M:%S").to_string()).unwrap_or_default()
    }
}

impl Count for u64 {}

pub(super) trait Measure: Copy + Into<f64> {
    /// Of seconds.
    fn duration(self) -> String {
        match (self.into(), self.into() as u64) {
            (seconds, 0) => format!("{:.0} ms", seconds * 1e3),
            (seconds, ..60) => format!("{seconds:.1} s"),
            (_, whole @ ..3600) => format!("{} min {} s", whole / 60, whole % 60),
            (_, whole) => format!("{} h {} min", whole / 3600, whole % 3600 / 60),
        }
    }

    /// Of a share from 0 to 1. Only the whole is 100%.
    fn percent(self) -> String {
        format!("{}%", (self.into() * 100.0).floor())
    }

    fn rounded(self) -> String {
        format!("{:.2}", self.into())
    }
}

impl Measure for f64 {}
