//! The two containers of `torch.save`: a zip archive, and before PyTorch 1.6 a run of pickles.

mod machine;
mod modules;
mod pickle;
mod search;

use std::collections::HashMap;

use bytes::Bytes;

use super::archive::Archive;
use super::state_dict::StateDict;
use super::{ParsedFile, damaged};
use crate::{Error, Result};
use pickle::{Pickle, Pickled};
use search::{Storage, search};

/// The number in the first pickle of a legacy file.
const MAGIC: [u8; 10] = [0x6c, 0xfc, 0x9c, 0x46, 0xf9, 0x20, 0x6a, 0xa8, 0x50, 0x19];

/// `folder` is where the archive has its `data.pkl`.
pub(super) fn open_zip(mut archive: Archive, folder: &str) -> Result<Box<dyn ParsedFile>> {
    let order = format!("{folder}byteorder");
    if archive.contains(&order) && archive.read(&order)? != "little" {
        let advice = "load it and save it again on a little-endian machine";
        return Err(Error::Unsupported(format!("the PyTorch file is big-endian; {advice}")));
    }
    let bytes = archive.read(&format!("{folder}data.pkl"))?;
    let pickle = Pickle::read(&mut &bytes[..])?;
    let mut storages = HashMap::new();
    for storage in Storage::all(&pickle) {
        if !storages.contains_key(storage.key) {
            let name = format!("{folder}data/{}", String::from_utf8_lossy(storage.key));
            storages.insert(storage.key, archive.read(&name)?);
        }
    }
    finish(&pickle, &storages)
}

/// Stable-Baselines3 zips a `torch.save` file of the policy's state dict with its other data.
pub(super) fn open_stable_baselines(mut archive: Archive) -> Result<Box<dyn ParsedFile>> {
    let policy = archive.read("policy.pth")?;
    if !policy.starts_with(b"PK") {
        return open_legacy(policy);
    }
    let policy = Archive::new(policy)?;
    let folder = policy.folder_of("data.pkl");
    open_zip(policy, &folder.ok_or_else(|| damaged("PyTorch", "policy.pth has no data.pkl"))?)
}

/// The pickles are a magic number, a version, facts about the machine, the saved object, and the
/// keys of its storages. Then comes each storage, after the number of its elements.
pub(super) fn open_legacy(bytes: Bytes) -> Result<Box<dyn ParsedFile>> {
    if !bytes[..bytes.len().min(32)].windows(MAGIC.len()).any(|window| window == MAGIC) {
        let advice = "write it with torch.save(model.state_dict(), path)";
        return Err(Error::Format(format!(
            "a pickle that torch.save did not write, or a damaged one; {advice}"
        )));
    }
    let mut rest = &bytes[..];
    for _ in 0..3 {
        Pickle::read(&mut rest)?;
    }
    let (pickle, keys) = (Pickle::read(&mut rest)?, Pickle::read(&mut rest)?);
    let sizes: HashMap<_, _> =
        Storage::all(&pickle).map(|storage| (storage.key, storage.element_size())).collect();
    let mut storages = HashMap::new();
    for key in keys.items(keys.root) {
        let mut next = || {
            let Pickled::Text(key) = *key else { return None };
            let count = u64::from_le_bytes(rest.split_off(..8)?.try_into().ok()?);
            let length = usize::try_from(count).ok()?.checked_mul((*sizes.get(key)?)?)?;
            Some((key, bytes.slice_ref(rest.split_off(..length)?)))
        };
        let (key, data) = next().ok_or_else(|| damaged("PyTorch", "a storage is not all there"))?;
        storages.insert(key, data);
    }
    finish(&pickle, &storages)
}

fn finish(pickle: &Pickle, storages: &HashMap<&[u8], Bytes>) -> Result<Box<dyn ParsedFile>> {
    let entries = search(pickle, storages)?;
    if entries.is_empty() {
        let advice = "save the weights with torch.save(model.state_dict(), path)";
        return Err(Error::Unsupported(format!(
            "the PyTorch file has no named tensors that can be read without running its code; {advice}"
        )));
    }
    Ok(Box::new(StateDict::new(entries)))
}
