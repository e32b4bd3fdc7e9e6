//! Where each parameter's gradient lies in a list of gradients, and its moments in an optimiser's.

use std::ops::Range;

use super::Model;

/// A frozen array has no place, and tied ones share that of the first.
#[derive(Clone, Debug, Default)]
pub(crate) struct GradientLayout {
    /// Each array's part of the flat parameters, and where its gradient starts.
    arrays: Vec<(Range<usize>, Option<usize>)>,
    pub length: usize,
    /// All that an optimiser changes.
    pub runs: Vec<TrainedRun>,
    /// For each later array of a tie that is trained, the first's range and its own start, in the
    /// flat parameters.
    pub copies: Vec<(Range<usize>, usize)>,
}

/// Neighbouring parameters with one learning rate.
#[derive(Clone, Debug)]
pub(crate) struct TrainedRun {
    pub parameters: Range<usize>,
    /// Where its gradients start.
    pub gradients: usize,
    pub rate_factor: f32,
}

impl GradientLayout {
    /// Unless it `is_compact`, each place is that in the flat parameters.
    pub fn new(model: &Model, is_compact: bool) -> Self {
        let mut this = Self::default();
        for (index, place) in model.structure.parameters.iter().enumerate() {
            let (range, rate_factor) = (place.range.clone(), place.rate_factor);
            let start = match place.tie.filter(|&leader| leader != index) {
                _ if rate_factor == 0.0 => None,
                Some(leader) => {
                    this.copies.push((this.arrays[leader].0.clone(), range.start));
                    this.arrays[leader].1
                }
                None => {
                    let gradients = if is_compact { this.length } else { range.start };
                    this.length += range.len();
                    this.add_run(TrainedRun { parameters: range.clone(), gradients, rate_factor });
                    Some(gradients)
                }
            };
            this.arrays.push((range, start));
        }
        if is_compact { this } else { Self { length: model.parameter_count(), ..this } }
    }

    fn add_run(&mut self, run: TrainedRun) {
        match self.runs.last_mut() {
            Some(last)
                if (last.parameters.end, last.rate_factor)
                    == (run.parameters.start, run.rate_factor) =>
            {
                last.parameters.end = run.parameters.end
            }
            _ => self.runs.push(run),
        }
    }

    /// The place of the gradient of the parameter at this offset of the flat list, if it has one.
    pub fn of(&self, offset: usize) -> Option<usize> {
        let (range, start) = &self.arrays[self.arrays.partition_point(|it| it.0.end <= offset)];
        Some((*start)? + offset - range.start)
    }

    /// Each trained array's part of the flat parameters, and where its gradient starts.
    pub fn trained(&self) -> impl Iterator<Item = (Range<usize>, usize)> {
        self.arrays.iter().filter_map(|(range, start)| Some((range.clone(), (*start)?)))
    }

    /// Copies the first array of each tie over the others, in a list of the flat order.
    pub fn spread(&self, flat: &mut [f32]) {
        self.copies.iter().for_each(|(from, to)| flat.copy_within(from.clone(), *to));
    }
}
