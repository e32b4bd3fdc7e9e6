//! Limits on what a file may declare, so that a damaged one costs little time and memory.
//! `docs/importing.md` lists them.

use crate::{Error, Result};

/// Levels of dictionaries, groups, models, branches or computed constants within each other.
pub const DEPTH: usize = 64;
/// Tensors, groups or graph nodes in one file.
pub const PARTS: usize = 1 << 18;
pub const AXES: usize = crate::limits::AXES;

/// The bytes that may still be made from a file.
pub struct Budget {
    limit: u64,
    spent: u64,
}

impl Budget {
    /// Weights hardly compress, so real files stay far below this.
    pub fn for_unpacking(file_size: usize) -> Self {
        Self { limit: (128 << 20) + 16 * file_size as u64, spent: 0 }
    }

    /// Allows for a second file of this size.
    pub fn cover(&mut self, file_size: u64) {
        self.limit = self.limit.max(Self::for_unpacking(0).limit + file_size.saturating_mul(16));
    }

    /// The share of the limit that has been spent.
    pub fn share(&self) -> f64 {
        self.spent as f64 / self.limit as f64
    }

    /// Call it before allocating.
    pub fn spend(&mut self, bytes: u64) -> Result<()> {
        self.spent = self.spent.saturating_add(bytes);
        Error::check_limit("the number of bytes that the file unpacks to", self.limit, self.spent)
    }
}
