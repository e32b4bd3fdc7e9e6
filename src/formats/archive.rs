//! The zip container of `torch.save`, `.keras` and `.npz` files.

use std::io::{self, Cursor, Read};

use bytes::Bytes;
use zip::{CompressionMethod, ZipArchive};

use super::{bounds, damaged};
use crate::Result;

pub(super) struct Archive {
    bytes: Bytes,
    zip: ZipArchive<Cursor<Bytes>>,
    budget: bounds::Budget,
}

impl Archive {
    pub fn new(bytes: Bytes) -> Result<Self> {
        let zip =
            ZipArchive::new(Cursor::new(bytes.clone())).map_err(|error| damaged("zip", error))?;
        Ok(Self { budget: bounds::Budget::for_unpacking(bytes.len()), bytes, zip })
    }

    /// The folder, with its slash, of the least nested entry with this file name.
    pub fn folder_of(&self, file: &str) -> Option<String> {
        let folders = self.zip.file_names().flatten().filter_map(|name| {
            let folder = name.strip_suffix(file)?;
            (folder.is_empty() || folder.ends_with('/')).then(|| folder.to_string())
        });
        folders.min_by_key(String::len)
    }

    /// The entries' names, in the archive's order.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.zip.file_names().flatten().map(|name| name.to_string())
    }

    pub fn contains(&self, name: &str) -> bool {
        self.zip.index_for_name(name).is_some()
    }

    /// An entry, with its checksum verified. One that is not compressed is not copied.
    pub fn read(&mut self, name: &str) -> Result<Bytes> {
        let broken =
            |error: &dyn std::fmt::Display| damaged("zip", format_args!("{name}: {error}"));
        let entry = self.zip.by_name(name).map_err(|error| broken(&error))?;
        let (size, start, checksum) = (entry.size(), entry.data_start(), entry.crc32());
        self.budget.spend(size)?;
        let is_stored = entry.compression() == CompressionMethod::Stored;
        // The reader checks the sum when it is asked for a byte past the end.
        let mut content = entry.take(size + 1);
        if !is_stored {
            let mut unpacked = Vec::new();
            unpacked.try_reserve_exact(size as usize + 1).map_err(|error| broken(&error))?;
            content.read_to_end(&mut unpacked).map_err(|error| broken(&error))?;
            if unpacked.len() as u64 != size {
                return Err(broken(&"wrong length"));
            }
            return Ok(unpacked.into());
        }
        // PyTorch can be told to leave the checksums at zero.
        if checksum != 0 {
            io::copy(&mut content, &mut io::sink()).map_err(|error| broken(&error))?;
        }
        let range = start.and_then(|start| {
            Some(usize::try_from(start).ok()?..usize::try_from(start.checked_add(size)?).ok()?)
        });
        let range = range.filter(|range| range.end <= self.bytes.len());
        Ok(self.bytes.slice(range.ok_or_else(|| broken(&"past the end of the file"))?))
    }
}
