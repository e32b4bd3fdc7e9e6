//! Tiles for the kernels that use a device's matrix units.

use minijinja::{Value, context};

use crate::gpu::{Profile, Tile};

/// The longest K-tile of one loop iteration, to which both operands are padded.
pub(super) const K_TILE: usize = 64;
/// The columns of a matmul's tile. Weights end in as many lines of padding, for a last tile to read.
pub(super) const COLUMNS: usize = 64;
const SUBGROUPS: usize = 4;

/// The sizes that `parts/cooperative.wgsl` is built for.
#[derive(Clone, Copy, Debug)]
pub(super) struct MatrixTile {
    /// The side of the device's matrices.
    size: usize,
    pub down: usize,
    pub across: usize,
    /// The subgroups that share each sum.
    pub splits: usize,
    pub threads: usize,
    /// The K-tile of one loop iteration.
    k_tile: usize,
}

impl MatrixTile {
    /// The tile for a phase of this many gates. The more subgroups split K, the fewer load each
    /// weight, and the more sums each holds.
    pub fn of_step(profile: &Profile, tile: Tile, gates: usize) -> Option<Self> {
        let across = gates * tile.units.max(profile.matrix_size?);
        let tiles = [4, 2, 1].map(|splits| Self::new(profile, tile.rows, across, splits));
        let mut tiles = tiles.into_iter().flatten();
        tiles.clone().find(|tile| tile.sums() <= 64).or(tiles.next_back())
    }

    pub fn of_matmul(profile: &Profile) -> Option<Self> {
        let roomy = |tile: &Self| 2 * tile.registers() <= profile.thread_registers;
        Self::new(profile, 128, COLUMNS, 1).filter(roomy).or(Self::new(profile, 64, COLUMNS, 1))
    }

    /// `None` unless the device has matrix units and room.
    fn new(profile: &Profile, down: usize, across: usize, splits: usize) -> Option<Self> {
        let (size, lanes) = profile.matrix_units()?;
        let threads = SUBGROUPS * lanes;
        let fits = 4 * splits * down * across <= profile.workgroup_bytes
            && threads <= profile.workgroup_threads
            && (down * splits).is_multiple_of(SUBGROUPS * size);
        // A software driver spells each matrix operation out, and takes minutes over many.
        let k_tile = if profile.unroll > 1 { K_TILE } else { size * splits };
        fits.then_some(Self { size, down, across, splits, threads, k_tile })
    }

    /// A thread's registers for its sums and for one K step's operands, in subgroups of 32.
    pub fn registers(self) -> usize {
        self.sums() + 2 * (self.down * self.splits / SUBGROUPS + self.across) * self.size / 64
    }

    fn sums(self) -> usize {
        self.down * self.across * self.splits / (SUBGROUPS * 32)
    }

    pub fn value(self) -> Value {
        let Self { size, down, across, splits, threads, k_tile } = self;
        context! { size, down, across, splits, threads, k_tile }
    }
}
