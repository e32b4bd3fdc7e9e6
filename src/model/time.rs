//! The time axes of a model. Each has its own length and step flags in a call.

use super::limits;

/// An index into a model's list of [`Timeline`]s.
pub(crate) type TimelineId = usize;

/// The index of [`Timeline::Once`].
pub(crate) const ONCE: TimelineId = 0;

/// Where a value has vectors. Values on one timeline can be joined step by step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timeline {
    /// No time axis: one vector for each row.
    Once,
    /// The same, made from the steps of that timeline. An output is zero in a row that had none.
    Summary(TimelineId),
    /// The steps of this input, and of any input that is joined with it.
    Input(usize),
    /// What a window or a slice makes of another timeline. A row's valid steps come first.
    Derived(TimelineId, Length),
    /// The steps of an input's timeline, all valid.
    Padded(TimelineId),
    /// This many steps, all valid.
    Fixed(usize),
}

/// The steps that a layer gives for `n`: `min(most, (n + offset) / stride)`, and none for none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Length {
    pub offset: isize,
    pub stride: usize,
    pub most: usize,
}

impl Timeline {
    pub fn has_steps(self) -> bool {
        !matches!(self, Self::Once | Self::Summary(_))
    }

    /// The timeline whose valid steps decide this one's, and how.
    pub fn origin(self) -> Option<(TimelineId, Length)> {
        match self {
            Self::Summary(parent) => Some((parent, Length::new(0, 1, Some(1)))),
            Self::Derived(parent, length) => Some((parent, length)),
            Self::Once | Self::Input(_) | Self::Padded(_) | Self::Fixed(_) => None,
        }
    }
}

impl Length {
    pub const SAME: Self = Self::new(0, 1, None);

    pub const fn new(offset: isize, stride: usize, most: Option<usize>) -> Self {
        Self { offset, stride, most: if let Some(most) = most { most } else { limits::STEPS } }
    }

    pub fn of(self, steps: usize) -> usize {
        match steps {
            0 => 0,
            _ => (steps.saturating_add_signed(self.offset) / self.stride).min(self.most),
        }
    }

    /// `next` after this, where one rule can say that. So branches that reach one length by
    /// different layers can be joined.
    pub fn then(self, next: Self) -> Option<Self> {
        let offset = self.offset.checked_add(next.offset.checked_mul(self.stride as isize)?)?;
        let stride = self.stride.checked_mul(next.stride)?;
        let exact = self.most == limits::STEPS && next.offset < next.stride as isize;
        (exact && offset.unsigned_abs().max(stride) <= limits::STEPS).then_some(Self {
            offset,
            stride,
            ..next
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_rules_in_one_give_the_same_lengths() {
        let rules = || (-4..5).flat_map(|offset| (1..4).map(move |stride| (offset, stride)));
        let mut joined = 0;
        for (first, second) in rules().flat_map(|first| rules().map(move |next| (first, next))) {
            let first = Length::new(first.0, first.1, None);
            let second = Length::new(second.0, second.1, Some(5));
            let Some(both) = first.then(second) else { continue };
            joined += 1;
            for steps in 0..40 {
                assert_eq!(both.of(steps), second.of(first.of(steps)), "{first:?}, {second:?}");
            }
        }
        assert!(joined > 400);
    }
}
