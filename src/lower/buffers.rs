//! Gives each value a buffer, and computes what the buffers take.

use super::{Home, OpKind, OpProgram, Region};

impl OpProgram {
    /// Values that never live at the same time share a buffer. Those that pass into or out of the
    /// steps keep their own, since the steps run many times. What a backward op reads lives until
    /// then, and so is the tape.
    pub(super) fn assign_buffers(&mut self) {
        let ops = || self.forward.iter().chain(&self.backward).enumerate();
        let mut last_use = vec![0; self.values.len()];
        // Whether a value is seen outside the steps, and inside them.
        let mut seen = vec![[false; 2]; self.values.len()];
        for (time, op) in ops() {
            for &value in op.inputs.iter().chain(&op.outputs) {
                last_use[value] = time;
                seen[value][usize::from(op.region == Region::Steps)] = true;
            }
            if matches!(op.kind, OpKind::Reduce(_)) {
                op.outputs.iter().for_each(|&total| seen[total] = [true; 2]);
            }
        }

        let mut homes = Vec::from_iter(self.values.iter().map(|value| value.home));
        // Each free buffer with the widest value that it has held, outside the steps and inside.
        let mut free: [Vec<(usize, usize)>; 2] = Default::default();
        let (mut widths, mut kept) = (Vec::new(), 0..);
        for (time, op) in ops() {
            let free = &mut free[usize::from(op.region == Region::Steps)];
            for &output in &op.outputs {
                let value = self.values[output];
                homes[output].get_or_insert_with(|| {
                    if seen[output] == [true; 2] {
                        return Home::Kept(kept.next().unwrap_or_default());
                    }
                    let fits = free.iter().enumerate().filter(|(_, it)| it.1 == value.timeline);
                    let best = fits.min_by_key(|(_, it)| value.width.abs_diff(widths[it.0]));
                    let buffer =
                        best.map(|(at, _)| at).map_or(widths.len(), |at| free.remove(at).0);
                    widths.resize(widths.len().max(buffer + 1), 0);
                    widths[buffer] = value.width.max(widths[buffer]);
                    Home::Shared(buffer)
                });
            }
            for &value in op.inputs.iter().chain(&op.outputs).filter(|&&it| last_use[it] == time) {
                if let Some(Home::Shared(buffer)) = homes[value]
                    && free.iter().all(|it| it.0 != buffer)
                {
                    free.push((buffer, self.values[value].timeline));
                }
            }
        }
        self.values.iter_mut().zip(homes).for_each(|(value, home)| value.home = home);
    }

    /// The floats that one row needs for its values and for what its recurrent layers keep, when
    /// each timeline has these steps. In training that is the tape. `stride` pads a width as the
    /// backend does, and `scan_floats` is what a scan keeps for each step.
    pub fn row_floats(
        &self,
        steps: &[usize],
        stride: impl Fn(usize) -> usize,
        scan_floats: impl Fn(usize) -> usize,
    ) -> u64 {
        let mut sizes = std::collections::HashMap::new();
        for value in self.values.iter().filter(|value| value.home.is_some()) {
            let size = sizes.entry(value.home).or_insert(0);
            *size = (steps[value.timeline] as u64 * stride(value.width) as u64).max(*size);
        }
        let scans = self.forward.iter().map(|op| match op.kind {
            OpKind::Scan(scan) => steps[op.timeline] as u64 * scan_floats(scan) as u64,
            _ => 0,
        });
        sizes.into_values().chain(scans).fold(0, u64::saturating_add)
    }
}
