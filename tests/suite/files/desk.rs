//! Running the command in a folder of its own.

use std::path::PathBuf;
use std::process::Command;

use ndarray_npy::{WritableElement, read_npy, write_npy};
use tempfile::TempDir;
use wgpu_rnn::ndarray::{Array, ArrayD, Dimension};
use wgpu_rnn::{Builder, Model};

use super::{PROGRAM, finish, sample};

/// A folder with a file called `model`, in which commands run.
pub struct Desk(pub TempDir);

impl Desk {
    pub fn new(model: &Model) -> Self {
        let folder = tempfile::tempdir().unwrap();
        model.save(folder.path().join("model")).unwrap();
        Self(folder)
    }

    /// With a copy of one of the samples as its model.
    pub fn with_sample(name: &str) -> Self {
        let desk = Self(tempfile::tempdir().unwrap());
        std::fs::copy(sample(name), desk.path("model")).unwrap();
        desk
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a `.npy` file with any header.
    pub fn put_raw(&self, name: &str, header: &str, data: &[u8]) {
        let length = (header.len() as u16 + 1).to_le_bytes();
        let parts = [&b"\x93NUMPY\x01\x00"[..], &length, header.as_bytes(), b"\n", data];
        std::fs::write(self.path(name), parts.concat()).unwrap();
    }

    pub fn put<T: WritableElement, D: Dimension>(&self, name: &str, array: &Array<T, D>) {
        write_npy(self.path(name), array).unwrap();
    }

    pub fn call(&self, line: &str) -> (Option<i32>, String, String) {
        finish(Command::new(PROGRAM).current_dir(&self.0).args(line.split_whitespace()))
    }

    #[track_caller]
    pub fn output(&self, flags: &str) -> ArrayD<f32> {
        let result = self.call(&format!("run model x -o y --backend reference {flags}"));
        assert_eq!(result, (Some(0), String::new(), String::new()));
        let y = read_npy(self.path("y")).unwrap();
        std::fs::remove_file(self.path("y")).unwrap();
        y
    }

    #[track_caller]
    pub fn refuses(&self, flags: &str, status: i32, words: &str) {
        let (actual, _, errors) = self.call(&format!("run model x -o y {flags}"));
        assert!(actual == Some(status) && errors.contains(words), "{actual:?}: {errors}");
        assert!(!self.path("y").exists());
    }
}

pub fn stack() -> Builder {
    Model::builder(3).lstm(4).gru(5)
}
