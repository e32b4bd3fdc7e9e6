//! Where a cell's values lie on the device, and its timestep as the stages between its exchanges.

use crate::Recurrent;
use crate::lower::cell::{Exchange, Leaf, Placement, PointwisePass, Spot, StagedTimestep};
use crate::model::Definition;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum StagePlace {
    /// A block of the input's sums. The tape has the whole sum there if it is merged, and then its
    /// gradient.
    Gate(usize),
    Tape(Field),
    /// In the lane: a state, or its gradient.
    State(usize),
    Vector(usize),
    /// The factor of recurrent dropout.
    Mask,
    /// One of the results of the exchange before, and the block of the recurrent bias to add.
    Sum(usize, Option<usize>),
    /// A block of what the next exchange takes.
    Publish(usize),
}

/// What the tape has beside the gates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Field {
    /// As the step before left it.
    State(usize),
    /// Of a product.
    Operand(usize),
    /// A product's block that is not merged: its sums, and then their gradient.
    Block(usize, usize),
    VectorGradient(usize),
    /// The mean that is this term.
    Mean(usize),
}

/// One way through a timestep.
pub(super) struct Stages {
    pub step: StagedTimestep,
    /// For each direction. They differ in their activations alone.
    pub passes: Vec<Vec<PointwisePass<StagePlace>>>,
    /// The slots in which values pass from stage to stage.
    pub carried: usize,
}

impl Stages {
    /// The forward timestep, and in training the backward one.
    pub fn all(layer: &Recurrent, training: bool, masks_operands: bool) -> Vec<Self> {
        let equations = layer.equations_alike().into_iter();
        let equations = Vec::from_iter(equations.map(|it| it.masking_operands(masks_operands)));
        let each = |build: &dyn Fn(&Definition) -> (StagedTimestep, Placement<StagePlace>)| {
            let (mut steps, mut passes, mut carried) = (Vec::new(), Vec::new(), 0);
            for (step, placement) in equations.iter().map(|it| build(&it.0)) {
                let own;
                (own, carried) = placement.passes(&step);
                passes.push(own);
                steps.push(step);
            }
            Self { step: steps.swap_remove(0), passes, carried }
        };
        let backward = training.then(|| each(&backward));
        let taped = backward.as_ref().map(|it| Vec::from_iter(it.loads()));
        [each(&|definition| forward(definition, taped.as_deref()))]
            .into_iter()
            .chain(backward)
            .collect()
    }

    pub fn has_mask(&self) -> bool {
        self.step.leaves().any(|(_, leaf, _)| leaf == Leaf::Mask)
    }

    /// Each place that is loaded from, once.
    pub fn loads(&self) -> impl Iterator<Item = StagePlace> {
        let mut places = Vec::new();
        for spot in self.passes[0].iter().flat_map(|pass| &pass.loads) {
            if let Spot::Own(place) = *spot
                && !places.contains(&place)
            {
                places.push(place);
            }
        }
        places.into_iter()
    }
}

/// Where the tape has a product's operand.
pub(super) fn operand(step: &StagedTimestep, product: usize) -> Field {
    match step.leaf_at(step.products[product].operand) {
        Some(Leaf::State(state)) => Field::State(state),
        _ => Field::Operand(product),
    }
}

/// The same for a block's sums.
pub(super) fn sums(step: &StagedTimestep, product: usize, block: usize) -> StagePlace {
    step.products[product].blocks[block]
        .merged
        .map_or(StagePlace::Tape(Field::Block(product, block)), StagePlace::Gate)
}

/// What both ways have alike: the vectors, any mask, and the exchanges of means.
fn place_common(step: &StagedTimestep) -> Placement<StagePlace> {
    let mut placement = Placement::new();
    for (term, leaf, _) in step.leaves() {
        match leaf {
            Leaf::Vector(vector) => placement.home(term, StagePlace::Vector(vector), 0),
            Leaf::Mask => placement.home(term, StagePlace::Mask, 0),
            _ => {}
        }
    }
    for (stage, exchange) in step.exchanges.iter().enumerate() {
        let Exchange::Means(means) = exchange else { continue };
        for (index, &[mean, of]) in means.iter().enumerate() {
            placement.store(stage, of, StagePlace::Publish(index));
            placement.home_during(mean, StagePlace::Sum(index, None), stage + 1);
        }
    }
    placement
}

/// In training, `taped` is what the backward pass loads.
fn forward(
    definition: &Definition,
    taped: Option<&[StagePlace]>,
) -> (StagedTimestep, Placement<StagePlace>) {
    let step = StagedTimestep::forward(definition, true);
    let (mut placement, mut recorded) = (place_common(&step), Vec::new());
    let mut record =
        |placement: &mut Placement<StagePlace>, term: usize, place: StagePlace, always: bool| {
            if taped.is_some_and(|taped| always || taped.contains(&place))
                && !recorded.contains(&place)
            {
                placement.store(step.stage(term), term, place);
                recorded.push(place);
            }
        };
    for (term, leaf, stage) in step.leaves() {
        match leaf {
            Leaf::Input(block) => placement.home(term, StagePlace::Gate(block), 0),
            Leaf::State(state) => {
                placement.home(term, StagePlace::State(state), 0);
                record(&mut placement, term, StagePlace::Tape(Field::State(state)), false);
            }
            Leaf::Product(product, index) => {
                let (own, block) = (&step.products[product], step.products[product].blocks[index]);
                let bias = (block.merged.is_none() && !own.is_projection).then_some(block.row);
                placement.home_during(term, StagePlace::Sum(index, bias), stage);
                record(&mut placement, block.sums, sums(&step, product, index), false);
            }
            Leaf::Mean(_) => {
                record(&mut placement, term, StagePlace::Tape(Field::Mean(term)), false)
            }
            _ => {}
        }
    }
    for (stage, exchange) in step.exchanges.iter().enumerate() {
        if let Exchange::Product(product) = *exchange {
            let term = step.products[product].operand;
            record(&mut placement, term, StagePlace::Tape(operand(&step, product)), true);
            placement.store(stage, term, StagePlace::Publish(0));
        }
    }
    for (state, &next) in step.next_states.iter().enumerate() {
        placement.store(step.stage(next), next, StagePlace::State(state));
        placement.home(next, StagePlace::State(state), step.stage(next) + 1);
    }
    (step, placement)
}

fn backward(definition: &Definition) -> (StagedTimestep, Placement<StagePlace>) {
    let step = StagedTimestep::forward(definition, true).backward(definition, false);
    let mut placement = place_common(&step);
    for (term, leaf, stage) in step.leaves() {
        match leaf {
            Leaf::Input(block) => placement.home(term, StagePlace::Gate(block), 0),
            Leaf::State(state) => placement.home(term, StagePlace::Tape(Field::State(state)), 0),
            Leaf::Product(product, index) => {
                placement.home(
                    step.products[product].blocks[index].sums,
                    sums(&step, product, index),
                    0,
                );
            }
            Leaf::Mean(_) if stage == 0 => {
                placement.home(term, StagePlace::Tape(Field::Mean(term)), 0)
            }
            Leaf::Gradient(state) => placement.home(term, StagePlace::State(state), 0),
            Leaf::Transposed(_) => placement.home_during(term, StagePlace::Sum(0, None), stage),
            Leaf::Mean(_) | Leaf::Vector(_) | Leaf::Mask => {}
        }
    }
    for (stage, exchange) in step.exchanges.iter().enumerate() {
        let Exchange::Product(product) = *exchange else { continue };
        for (index, block) in step.products[product].blocks.iter().enumerate() {
            placement.store(stage, block.gradient, StagePlace::Publish(index));
            if block.merged.is_none() {
                placement.store(stage, block.gradient, sums(&step, product, index));
            }
        }
    }
    let places: [fn(usize) -> StagePlace; 3] = [StagePlace::State, StagePlace::Gate, |vector| {
        StagePlace::Tape(Field::VectorGradient(vector))
    }];
    for (gradients, place) in step.gradients.iter().zip(places) {
        for (index, &gradient) in gradients.iter().enumerate() {
            placement.store(step.stage(gradient), gradient, place(index));
        }
    }
    (step, placement)
}
