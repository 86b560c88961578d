//! Where an encoder's bytes go. Its errors carry the target's name through any library above it.

use std::io::{self, BufWriter, Write};

use flate2::write::GzEncoder;

use crate::options::Compression;
use crate::system::Unnamed;
use crate::{Error, NewFile};

/// The size of a pipe's buffer. Larger writes pass straight through.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Sink {
    name: String,
    out: BufWriter<Box<dyn NewFile>>,
    bytes: u64,
}

impl Sink {
    pub fn file(name: &str, file: Box<dyn NewFile>, compression: Option<Compression>) -> io::Result<Self> {
        let out: Box<dyn NewFile> = match compression {
            None => file,
            Some(Compression::Gzip) => Box::new(GzEncoder::new(file, flate2::Compression::default())),
            Some(Compression::Zstd) => {
                let mut encoder = zstd::Encoder::new(file, zstd::DEFAULT_COMPRESSION_LEVEL)?;
                encoder.include_checksum(true)?;
                Box::new(encoder)
            }
        };
        Ok(Self::new(name, out))
    }

    pub fn stream(name: &str, out: impl Write + Send + 'static) -> Self {
        Self::new(name, Box::new(Unnamed(out)))
    }

    pub fn new(name: &str, out: Box<dyn NewFile>) -> Self {
        Self { name: name.to_owned(), out: BufWriter::with_capacity(BUFFER_BYTES, out), bytes: 0 }
    }

    pub fn boundary(&mut self) -> io::Result<()> {
        self.flush()?;
        self.out.get_mut().boundary();
        Ok(())
    }

    pub fn commit(self) -> crate::Result<u64> {
        let out = self.out.into_inner().map_err(io::IntoInnerError::into_error);
        out.and_then(NewFile::commit).map_err(|e| Error::io("write", &self.name, &e))?;
        Ok(self.bytes)
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.out.write_all(bytes).map_err(|e| Error::io("write", &self.name, &e))?;
        self.bytes += bytes.len() as u64;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(self.out.flush().map_err(|e| Error::io("write", &self.name, &e))?)
    }
}

impl NewFile for GzEncoder<Box<dyn NewFile>> {
    fn commit(self: Box<Self>) -> io::Result<()> {
        self.finish()?.commit()
    }
}

impl NewFile for zstd::Encoder<'static, Box<dyn NewFile>> {
    fn commit(self: Box<Self>) -> io::Result<()> {
        self.finish()?.commit()
    }
}
