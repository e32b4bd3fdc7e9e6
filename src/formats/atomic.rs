//! Replacing a file so that a crash leaves the old content or the new, and never a part.

use std::io::{self, Write};
use std::path::Path;

use crate::{Error, Result};

/// Writes a temporary file beside `path`, flushes it to the disk, and renames it.
pub(crate) fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    replace(path, bytes).map_err(|source| Error::Io { path: path.into(), source })
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // A link keeps pointing at the file, as it would after a plain write.
    let path = path.canonicalize().unwrap_or_else(|_| path.into());
    let old = path.metadata().ok();
    if old.as_ref().is_some_and(|old| !old.is_file()) {
        return Err(io::Error::other("not a regular file"));
    }
    // `File::create_new` gives the usual permissions, where `tempfile` would give private ones.
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file =
        tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
    if let Some(old) = old {
        file.as_file().set_permissions(old.permissions())?;
    }
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
