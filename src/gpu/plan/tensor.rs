//! Arrays as the planner sees them: a buffer's name, and strides.

use crate::gpu::shader::BufferElement;
use crate::lower::Home;

/// The name of a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Slot {
    /// Weights in the form that kernels read.
    Packed(usize),
    /// The model's flat parameters, their gradients, and an optimiser's two moments.
    Parameters,
    Gradients,
    /// What rounding has taken from each gradient, and after them from the loss.
    Compensation,
    Moment(usize),
    /// One of the program's values.
    Value(Home),
    /// The step flags of a timeline as they are given, and as the device derives or completes them.
    Flags(usize),
    DerivedFlags(usize),
    /// See `shaders/ranks.wgsl`.
    Ranks(usize),
    /// The arrays of an output's [`Objective`](crate::model::Objective).
    Targets(usize),
    StepWeights(usize),
    ClassWeights(usize),
    /// See `shaders/ctc_lattice.wgsl`.
    Lattice,
    /// The numbers that change from one training step to the next.
    Scalars,
    /// An output's gradient, with zeros at masked steps.
    Masked,
    /// The state of one bank of rows.
    State(usize),
    StateGradient,
    /// The state, and its gradient, between two segments of a training pass.
    Boundary(usize),
    BoundaryGradient(usize),
    Carried,
    /// A recurrent layer's sums over its input, and in training the rest of its tape.
    Gates(usize),
    /// The outputs of a wavefront's layers.
    Stacked,
    /// One of the two buffers that pass vectors between dispatches of the step kernel.
    Vector(usize),
    /// The vectors that the persistent kernel's workgroups exchange, and copies of what it
    /// overwrites.
    Exchange,
    Backup(usize),
    /// A product's input, rounded for the matrix units.
    Halves,
    /// The parts of a split sum, at each level.
    Partials(usize),
    /// Those of a convolution's weights, in the order of the parameters.
    Reordered,
    /// What a model gives when it is fed its own output, and the number of draws in each row.
    Generated,
    Draws,
    Losses,
    /// See `shaders/finite_check.wgsl`.
    Totals,
    FiniteCheck,
    FenceCounter,
}

/// Values at `offset + row·row_stride + step·step_stride + z·z_stride + column`. The sum
/// wraps around at 2³², so a stride or an offset can be negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BufferView {
    pub slot: Slot,
    pub element: BufferElement,
    /// The size that the buffer must have.
    pub bytes: u64,
    offset: u32,
    row_stride: u32,
    step_stride: u32,
    z_stride: u32,
}

impl BufferView {
    /// `[steps, rows, width]`, which keeps what one timestep touches together.
    pub fn time_first(slot: Slot, rows: usize, steps: usize, width: usize) -> Self {
        Self {
            slot,
            element: BufferElement::Float,
            bytes: [rows, steps, width]
                .iter()
                .fold(4u64, |bytes, &size| bytes.saturating_mul(size as u64)),
            offset: 0,
            row_stride: width as u32,
            step_stride: (rows as u32).wrapping_mul(width as u32),
            z_stride: 0,
        }
    }

    /// `[rows, steps, width]`
    pub fn batch_first(slot: Slot, rows: usize, steps: usize, width: usize) -> Self {
        let swapped = Self::time_first(slot, steps, rows, width);
        Self { row_stride: swapped.step_stride, step_stride: swapped.row_stride, ..swapped }
    }

    /// `[rows, width]`
    pub fn matrix(slot: Slot, rows: usize, width: usize) -> Self {
        Self::time_first(slot, rows, 1, width)
    }

    pub fn of(self, element: BufferElement) -> Self {
        Self { element, bytes: self.scalars() * element.scalar_bytes(), ..self }
    }

    /// f16 weights, one at a time.
    pub fn unpacked(self) -> Self {
        self.of(BufferElement::Half)
    }

    /// The scalars that the buffer must have room for.
    pub fn scalars(self) -> u64 {
        self.bytes / self.element.scalar_bytes()
    }

    /// Whether this part lies within the buffer at every z index below `z_count`.
    pub fn holds(self, extent: Extent, z_count: usize) -> bool {
        let Extent { rows, steps, first_steps, width } = extent;
        let span = |count: usize, stride: u32| (count as i128 - 1) * i128::from(stride as i32);
        let spans = [span(rows, self.row_stride), span(steps, self.step_stride), span(width, 1)];
        let [below, above] = [i128::min, i128::max]
            .map(|extreme| spans.into_iter().map(|span| extreme(span, 0)).sum::<i128>());
        let within = |(z, first_step): (usize, usize)| {
            let skipped = (z as u32).wrapping_mul(self.z_stride);
            let start = i128::from(self.starting(0, first_step, 0).offset.wrapping_add(skipped));
            start + below >= 0 && start + above < self.scalars().into()
        };
        let [first, second] = first_steps;
        let first_step = |z: usize| first.wrapping_add(z.wrapping_mul(second.wrapping_sub(first)));
        rows * steps * width == 0 || (0..z_count).map(|z| (z, first_step(z))).all(within)
    }

    /// Read as vec4s if every line of `width` values is a whole number of aligned ones.
    pub fn widened(self, width: usize) -> Self {
        let aligned = self.view().iter().all(|part| part % 4 == 0) && width.is_multiple_of(4);
        if aligned { self.of(BufferElement::Vec4) } else { self }
    }

    /// The part that starts at this row, step and column.
    pub fn starting(self, row: usize, step: usize, column: usize) -> Self {
        let skipped = (row as u32).wrapping_mul(self.row_stride).wrapping_add(self.steps(step));
        Self { offset: self.offset.wrapping_add(skipped).wrapping_add(column as u32), ..self }
    }

    /// An array of the same shape in another buffer.
    pub fn in_slot(self, slot: Slot) -> Self {
        Self { slot, ..self }
    }

    /// The same array in a buffer that has room for another.
    pub fn within(self, other: Self) -> Self {
        Self { bytes: self.bytes.max(other.bytes), ..self }
    }

    pub fn with_row_stride(self, stride: usize) -> Self {
        Self { row_stride: stride as u32, ..self }
    }

    pub fn with_step_stride(self, stride: usize) -> Self {
        Self { step_stride: stride as u32, ..self }
    }

    pub fn with_z_stride(self, stride: usize) -> Self {
        Self { z_stride: stride as u32, ..self }
    }

    /// Direction 0 starts at the first of these steps, and direction 1 at the second.
    pub fn windows(self, [first, second]: [usize; 2]) -> Self {
        let z_stride = self.z_stride.wrapping_add(self.steps(second.wrapping_sub(first)));
        Self { z_stride, ..self.starting(0, first, 0) }
    }

    /// The reverse of [`windows`](Self::windows): each direction's step 0 gets the given number.
    pub fn numbered_from(self, steps: [usize; 2]) -> Self {
        self.windows(steps.map(usize::wrapping_neg))
    }

    /// The same `steps` steps, last to first.
    pub fn reversed(self, steps: usize) -> Self {
        let last = self.starting(0, steps.saturating_sub(1), 0);
        Self { step_stride: self.step_stride.wrapping_neg(), ..last }
    }

    /// The fields of WGSL's `View`.
    pub fn view(self) -> [u32; 4] {
        [self.offset, self.row_stride, self.step_stride, self.z_stride]
    }

    fn steps(self, count: usize) -> u32 {
        (count as u32).wrapping_mul(self.step_stride)
    }
}

/// The part of a [`BufferView`] that a kernel touches at each z index.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Extent {
    pub rows: usize,
    pub steps: usize,
    /// The first step at z index 0 and at 1. Any further ones go on by as much.
    pub first_steps: [usize; 2],
    pub width: usize,
}

impl Extent {
    pub fn matrix(rows: usize, width: usize) -> Self {
        Positions::rows(rows).extent(width)
    }
}

/// The rows and steps that a kernel covers, and their step flags if they have any.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Positions {
    pub rows: usize,
    pub steps: usize,
    pub flags: Option<BufferView>,
}

impl Positions {
    /// Rows with one step each, all valid.
    pub fn rows(rows: usize) -> Self {
        Self { rows, steps: 1, flags: None }
    }

    pub fn count(self) -> usize {
        self.rows * self.steps
    }

    pub fn extent(self, width: usize) -> Extent {
        Extent { rows: self.rows, steps: self.steps, first_steps: [0; 2], width }
    }

    pub fn tensor(self, slot: Slot, width: usize) -> BufferView {
        BufferView::time_first(slot, self.rows, self.steps, width)
    }
}
