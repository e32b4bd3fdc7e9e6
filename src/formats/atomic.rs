//! Replacing a file so that a crash leaves the old content or the new, and never a part.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, Result};

/// As many symbolic links in a row as Linux follows.
const MOST_LINKS: usize = 40;

/// A file that takes its place at once or not at all, as [`Model::save`](crate::Model::save)
/// writes it. It is for what goes with a model: a vocabulary, a tuning, a result.
///
/// A symbolic link keeps pointing at the file, and the file keeps its permissions. Dropping this
/// value leaves the path as it was.
///
/// A path that names an open descriptor, such as `/dev/stdout` or `/dev/fd/3`, is written in place,
/// since whoever holds the descriptor would never see a replacement.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("alphabet.txt");
/// wgpu_rnn::AtomicFile::create(&path)?.write(|file| file.write_all(b"abc"))?;
/// assert_eq!(std::fs::read(&path)?, b"abc");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct AtomicFile {
    /// As the caller gave it, for errors.
    path: PathBuf,
    /// Past any symbolic links.
    target: PathBuf,
    /// `None` for a descriptor.
    temporary: Option<NamedTempFile>,
}

impl AtomicFile {
    /// Starts a temporary file beside `path`. It fails if what is at `path` is read-only or is not
    /// a regular file.
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref().to_path_buf();
        // `canonicalize` would fail on a link whose file is yet to be made.
        let follow = |link: &PathBuf| {
            let next = link.read_link().ok().filter(|_| !is_descriptor(link))?;
            Some(link.parent()?.join(next))
        };
        let links = std::iter::successors(Some(path.clone()), follow);
        let target = links.take(MOST_LINKS + 1).last().unwrap_or_default();
        match stand_in(&target) {
            Ok(temporary) => Ok(Self { path, target, temporary }),
            Err(source) => Err(Error::Io { path, source }),
        }
    }

    /// Lets `fill` write the content, flushes it to the disk, and renames the file into place.
    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let Self { path, target, temporary } = self;
        let replace = || {
            let Some(temporary) = temporary else {
                let mut writer = BufWriter::new(File::create(target)?);
                return fill(&mut writer).and_then(|()| writer.flush());
            };
            let mut writer = BufWriter::new(temporary.as_file());
            fill(&mut writer)?;
            writer.into_inner()?.sync_all()?;
            temporary.persist(target)?;
            Ok(())
        };
        replace().map_err(|source| Error::Io { path, source })
    }
}

/// Whether the path lies in `/dev/fd`, which on Linux leads to `/proc/PID/fd`.
fn is_descriptor(path: &Path) -> bool {
    let folder = path.parent().and_then(|folder| Path::new(".").join(folder).canonicalize().ok());
    folder.is_some_and(|folder| {
        folder == Path::new("/dev/fd") || (folder.starts_with("/proc") && folder.ends_with("fd"))
    })
}

fn stand_in(target: &Path) -> io::Result<Option<NamedTempFile>> {
    let permissions = match target.metadata() {
        Ok(old) if !old.is_file() => return Err(io::Error::other("not a regular file")),
        Ok(old) if old.permissions().readonly() => {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "the file is read-only"));
        }
        // A rename needs no right to the old file, so ask for the one that a plain write needs.
        Ok(old) => File::options().write(true).open(target).map(|_| Some(old.permissions()))?,
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    if permissions.is_some() && is_descriptor(target) {
        return Ok(None);
    }
    // `File::create_new` gives the usual permissions, where `tempfile` would give private ones.
    let folder = target.parent().unwrap_or(Path::new("."));
    let file = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    permissions.map_or(Ok(()), |permissions| file.as_file().set_permissions(permissions))?;
    Ok(Some(file))
}
