//! Where the batch, the steps, the directions and the features lie in a value of the graph.
//!
//! Exporters wrap every layer in transposes and reshapes. Following what each axis means, in place
//! of matching patterns of nodes, shows whether they amount to nothing.

/// What one factor of an axis counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum AxisRole {
    /// This axis of the graph's input. The first recurrent node shows which one is time.
    Outer(usize),
    Direction,
    Feature,
}

/// Each axis is a product of factors, slowest first; one with no factors has size 1.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layout(pub Vec<Vec<(AxisRole, usize)>>);

impl Layout {
    pub fn shape(&self) -> Vec<usize> {
        let size = |axis: &Vec<(AxisRole, usize)>| {
            axis.iter().fold(1usize, |size, factor| size.saturating_mul(factor.1))
        };
        self.0.iter().map(size).collect()
    }

    pub fn factors(&self) -> impl Iterator<Item = (AxisRole, usize)> {
        self.0.iter().flatten().copied()
    }

    /// The roles in an axis, leaving out factors of size 1, whose place means nothing.
    pub fn roles(&self, axis: usize) -> Vec<AxisRole> {
        self.0[axis].iter().filter(|factor| factor.1 > 1).map(|factor| factor.0).collect()
    }

    /// The axis of the graph's input that this axis is.
    pub fn outer(&self, axis: usize) -> Option<usize> {
        match (&self.roles(axis)[..], &self.0[axis][..]) {
            (&[AxisRole::Outer(outer)], _) | ([], &[(AxisRole::Outer(outer), _), ..]) => {
                Some(outer)
            }
            _ => None,
        }
    }

    /// The number of features, if all of them and nothing else lie in the axes from `first` to
    /// `last`, with any two directions one after the other.
    pub fn features_in(&self, first: usize, last: usize) -> Option<usize> {
        let is_inner = |role: &AxisRole| !matches!(role, AxisRole::Outer(_));
        let inside: Vec<_> = (first..=last).flat_map(|axis| self.roles(axis)).collect();
        let all: Vec<_> =
            (0..self.0.len()).flat_map(|axis| self.roles(axis)).filter(is_inner).collect();
        (inside == all).then(|| self.features()).flatten()
    }

    /// The number of features, wherever they lie, unless two directions are interleaved.
    pub fn features(&self) -> Option<usize> {
        let inner: Vec<_> = self
            .factors()
            .filter(|&(role, size)| size > 1 && !matches!(role, AxisRole::Outer(_)))
            .collect();
        match inner[..] {
            [] => Some(1),
            [(_, size)] => Some(size),
            [(AxisRole::Direction, directions), (AxisRole::Feature, size)] => {
                size.checked_mul(directions)
            }
            _ => None,
        }
    }

    /// Replaces the directions and features with this many features in `axis`.
    pub fn with_features(mut self, axis: usize, features: usize) -> Self {
        self.0
            .iter_mut()
            .for_each(|axis| axis.retain(|factor| matches!(factor.0, AxisRole::Outer(_))));
        self.0[axis].push((AxisRole::Feature, features));
        self
    }

    pub fn without(mut self, role: AxisRole) -> Self {
        self.0.iter_mut().for_each(|axis| axis.retain(|factor| factor.0 != role));
        self
    }

    /// The same values in another shape, unless that cuts through a factor.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Self> {
        let mut factors = self.factors().peekable();
        let mut axes = Vec::new();
        for &size in shape {
            let (mut axis, mut product) = (Vec::new(), 1usize);
            if size == 1 {
                axis.extend(factors.next_if(|factor| factor.1 == 1));
            }
            while product < size {
                let factor = factors.next()?;
                product = product.checked_mul(factor.1)?;
                axis.push(factor);
            }
            axes.push((product == size).then_some(axis)?);
        }
        factors.all(|factor| factor.1 == 1).then_some(Self(axes))
    }
}
