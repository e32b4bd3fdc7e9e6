//! Cuts a timestep into straight-line passes over the units.
//!
//! A term is computed in the first pass that needs it. A later pass computes it again if that is
//! cheap, and otherwise has it carried over.

use std::ops::RangeInclusive;

use super::StagedTimestep;
use crate::lower::{ExpressionTerm, Spread};

/// The most arithmetic that is done again to save carrying a value.
const CHEAP: usize = 2;

/// Where a backend's values lie. Passes are numbered in their order, and numbers may be left out.
pub(crate) struct Placement<P> {
    /// A term, its place, and the passes that find it there.
    homes: Vec<(usize, P, RangeInclusive<usize>)>,
    /// A pass, a term and its place, in the order of storing.
    stores: Vec<(usize, usize, P)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Spot<P> {
    Own(P),
    /// A slot for a value that passes between the passes of one timestep.
    Carried(usize),
}

/// All loads come before all stores.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct PointwisePass<P> {
    pub number: usize,
    /// A [`ExpressionTerm::Value`] is the load of that index.
    pub terms: Vec<ExpressionTerm>,
    pub loads: Vec<Spot<P>>,
    pub stores: Vec<(usize, Spot<P>)>,
}

struct Cutter<'a, P> {
    step: &'a StagedTimestep,
    placement: &'a Placement<P>,
    uniform: Vec<bool>,
    passes: Vec<PointwisePass<P>>,
    /// For each pass, the index in it of each term that it has.
    local: Vec<Vec<Option<usize>>>,
    /// A term, the pass that stores it and the last that loads it. Its index stands for its slot.
    carried: Vec<(usize, usize, usize)>,
}

impl<P: Copy + PartialEq> Placement<P> {
    pub fn new() -> Self {
        Self { homes: Vec::new(), stores: Vec::new() }
    }

    /// A term can be loaded from this pass on, until something is stored in its place. It is then
    /// never computed.
    pub fn home(&mut self, term: usize, place: P, first: usize) {
        self.homes.push((term, place, first..=usize::MAX));
    }

    /// The same for this pass alone.
    pub fn home_during(&mut self, term: usize, place: P, pass: usize) {
        self.homes.push((term, place, pass..=pass));
    }

    pub fn store(&mut self, pass: usize, term: usize, place: P) {
        self.stores.push((pass, term, place));
    }

    /// The passes that store anything, and the slots that they carry values in.
    pub fn passes(mut self, step: &StagedTimestep) -> (Vec<PointwisePass<P>>, usize) {
        self.stores.sort_by_key(|&(pass, ..)| pass);
        for (_, place, passes) in &mut self.homes {
            let overwrites = self.stores.iter().find(|it| it.2 == *place && passes.contains(&it.0));
            *passes = *passes.start()..=overwrites.map_or(*passes.end(), |it| it.0);
        }
        let count = self.stores.last().map_or(0, |it| it.0 + 1);
        let empty = |number| PointwisePass {
            number,
            terms: Vec::new(),
            loads: Vec::new(),
            stores: Vec::new(),
        };
        let mut cutter = Cutter {
            step,
            placement: &self,
            uniform: step.uniform(),
            passes: (0..count).map(empty).collect(),
            local: vec![vec![None; step.terms().len()]; count],
            carried: Vec::new(),
        };
        for &(pass, term, place) in &self.stores {
            let term = cutter.need(pass, term);
            cutter.passes[pass].stores.push((term, Spot::Own(place)));
        }
        cutter.finish()
    }
}

impl<P: Copy + PartialEq> Cutter<'_, P> {
    /// Puts a term in a pass, and gives its index there.
    fn need(&mut self, pass: usize, index: usize) -> usize {
        if let Some(local) = self.local[pass][index] {
            return local;
        }
        let earlier = (0..pass).find(|&it| self.local[it][index].is_some());
        let spot = match (self.home(pass, index), earlier) {
            (Some(Ok(place)), _) => Some(Spot::Own(place)),
            (Some(Err(last)), _) => Some(self.carry(index, earlier.unwrap_or(last), pass)),
            (None, Some(earlier)) if self.is_carried(index) || self.cost(pass, index) > CHEAP => {
                Some(self.carry(index, earlier, pass))
            }
            _ => None,
        };
        let term = match spot {
            Some(spot) => {
                self.passes[pass].loads.push(spot);
                ExpressionTerm::Value(self.passes[pass].loads.len() - 1, Spread::From(0))
            }
            None => {
                let term = self.step.terms()[index];
                assert!(
                    !matches!(term, ExpressionTerm::Value(..)),
                    "{:?} has no place",
                    self.step.leaf_at(index)
                );
                term.mapped(Spread::From(0), |argument| self.need(pass, argument))
            }
        };
        let own = &mut self.passes[pass];
        own.terms.push(term);
        *self.local[pass][index].insert(own.terms.len() - 1)
    }

    /// Where a pass finds a term, or else the last pass that did.
    fn home(&self, pass: usize, term: usize) -> Option<Result<P, usize>> {
        let mut homes =
            self.placement.homes.iter().filter(|it| it.0 == term && *it.2.start() <= pass);
        let current = homes.clone().find(|it| it.2.contains(&pass)).map(|it| Ok(it.1));
        current.or_else(|| homes.next().map(|it| Err(*it.2.end())))
    }

    fn is_carried(&self, term: usize) -> bool {
        self.carried.iter().any(|it| it.0 == term)
    }

    /// The arithmetic of computing a term in a pass, up to just past what is cheap.
    fn cost(&self, pass: usize, index: usize) -> usize {
        let mut left = vec![index];
        let (mut cost, mut seen) = (0, Vec::new());
        while let Some(index) = left.pop().filter(|_| cost <= CHEAP) {
            if self.local[pass][index].is_some() || self.is_carried(index) || seen.contains(&index)
            {
                continue;
            }
            seen.push(index);
            let term = &self.step.terms()[index];
            cost += match (self.home(pass, index), term) {
                (Some(Ok(_)), _) => continue,
                (None, _) if self.uniform[index] => 0,
                (None, ExpressionTerm::Arithmetic(..)) => 1,
                _ => CHEAP + 1,
            };
            left.extend(term.arguments());
        }
        cost
    }

    fn carry(&mut self, term: usize, from: usize, to: usize) -> Spot<P> {
        let index = self.carried.iter().position(|it| it.0 == term).unwrap_or_else(|| {
            let local = self.need(from, term);
            self.carried.push((term, from, to));
            self.passes[from].stores.push((local, Spot::Carried(self.carried.len() - 1)));
            self.carried.len() - 1
        });
        self.carried[index].2 = to.max(self.carried[index].2);
        Spot::Carried(index)
    }

    /// Values share a slot if one is last loaded no later than the other is stored.
    fn finish(mut self) -> (Vec<PointwisePass<P>>, usize) {
        let mut order = Vec::from_iter(0..self.carried.len());
        order.sort_by_key(|&index| self.carried[index].1);
        let (mut slots, mut free_from) = (vec![0; order.len()], Vec::new());
        for index in order {
            let (_, from, to) = self.carried[index];
            slots[index] =
                free_from.iter().position(|&pass| pass <= from).unwrap_or(free_from.len());
            free_from.resize(free_from.len().max(slots[index] + 1), 0);
            free_from[slots[index]] = to;
        }
        self.passes.retain(|pass| !pass.stores.is_empty());
        for PointwisePass { loads, stores, .. } in &mut self.passes {
            for spot in loads.iter_mut().chain(stores.iter_mut().map(|(_, spot)| spot)) {
                if let Spot::Carried(index) = spot {
                    *index = slots[*index];
                }
            }
        }
        (self.passes, free_from.len())
    }
}
