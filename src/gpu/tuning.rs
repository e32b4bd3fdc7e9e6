//! Choices that change how fast the kernels run.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Precision, Result};

/// The kernel that carries a recurrent layer through time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kernel {
    /// One dispatch for each timestep and phase. It serves every size.
    Step,
    /// One dispatch for many timesteps, with the weights in one workgroup's registers.
    Sequence,
    /// The step kernel on the device's matrix units. It needs f16 weights and a
    /// [`Profile::matrix_size`](super::Profile::matrix_size). A tile's `rows` (16 to 64) and
    /// `units` are the workgroup's, and its other sizes are 1.
    CooperativeStep,
    /// The step kernel with its loop not unrolled, which leaves registers for more threads. Only
    /// the tuner chooses it.
    RolledStep,
    /// One dispatch for many timesteps, with the weights in the registers of many workgroups,
    /// which wait for one another. A tile's `row_lanes` are groups of rows that a workgroup takes
    /// in turn.
    ///
    /// The step kernel takes its place in a [`Stream`](super::Stream) or a [`Tape`](super::Tape),
    /// and once it [has timed out](super::Context::has_timed_out).
    Persistent,
}

impl Kernel {
    /// Every kernel.
    pub const ALL: [Self; 5] =
        [Self::Sequence, Self::Step, Self::RolledStep, Self::CooperativeStep, Self::Persistent];
}

/// How a recurrent kernel divides its work. Every size but `unit_lanes` is a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tile {
    /// The kernel.
    pub kernel: Kernel,
    /// The batch rows whose sums one thread holds.
    pub rows: usize,
    /// The units whose sums one thread holds.
    pub units: usize,
    /// The threads that share each sum.
    pub slices: usize,
    /// A workgroup's threads along the units; 1 for the sequence kernel, which takes all units.
    pub unit_lanes: usize,
    /// A workgroup's threads along the rows; 1 for the sequence kernel.
    pub row_lanes: usize,
}

/// The part of a matrix product that one workgroup makes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MatmulTile {
    /// 32 × 32, with 4 × 4 for each thread.
    Small,
    /// 64 × 64, with 4 × 4 for each thread.
    Medium,
    /// 128 × 128, with 8 × 8 for each thread. A very long sum takes `Medium` in its place.
    Large,
}

/// The sizes that the choice of a [`Tile`] depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Problem {
    /// For each phase of a timestep: its gates, the units of a head, and the length of its sums. A
    /// phase that takes means has their number, and a length of 0.
    pub phases: Vec<[usize; 3]>,
    /// The directions times the heads.
    pub directions: usize,
    /// The batch size, rounded up to a power of two, or from 64 to a power of four up to 4096.
    pub rows: usize,
    /// The precision of the weights.
    pub precision: Precision,
}

/// Overrides of the planner's choices, for tests and for tuning. None changes a result beyond
/// rounding. A choice that the device cannot run is an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tuning {
    /// The kernel for every recurrent layer.
    pub kernel: Option<Kernel>,
    /// The tile for every recurrent layer.
    pub tile: Option<Tile>,
    /// Tiles for some layers and batch sizes, as [`tune`](crate::tune) finds them.
    pub tiles: Vec<(Problem, Tile)>,
    /// The tile for every matrix product. It also keeps them off the matrix units.
    pub matmul: Option<MatmulTile>,
    /// Whether like layers of a stack work on different chunks of time in the same dispatches, where
    /// they can. With `None` they do where the planner expects a gain, unless their tile is tuned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wavefront: Option<bool>,
    /// Whether to use subgroup shuffles where the device has them. On by default.
    pub subgroups: bool,
    /// Whether wgpu guards each index and loop in the shaders. Off by default, because the planner
    /// already bounds them and the guards are in the innermost loops.
    pub checks: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            kernel: None,
            tile: None,
            tiles: Vec::new(),
            matmul: None,
            wavefront: None,
            subgroups: true,
            checks: false,
        }
    }
}

impl Tuning {
    /// The tuning as JSON, to save.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(self).expect("plain data always serialises")
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(json: &str) -> Result<Self> {
        serde_json::from_str(json.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::Format(format!("not a saved GPU tuning: {error}")))
    }
}

impl fmt::Display for Tile {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kernel, rows, units, slices, unit_lanes, row_lanes } = self;
        match kernel {
            Kernel::Step | Kernel::RolledStep | Kernel::Persistent => {
                write!(formatter, "{kernel} {row_lanes}·{rows}×{unit_lanes}·{units}/{slices}")
            }
            Kernel::CooperativeStep => write!(formatter, "{kernel} {rows}×{units}"),
            Kernel::Sequence => write!(formatter, "{kernel} {rows}×{units}/{slices}"),
        }
    }
}

impl fmt::Display for Kernel {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Step => "step",
            Self::Sequence => "sequence",
            Self::CooperativeStep => "cooperative",
            Self::RolledStep => "rolled",
            Self::Persistent => "persistent",
        })
    }
}

impl FromStr for Kernel {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|known| known.to_string() == text).ok_or_else(|| {
            let known = Self::ALL.map(|kernel| kernel.to_string()).join(", ");
            Error::Invalid(format!("unknown kernel {text:?}; use one of {known}"))
        })
    }
}
