//! Tells a file's format from its first bytes, and hands it to that importer.

use std::path::Path;

use bytes::Bytes;

use super::Source;
use crate::{Error, Result};

/// `folder` is where an ONNX file's external data may lie.
#[cfg_attr(not(feature = "onnx"), expect(unused_variables))]
pub(super) fn open(bytes: Bytes, folder: Option<&Path>) -> Result<Box<dyn Source>> {
    let refuse = |reason: &str| Err(Error::Format(reason.into()));
    match bytes[..] {
        [] => refuse("the file is empty"),
        // The length of a JSON header, and its first brace.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => super::safetensors::open(bytes),
        #[cfg(any(feature = "pytorch", feature = "keras"))]
        [b'P', b'K', 3, 4, ..] => open_zip(bytes),
        #[cfg(not(any(feature = "pytorch", feature = "keras")))]
        [b'P', b'K', 3, 4, ..] => needs("pytorch` or `keras"),
        #[cfg(feature = "keras")]
        [0x89, b'H', b'D', b'F', ..] => super::keras::open_hdf5(bytes),
        #[cfg(not(feature = "keras"))]
        [0x89, b'H', b'D', b'F', ..] => needs("keras"),
        // A pickle's protocol.
        #[cfg(feature = "pytorch")]
        [0x80, 2..=5, ..] => super::pytorch::open_legacy(bytes),
        #[cfg(not(feature = "pytorch"))]
        [0x80, 2..=5, ..] => needs("pytorch"),
        // Protocol buffers have no signature, but writers put the IR version first.
        #[cfg(feature = "onnx")]
        [0x08, ..] => super::onnx::open(bytes, folder),
        #[cfg(not(feature = "onnx"))]
        [0x08, ..] => needs("onnx"),
        [0x1f, 0x8b, ..] => refuse("the file is compressed with gzip; unpack it first"),
        _ if bytes.starts_with(b"version https://git-lfs") => refuse(
            "the file is a Git LFS pointer, and not the model; fetch that with `git lfs pull`",
        ),
        _ => {
            refuse("not a safetensors, PyTorch, ONNX or Keras file, or one whose start is damaged")
        }
    }
}

#[cfg(any(feature = "pytorch", feature = "keras"))]
fn open_zip(bytes: Bytes) -> Result<Box<dyn Source>> {
    let archive = super::archive::Archive::new(bytes)?;
    match (archive.folder_of("data.pkl"), archive.folder_of("model.weights.h5")) {
        #[cfg(feature = "pytorch")]
        (Some(folder), _) => super::pytorch::open_zip(archive, &folder),
        #[cfg(not(feature = "pytorch"))]
        (Some(_), _) => needs("pytorch"),
        #[cfg(feature = "keras")]
        (_, Some(folder)) => super::keras::open_archive(archive, &folder),
        #[cfg(not(feature = "keras"))]
        (_, Some(_)) => needs("keras"),
        (None, None) => Err(Error::Format(
            "the zip archive is neither from torch.save nor a .keras file; if it holds a model \
             file, unpack that, and save NumPy arrays as safetensors under PyTorch's names"
                .into(),
        )),
    }
}

#[cfg(not(all(feature = "pytorch", feature = "onnx", feature = "keras")))]
fn needs(feature: &str) -> Result<Box<dyn Source>> {
    Err(Error::Unsupported(format!("reading this file needs wgpu-rnn's cargo feature `{feature}`")))
}
