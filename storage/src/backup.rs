//! Backups of a cluster's names: a line with the format, then the pages of `names::image`.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::path::Path;
use std::sync::Arc;

use crate::access::Credential;
use crate::error::{Error, Result};
use crate::format::{self, Kind};
use crate::masters::Masters;
use crate::names::{Answer, Command, JournalChange, Names, Query, Sharing, User, read_image, write_page};
use crate::net::generated::name_node_client::NameNodeClient;
use crate::net::{Frame, Peers, block_on, received, unreached};

const MAX_LABEL_BYTES: u64 = 64;

/// Writes the leader's names as of one moment. The file appears whole, readable only by its owner.
pub fn back_up(masters: &[String], credential: &Credential, to: &Path) -> Result<()> {
    if to.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::Invalid(format!("{} is not a plain file, and a backup would take its place", to.display())));
    }
    let masters = Masters::watch(masters, Arc::new(Peers::with(credential)?));
    let (url, peers) = (block_on(masters.leader())?.url, masters.peers());
    let mut client = NameNodeClient::new(peers.channel(&url)?).max_decoding_message_size(usize::MAX);
    let mut frames = received(&url, block_on(client.backup(peers.request(Frame::default()))))?;
    let folder = std::path::absolute(to).map_err(Error::at(to))?.with_file_name("");
    let mut file = tempfile::NamedTempFile::new_in(&folder).map_err(Error::at(&folder))?;
    writeln!(file, "{}", Kind::Backup.label()).map_err(Error::at(to))?;
    loop {
        let frame = block_on(frames.message()).map_err(|status| unreached(&url, &status))?;
        let page = frame.ok_or_else(|| Error::Unavailable("the backup was cut short".into()))?.replied_data()?;
        write_page(&page, &mut file).map_err(Error::at(to))?;
        if page.is_empty() {
            let finish = || file.as_file().sync_all().and_then(|()| Ok(file.persist(to)?));
            return finish().and_then(|_| format::sync_dir(&folder)).map_err(Error::at(to));
        }
    }
}

/// Makes `dir`, which must not exist, the names of a lone master. It will run none of the statements
/// that were running, and delete no block that the backup does not know until it is told to.
pub fn restore(from: &Path, dir: &Path) -> Result<()> {
    if dir.exists() {
        return Err(Error::Invalid(format!(
            "{} exists, and a restore overwrites nothing\nhint: move it away first",
            dir.display()
        )));
    }
    let (mut file, mut label) = (BufReader::new(File::open(from).map_err(Error::at(from))?), Vec::new());
    file.by_ref().take(MAX_LABEL_BYTES).read_until(b'\n', &mut label).map_err(Error::at(from))?;
    Kind::Backup.check(from, String::from_utf8_lossy(&label).trim())?;
    let parent = std::path::absolute(dir).map_err(Error::at(dir))?.with_file_name("");
    let scratch = format::create_dir(&parent).and_then(|()| tempfile::tempdir_in(&parent)).map_err(Error::at(dir))?;
    let unfinished = scratch.path().join("names");
    let names = Names::open(&unfinished, Sharing::OneProcess)?;
    names
        .install(None, read_image(file))
        .map_err(|error| Error::Corrupt(format!("cannot restore {}: {error}", from.display())))?;
    if let Answer::Notes(notes) = names.query(&User::admin(), &Query::Notes)? {
        names.run(Command::Journal(JournalChange::Forget {
            names: notes.into_iter().map(|(name, _)| name).collect(),
        }))?;
    }
    names.run(Command::KeepStrays(true))?;
    drop(names);
    fs::rename(unfinished, dir).and_then(|()| format::sync_dir(&parent)).map_err(Error::at(dir))
}
