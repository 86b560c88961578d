//! Reads an object in few and concurrent requests, however small the reads that it serves.
//!
//! Ranges that a reader has announced are fetched a little ahead of it and dropped behind it, and
//! those that lie close together share a request. Any other read fetches more than it asks for, and
//! more each time that it goes on from the last.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::Mutex;

use bytes::Bytes;
use mapfold_files::{FileInfo, OpenFile};
use mapfold_storage::net::{block_on, lock};
use object_store::GetOptions;
use tokio::task::JoinSet;

use super::failure::{Failure, in_time, invalid};
use super::{RUNTIME, Store, Url};

/// Fetching this much takes less time than a request's round trip.
const CHEAP_BYTES: u64 = 128 << 10;
const MAX_PIECE_BYTES: u64 = 4 << 20;
/// How far all of a file's announced ranges together are fetched ahead.
const AHEAD_BYTES: u64 = 16 << 20;
/// A reader may look this far past the end of a range, as for the next page's header.
const OVERRUN_BYTES: u64 = 1 << 10;
/// The pieces that are kept of those that nobody announced.
const MAX_STRAYS: usize = 4;

pub(super) struct Download(Mutex<State>);

struct State {
    store: Store,
    url: Url,
    size: u64,
    tag: Option<String>,
    /// In order of their starts.
    announced: Vec<Range<u64>>,
    /// By their starts. None overlap.
    pieces: BTreeMap<u64, Piece>,
    strays: Vec<u64>,
}

struct Piece {
    end: u64,
    /// Its one request, until that is answered.
    request: JoinSet<Result<Bytes, Failure>>,
    bytes: Bytes,
}

impl Download {
    pub fn new(store: Store, url: Url, file: &FileInfo) -> Self {
        let tag = Some(String::from_utf8_lossy(&file.handle).into_owned()).filter(|tag| !tag.is_empty());
        let (announced, pieces, strays) = Default::default();
        Self(Mutex::new(State { store, url, size: file.size, tag, announced, pieces, strays }))
    }
}

impl OpenFile for Download {
    fn expect(&self, ranges: &[Range<u64>]) {
        let state = &mut *lock(&self.0);
        state.announced = ranges.iter().map(|range| range.start..range.end.saturating_add(OVERRUN_BYTES)).collect();
        state.announced.sort_by_key(|range| range.start);
        let mut joined: Vec<Range<u64>> = Vec::new();
        for range in &state.announced {
            let first = range.start..range.end.min(range.start + state.piece_bytes());
            match joined.last_mut() {
                Some(last) if first.start <= last.end + CHEAP_BYTES => last.end = last.end.max(first.end),
                _ => joined.push(first),
            }
        }
        joined.into_iter().for_each(|range| drop(state.want(range, MAX_PIECE_BYTES)));
    }

    fn read_at(&self, offset: u64, length: usize) -> io::Result<Bytes> {
        let (state, end) = (&mut *lock(&self.0), offset + length as u64);
        match state.announced.iter().rfind(|range| range.contains(&offset)).cloned() {
            Some(range) => state.move_along(&range, offset..end),
            None => state.stray(offset..end),
        }
        let (mut parts, mut at) = (Vec::new(), offset);
        while at < end {
            let part = state.bytes_from(at)?;
            parts.push(part.slice(..part.len().min((end - at) as usize)));
            at += part.len() as u64;
        }
        Ok(if let [whole] = &parts[..] { whole.clone() } else { parts.concat().into() })
    }
}

impl State {
    fn share(&self) -> u64 {
        (AHEAD_BYTES / self.announced.len().max(1) as u64).max(CHEAP_BYTES)
    }

    fn piece_bytes(&self) -> u64 {
        (self.share() / 2).clamp(CHEAP_BYTES, MAX_PIECE_BYTES)
    }

    fn move_along(&mut self, range: &Range<u64>, read: Range<u64>) {
        let behind = self.pieces.range(range.start..read.start).filter(|(_, piece)| piece.end <= read.start);
        for start in behind.map(|(&start, _)| start).collect::<Vec<_>>() {
            self.pieces.remove(&start);
        }
        let (step, gone) = (self.piece_bytes(), read.end - range.start);
        let ahead = range.start + (gone + self.share()) / step * step;
        self.want(read.start..ahead.min(range.end).max(read.end), step);
    }

    fn stray(&mut self, read: Range<u64>) {
        if self.gaps(read.clone()).is_empty() {
            return;
        }
        let before = self.pieces.range(..=read.start).next_back().filter(|(_, piece)| piece.end >= read.start);
        let length = before.map_or(CHEAP_BYTES, |(start, piece)| (4 * (piece.end - start)).min(MAX_PIECE_BYTES));
        while self.strays.len() > MAX_STRAYS {
            self.pieces.remove(&self.strays.remove(0));
        }
        // A read near the end is of a trailer, and what it points to lies just before.
        let start = read.start.min(self.size.saturating_sub(CHEAP_BYTES));
        let started = self.want(start..read.end.max(read.start + length), MAX_PIECE_BYTES);
        self.strays.extend(started);
    }

    /// The parts of a range that no piece has.
    fn gaps(&self, range: Range<u64>) -> Vec<Range<u64>> {
        let (end, mut gaps) = (range.end.min(self.size), Vec::new());
        let mut at = self.pieces.range(..range.start).next_back().map_or(0, |(_, piece)| piece.end).max(range.start);
        for (&start, piece) in self.pieces.range(range.start..end.max(range.start)) {
            gaps.push(std::mem::replace(&mut at, piece.end)..start);
        }
        gaps.push(at..end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }

    /// Asks for what is missing of a range, and returns the starts of the new pieces.
    fn want(&mut self, range: Range<u64>, piece_bytes: u64) -> Vec<u64> {
        let mut started = Vec::new();
        for gap in self.gaps(range) {
            for start in gap.clone().step_by(piece_bytes as usize) {
                let (store, path, end) = (self.store.clone(), self.url.path.clone(), gap.end.min(start + piece_bytes));
                let options = GetOptions {
                    range: Some((start..end).into()),
                    if_match: self.tag.clone(),
                    ..GetOptions::default()
                };
                let mut request = JoinSet::new();
                request.spawn_on(in_time(async move { store.get_opts(&path, options).await?.bytes().await }), &RUNTIME);
                self.pieces.insert(start, Piece { end, request, bytes: Bytes::new() });
                started.push(start);
            }
        }
        started
    }

    /// The rest of the piece that holds `at`, once it has come.
    fn bytes_from(&mut self, at: u64) -> io::Result<Bytes> {
        use object_store::Error::{NotFound, Precondition};
        let (&start, piece) = self.pieces.range_mut(..=at).next_back().expect("it has been asked for");
        if !piece.request.is_empty() {
            let answer = block_on(piece.request.join_next()).expect("it is not empty").map_err(io::Error::other);
            let answer = answer.and_then(|answer| match answer {
                Ok(bytes) if bytes.len() as u64 == piece.end - start => Ok(bytes),
                Ok(_) | Err(Failure::Store(NotFound { .. } | Precondition { .. })) => {
                    let hint = "run the query again once the file is complete";
                    Err(invalid(format!("{} changed while the query was running", self.url), Some(hint)))
                }
                Err(failure) => Err(failure.of("read", &self.url)),
            });
            match answer {
                Ok(bytes) => piece.bytes = bytes,
                Err(error) => return Err((self.pieces.remove(&start), error).1),
            }
        }
        Ok(self.pieces[&start].bytes.slice((at - start) as usize..))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use object_store::ObjectStoreExt;
    use object_store::memory::InMemory;

    use super::*;

    const MB: u64 = 1 << 20;

    fn stored(content: &Bytes) -> (Store, Url, Download) {
        let (store, url): (Store, _) = (Arc::new(InMemory::new()), Url::parse("s3://lake/a").unwrap());
        let handle = block_on(store.put(&url.path, content.clone().into())).unwrap().e_tag.unwrap().into();
        let file = FileInfo { path: url.to_string(), size: content.len() as u64, version: 0, block_bytes: 0, handle };
        (store.clone(), url.clone(), Download::new(store, url, &file))
    }

    #[test]
    fn small_reads_take_few_requests_and_bounded_memory() {
        let content: Bytes = (0..80 * MB / 8).flat_map(|n| (n * 0x9e37_79b9).to_le_bytes()).collect();
        let (.., download) = stored(&content);
        let (mut requests, mut most) = (BTreeSet::new(), 0);
        let mut read = |offset: u64, length: usize| {
            assert!(download.read_at(offset, length).unwrap() == content[offset as usize..][..length]);
            let state = download.0.lock().unwrap();
            requests.extend(state.pieces.keys().copied());
            most = most.max(state.pieces.iter().map(|(start, piece)| piece.end - start).sum());
        };
        read(80 * MB - 8, 8);
        read(80 * MB - 5000, 4992);
        download.expect(&[40 * MB..70 * MB, 4..9000, 9000..30 * MB]);
        read(4, 256);
        for offset in (0..29 * MB).step_by(70_001) {
            read(9000 + offset, 70_257);
            read(40 * MB + offset, 70_001);
        }
        (70 * MB..79 * MB).step_by(50_000).for_each(|offset| read(offset, 60_000));
        assert!(requests.len() <= 40 && most <= 2 * AHEAD_BYTES, "{} requests, {most} bytes", requests.len());
    }

    #[test]
    fn an_object_that_is_replaced_is_not_read_on() {
        let (store, url, download) = stored(&Bytes::from(vec![1; MB as usize]));
        assert_eq!(download.read_at(0, 2).unwrap()[..], [1, 1]);
        block_on(store.put(&url.path, vec![2; MB as usize].into())).unwrap();
        for _ in 0..2 {
            assert_eq!(
                download.read_at(MB / 2, 2).unwrap_err().to_string(),
                "s3://lake/a changed while the query was running"
            );
        }
    }
}
