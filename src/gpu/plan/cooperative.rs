//! Tiles for the kernels that use a device's matrix units.

use minijinja::{Value, context};

use crate::gpu::Profile;

/// The sizes that `parts/cooperative.wgsl` is built for.
#[derive(Clone, Copy, Debug)]
pub(super) struct MatrixTile {
    /// The side of the device's matrices.
    size: usize,
    pub down: usize,
    pub across: usize,
    pub slab: usize,
    pub threads: usize,
}

impl MatrixTile {
    /// A tile of `down` rows and at least `columns`, if the device has matrix units and room.
    pub fn new(profile: &Profile, down: usize, columns: usize) -> Option<Self> {
        let (size, (_, subgroup)) = profile.matrix_size.zip(profile.subgroup_sizes)?;
        let (across, threads) = (columns.next_multiple_of(32), (4 * subgroup).max(128));
        let fits = |&slab: &usize| {
            2 * (down + across) * (slab + 8) + 4 * down * across <= profile.workgroup_bytes
        };
        let slab = [64, 32].into_iter().find(fits)?;
        let sound =
            matches!(size, 8 | 16) && matches!(threads, 128 | 256) && down.is_multiple_of(32);
        sound.then_some(Self { size, down, across, slab, threads })
    }

    pub fn value(self) -> Value {
        let Self { size, down, across, slab, threads } = self;
        context! { size, down, across, slab, threads }
    }
}
