//! Tells a file's format from its first bytes, and hands it to that importer.

use std::path::Path;

use bytes::Bytes;

use super::ParsedFile;
use crate::{Error, Result};

const SAVED_MODEL: &str = "a TensorFlow SavedModel, which is not supported; save the model with \
                           model.save(\"net.keras\"), or convert it with tf2onnx";

pub(super) const SHARDS: &str =
    "several shards of a model's weights, which are not supported; save the weights as one file";

pub(super) const NO_WEIGHTS: &str = "the Keras file holds no weights; build or train the model, \
                                     and save it with model.save(\"net.keras\")";

/// Some frameworks save a model as a folder.
pub(super) fn check_folder(path: &Path) -> Result<()> {
    let holds = |file| path.join(file).exists();
    if holds("saved_model.pb") {
        return Err(Error::Format(format!("the folder is {SAVED_MODEL}")));
    }
    if holds("config.json") && holds("model.weights.h5") {
        let advice = "zip its files into one .keras file";
        return Err(Error::Format(format!("the folder is an unzipped Keras model; {advice}")));
    }
    Ok(())
}

/// `path` is where the file lies, for the formats that can span several.
#[cfg_attr(not(any(feature = "onnx", feature = "keras")), expect(unused_variables))]
pub(super) fn open(bytes: Bytes, path: Option<&Path>) -> Result<Box<dyn ParsedFile>> {
    let refuse = |reason: &str| Err(Error::Format(reason.into()));
    let mentions = |word: &[u8]| bytes.windows(word.len()).take(4096).any(|text| text == word);
    match bytes[..] {
        [] => refuse("the file is empty"),
        // The length of a JSON header, and its first brace.
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => super::safetensors::open(bytes),
        #[cfg(any(feature = "pytorch", feature = "keras", feature = "numpy"))]
        [b'P', b'K', 3, 4, ..] => open_zip(bytes),
        #[cfg(not(any(feature = "pytorch", feature = "keras", feature = "numpy")))]
        [b'P', b'K', 3, 4, ..] => needs("pytorch`, `keras` or `numpy"),
        #[cfg(feature = "keras")]
        [0x89, b'H', b'D', b'F', ..] => super::keras::open_hdf5(bytes, path),
        #[cfg(not(feature = "keras"))]
        [0x89, b'H', b'D', b'F', ..] => needs("keras"),
        // A pickle's protocol.
        #[cfg(feature = "pytorch")]
        [0x80, 2..=5, ..] => super::pytorch::open_legacy(bytes),
        #[cfg(not(feature = "pytorch"))]
        [0x80, 2..=5, ..] => needs("pytorch"),
        // Schema version 1, and a graph. ONNX's IR version 1 is older than any supported opset.
        [0x08, 1, 0x12, ..] => refuse(&format!("the file is part of {SAVED_MODEL}")),
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => refuse(
            "the file is a TensorFlow Lite model, which is not supported; load the .keras file",
        ),
        // Protocol buffers have no signature, but writers put the IR version first.
        #[cfg(feature = "onnx")]
        [0x08, ..] => super::onnx::open(bytes, path),
        #[cfg(not(feature = "onnx"))]
        [0x08, ..] => needs("onnx"),
        [0x1f, 0x8b, ..] => refuse("the file is compressed with gzip; unpack it first"),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => {
            refuse("the file is a NumPy array, not a model")
        }
        [b'{', ..] if mentions(b"\"weight_map\"") => {
            refuse(&format!("the file is the index of {SHARDS}"))
        }
        [b'{', ..] if mentions(b"\"class_name\"") => refuse(NO_WEIGHTS),
        _ if bytes.starts_with(b"version https://git-lfs") => refuse(
            "the file is a Git LFS pointer, and not the model; fetch that with `git lfs pull`",
        ),
        _ => {
            refuse("not a safetensors, PyTorch, ONNX or Keras file, or one whose start is damaged")
        }
    }
}

#[cfg(any(feature = "pytorch", feature = "keras", feature = "numpy"))]
fn open_zip(bytes: Bytes) -> Result<Box<dyn ParsedFile>> {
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
        _ if archive.folder_of("saved_model.pb").is_some() => {
            Err(Error::Format(format!("the archive holds {SAVED_MODEL}")))
        }
        _ if ["config.json", "metadata.json"].iter().all(|file| archive.contains(file)) => {
            Err(Error::Format(NO_WEIGHTS.into()))
        }
        #[cfg(feature = "pytorch")]
        _ if archive.contains("_stable_baselines3_version") => {
            super::pytorch::open_stable_baselines(archive)
        }
        #[cfg(not(feature = "pytorch"))]
        _ if archive.contains("_stable_baselines3_version") => needs("pytorch"),
        #[cfg(feature = "numpy")]
        _ if archive.names().all(|name| name.ends_with(".npy")) => super::numpy::open(archive),
        #[cfg(not(feature = "numpy"))]
        _ if archive.names().all(|name| name.ends_with(".npy")) => needs("numpy"),
        (None, None) => Err(Error::Format(
            "the zip archive is not from torch.save, Keras, Stable-Baselines3 or numpy.savez; if it \
             holds a model file, unpack that"
                .into(),
        )),
    }
}

#[cfg(not(all(feature = "pytorch", feature = "onnx", feature = "keras", feature = "numpy")))]
fn needs(feature: &str) -> Result<Box<dyn ParsedFile>> {
    Err(Error::Unsupported(format!("reading this file needs wgpu-rnn's cargo feature `{feature}`")))
}
