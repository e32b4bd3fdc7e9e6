//! Writing a command's result without losing another file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use wgpu_rnn::AtomicFile;

use crate::Result;

/// A path that is fit to be written. Check it before the work, and write it after.
pub struct OutputFile<'a>(&'a Path);

impl<'a> OutputFile<'a> {
    /// Refuses a path that is one of `inputs` under any name, that has an ending other than
    /// `ending` (such as `npy`), or that cannot be written. A name with no ending is fine.
    pub fn check(
        path: &'a Path,
        ending: &str,
        inputs: impl IntoIterator<Item = impl AsRef<Path>>,
    ) -> Result<Self> {
        let shown = path.display();
        for input in inputs {
            let input = input.as_ref();
            // The comparison opens both, which would wait on a pipe.
            if path.is_file() && input.is_file() && same_file::is_same_file(path, input)? {
                let input = input.display();
                return Err(format!("{shown}: writing it would overwrite the input {input}").into());
            }
        }
        if path.extension().is_some_and(|found| !found.eq_ignore_ascii_case(ending)) {
            let reason = format!("only .{ending} is written, so the name must end in .{ending}");
            return Err(format!("{shown}: {reason}").into());
        }
        if !is_stream(path) {
            drop(AtomicFile::create(path)?);
        }
        Ok(Self(path))
    }

    /// Replaces the file at once or not at all.
    pub fn write(self, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        if !is_stream(self.0) {
            return Ok(AtomicFile::create(self.0)?.write(fill)?);
        }
        let mut stream = BufWriter::new(File::options().write(true).open(self.0)?);
        Ok(fill(&mut stream).and_then(|()| stream.flush())?)
    }
}

/// A pipe or a device, such as `/dev/stdout`, has no content to lose and must not be replaced.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| !found.is_file() && !found.is_dir())
}
