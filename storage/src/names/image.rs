//! The whole state as a series of pages: what a new master is sent, and what a backup holds.
//!
//! ```text
//! in a file, each page: length │ CRC-32 │ records          and at the end an empty page
//! ```

use std::io::{self, Read, Write};
use std::ops::Bound;

use bytes::{Buf, Bytes};

use super::Names;
use super::kv::{Edit, RECORDS, Records, Snapshot};
use super::records::key;
use crate::error::{Error, Result};
use redb::ReadableTable;

const PAGE_BYTES: usize = 1 << 20;

/// It ends with an error unless it is whole.
pub(crate) type Image = Box<dyn Iterator<Item = Result<Bytes>> + Send + Sync>;

impl Names {
    /// The state as it is now, however it changes while it is read, and the position that it is at.
    pub(crate) fn image(&self) -> Result<(Option<Bytes>, Image)> {
        let (snapshot, mut last) = (self.snapshot()?, Vec::new());
        Ok((snapshot.get(&key::position())?, until_empty(move || page_after(&snapshot, &mut last))))
    }

    /// Replaces the whole state, durably.
    pub(crate) fn install(&self, position: Option<Bytes>, image: Image) -> Result<()> {
        let transaction = self.database()?.begin_write()?;
        transaction.delete_table(RECORDS)?;
        let mut table = transaction.open_table(RECORDS)?;
        for page in image {
            let page = page?;
            let mut rest = &page[..];
            while !rest.is_empty() {
                let (key, value): (&[u8], &[u8]);
                ((key, value), rest) = postcard::take_from_bytes(rest)?;
                table.insert(key, value)?;
            }
        }
        let mut edit = Edit::new(table);
        match position {
            Some(position) => edit.put(&key::position(), &position)?,
            None => edit.delete(&key::position())?,
        }
        drop(edit);
        Ok(transaction.commit()?)
    }
}

fn until_empty(mut next: impl FnMut() -> Result<Bytes> + Send + Sync + 'static) -> Image {
    Box::new(std::iter::from_fn(move || Some(next()).filter(|page| !page.as_ref().is_ok_and(Bytes::is_empty))))
}

fn page_after(snapshot: &Snapshot, last: &mut Vec<u8>) -> Result<Bytes> {
    let (mut page, start) = (Vec::new(), last.clone());
    for record in snapshot.0.range((Bound::Excluded(start.as_slice()), Bound::Unbounded))? {
        let (key, value) = record?;
        page = postcard::to_extend(&(key.value(), value.value()), page)?;
        key.value().clone_into(last);
        if page.len() >= PAGE_BYTES {
            break;
        }
    }
    Ok(page.into())
}

/// An empty page ends the image.
pub(crate) fn write_page(page: &[u8], to: &mut impl Write) -> io::Result<()> {
    let parts = [&(page.len() as u32).to_be_bytes(), &crc32fast::hash(page).to_be_bytes(), page];
    parts.iter().try_for_each(|part| to.write_all(part))
}

pub(crate) fn read_image(mut from: impl Read + Send + Sync + 'static) -> Image {
    until_empty(move || read_page(&mut from))
}

fn read_page(from: &mut impl Read) -> Result<Bytes> {
    let mut read = |len: u32| {
        let mut bytes = Vec::new();
        from.by_ref().take(len.into()).read_to_end(&mut bytes).map_err(|error| Error::Io(error.to_string()))?;
        if bytes.len() == len as usize { Ok(Bytes::from(bytes)) } else { Err(Error::Corrupt("it is cut short".into())) }
    };
    let mut head = read(8)?;
    let (len, checksum) = (head.get_u32(), head.get_u32());
    let page = read(len)?;
    if crc32fast::hash(&page) == checksum { Ok(page) } else { Err(Error::Corrupt("it fails its checksum".into())) }
}
