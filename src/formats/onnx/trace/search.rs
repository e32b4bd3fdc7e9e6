//! Finds the reading of a graph's inputs under which its nodes make a model.
//!
//! A graph does not say which axis is the batch or time, and at a size of 1 not even its shapes do.
//! Any reading that traces is right at the declared sizes. So the likeliest is tried first, and then
//! one input at a time is read otherwise, as long as that leaves less refused or converted.

use std::collections::{HashMap, HashSet};

use super::inputs::{InputFacts, OPEN_ROWS, Reading, TimeAxis};
use super::layers::DraftLayers;
use super::{Traced, Tracer};
use crate::formats::onnx::constants::Constants;
use crate::formats::onnx::graph::{DeclaredSize, OnnxGraph, OnnxNode, TensorId};
use crate::formats::onnx::growth::Growth;
use crate::formats::onnx::shapes::MISFIT;
use crate::formats::{Selection, bounds, obstacles};
use crate::{Error, Layer, Model, Result, limits};

/// The traces that one search may take.
const MOST_TRIALS: usize = 256;
/// What it costs to read a likely sequence as one vector, in conversions.
const LOST_TIME: usize = 8;

/// What a layer list needs of a trace.
#[derive(Default)]
pub(in crate::formats::onnx) struct Survey {
    pub shapes: HashMap<TensorId, Vec<(usize, Growth)>>,
    /// The layer that each Loop or Scan is, by its name.
    pub cells: HashMap<String, Layer>,
}

#[derive(Clone, PartialEq)]
struct Guess {
    /// For each input, the place of its reading among those that it has.
    choices: Vec<usize>,
    /// What an open batch size is, as an exporter may have written its example's into the graph.
    rows: Option<usize>,
    assumes_one_step: bool,
}

struct Attempt<'a> {
    guess: Guess,
    tracer: Tracer<'a>,
    /// Zero if nothing is refused, or else the values that are not traced; then the conversions.
    cost: (usize, usize),
    /// The number of readings of each input.
    counts: Vec<usize>,
}

struct ReadingSearch<'a> {
    graph: &'a OnnxGraph,
    facts: &'a InputFacts,
    outputs: &'a [(String, TensorId)],
    fixed: &'a [(String, i64)],
    tried: Vec<Guess>,
    /// In units of what one trace may take.
    spent: f64,
}

pub(in crate::formats::onnx) fn model(
    graph: &OnnxGraph,
    outputs: &[(String, TensorId)],
    selection: &Selection,
) -> Result<Model> {
    limits::check("the number of outputs", limits::PORTS, outputs.len())?;
    let (open, mut tied) = (InputFacts::of(graph), InputFacts::of(graph));
    let is_tied = tied.fix_shapes(graph, &selection.examples);
    // PyTorch's `squeeze` of an open axis is an If, which takes another branch at a size of 1.
    let squeezes = |node: &OnnxNode| {
        node.operator == "Squeeze" && node.input_slots() == 1 || node.operator == "If"
    };
    let may_squeeze = is_tied && graph.nodes.iter().any(squeezes);
    let [first, second] = if may_squeeze { [tied, open] } else { [open, tied] };
    match trace(graph, &first, outputs, selection) {
        Err(Error::Unsupported(_)) if is_tied => trace(graph, &second, outputs, selection),
        result => result,
    }
}

/// An image's pixels, read as features, can pass a limit before the node that is to blame is reached.
fn blame(graph: &OnnxGraph, error: Error) -> Error {
    let is_image = |node: &OnnxNode| {
        node.kernel_shape().is_ok_and(|sizes| sizes.iter().filter(|&&size| size > 1).count() > 1)
    };
    let reason = |node: &OnnxNode| match node.check_known() {
        Err(error) => Some(error.to_string()),
        Ok(()) => is_image(node).then(|| node.not_over_time().to_string()),
    };
    match error {
        Error::TooLarge { .. } if graph.nodes.iter().any(is_image) => {
            obstacles::refusal(graph.nodes.iter().filter_map(reason))
        }
        other => other,
    }
}

fn trace(
    graph: &OnnxGraph,
    facts: &InputFacts,
    outputs: &[(String, TensorId)],
    selection: &Selection,
) -> Result<Model> {
    let search = ReadingSearch::new(graph, facts, outputs, &selection.fixed);
    let mut tracer = search.best().map_err(|error| blame(graph, error))?;
    if outputs.iter().any(|(_, id)| matches!(tracer.traced.get(id), Some(Traced::Refused(_)))) {
        let advice = "if a node lies in a function, run onnx.inliner on the file first";
        let advice = graph.has_functions.then(|| advice.to_string());
        let causes = HashSet::<_>::from_iter(
            tracer
                .visited
                .iter()
                .flat_map(|&node| {
                    graph.nodes[node].inputs().chain(graph.nodes[node].outputs.iter().copied())
                })
                .filter_map(|id| {
                    if let Some(&Traced::Refused(reason)) = tracer.traced.get(&id) {
                        Some(reason)
                    } else {
                        None
                    }
                }),
        );
        let reasons = tracer
            .reasons
            .drain(..)
            .enumerate()
            .filter(|(index, _)| causes.contains(index) || causes.is_empty());
        return Err(obstacles::refusal(reasons.map(|(_, reason)| reason).chain(advice)));
    }
    tracer.finish(outputs, selection)
}

pub(in crate::formats::onnx) fn survey(graph: &OnnxGraph) -> Survey {
    let facts = InputFacts::of(graph);
    let Ok(tracer) = ReadingSearch::new(graph, &facts, &graph.outputs, &[]).best() else {
        return Survey::default();
    };
    let cell =
        |(name, &value)| Some((String::clone(name), tracer.layers.draft.layer(value)?.0.clone()));
    Survey {
        cells: tracer.layers.cells.iter().filter_map(cell).collect(),
        shapes: tracer.constants.shapes,
    }
}

impl<'a> ReadingSearch<'a> {
    fn new(
        graph: &'a OnnxGraph,
        facts: &'a InputFacts,
        outputs: &'a [(String, TensorId)],
        fixed: &'a [(String, i64)],
    ) -> Self {
        Self { graph, facts, outputs, fixed, tried: Vec::new(), spent: 0.0 }
    }

    fn best(mut self) -> Result<Tracer<'a>> {
        limits::check("the number of inputs", 4 * limits::PORTS, self.graph.inputs.len())?;
        let choices = vec![0; self.graph.inputs.len()];
        let mut best = self.attempt(Guess { choices, rows: None, assumes_one_step: false })?;
        while best.cost > (0, 0) {
            let before = best.cost;
            for guess in self.neighbours(&best) {
                if best.cost == (0, 0) || self.tried.len() >= MOST_TRIALS || self.spent > 1.0 {
                    break;
                }
                if self.tried.contains(&guess) {
                    continue;
                }
                match self.attempt(guess) {
                    Ok(attempt) if attempt.cost < best.cost => best = attempt,
                    // A wrong reading may take a long axis for features.
                    Ok(_) | Err(Error::TooLarge { .. }) => {}
                    Err(error) => return Err(error),
                }
            }
            if best.cost == before {
                break;
            }
        }
        Ok(best.tracer)
    }

    fn neighbours(&self, Attempt { guess, tracer, counts, .. }: &Attempt) -> Vec<Guess> {
        let mut guesses = Vec::new();
        guesses.extend(
            tracer.doubts_length.then(|| Guess { assumes_one_step: true, ..guess.clone() }),
        );
        let lead = self.facts.lead;
        let with = |mut choices: Vec<usize>, input: usize, choice: usize| {
            choices[input] = choice;
            Guess { choices, ..guess.clone() }
        };
        // The other inputs' readings depend on the batch size that the lead has, so they start over.
        let leads = 0..counts.get(lead).copied().unwrap_or(0);
        guesses.extend(leads.map(|choice| with(vec![0; counts.len()], lead, choice)));
        for (input, &count) in counts.iter().enumerate() {
            guesses.extend((0..count).map(|choice| with(guess.choices.clone(), input, choice)));
        }
        // One size says nothing of how the rows mix at others, so those must be unable to run.
        let others = self.facts.shapes.iter().enumerate().filter(|it| it.0 != lead);
        let leading = others.flat_map(|(_, it)| it.iter().rev().skip(usize::from(it.len() > 1)));
        let fixed = leading.filter_map(|size| match *size {
            DeclaredSize::Fixed(rows @ 1..=limits::BATCH) => Some(rows),
            _ => None,
        });
        let is_frozen = tracer.reasons.iter().any(|reason| reason.ends_with(MISFIT));
        let sizes =
            is_frozen.then_some(1).into_iter().chain(fixed).filter(|_| tracer.has_open_rows);
        guesses.extend(sizes.map(|rows| Guess { rows: Some(rows), ..guess.clone() }));
        guesses
    }

    fn attempt(&mut self, guess: Guess) -> Result<Attempt<'a>> {
        let (graph, facts) = (self.graph, self.facts);
        self.tried.push(guess.clone());
        let has_lead = facts.lead < graph.inputs.len();
        let leads = if has_lead { facts.readings(facts.lead, None) } else { Vec::new() };
        let batch =
            leads.get(guess.choices.get(facts.lead).copied().unwrap_or(0)).and_then(|it| it.batch);
        let (rows, has_open_rows) = match batch.map(|axis| &facts.shapes[facts.lead][axis]) {
            Some(&DeclaredSize::Fixed(rows)) => (rows, false),
            Some(_) => guess.rows.map_or((OPEN_ROWS, true), |rows| (rows, false)),
            None => (1, false),
        };
        let has_one_row =
            batch.is_none_or(|axis| facts.shapes[facts.lead][axis] == DeclaredSize::Fixed(1));
        let mut constants = Constants::new(graph);
        constants.fixed = self.fixed;
        let (traced, visited, reasons, timelines) = Default::default();
        let mut tracer = Tracer {
            graph,
            facts,
            constants,
            layers: DraftLayers::default(),
            traced,
            visited,
            reasons,
            rows,
            has_open_rows,
            has_one_row,
            timelines,
            assumes_one_step: guess.assumes_one_step,
            doubts_length: false,
            conversions: usize::from(guess.rows.is_some()),
        };
        let mut counts = Vec::new();
        let mut run = || {
            for (input, &choice) in guess.choices.iter().enumerate() {
                let readings = if input == facts.lead {
                    leads.clone()
                } else {
                    facts.readings(input, Some(rows))
                };
                counts.push(if graph.inputs[input].is_switch { 0 } else { readings.len() });
                if let Some(&Reading { batch, time }) =
                    readings.get(choice).filter(|_| !graph.inputs[input].is_switch)
                {
                    let loses_time = input == facts.lead
                        && facts.seems_sequence(input)
                        && time == TimeAxis::None;
                    tracer.conversions +=
                        usize::from(batch.is_none()) + LOST_TIME * usize::from(loses_time);
                }
                tracer.declare(input, readings.get(choice).copied())?;
            }
            self.outputs.iter().try_for_each(|&(_, id)| tracer.trace(id))
        };
        let result = run();
        self.spent +=
            tracer.constants.budget.share() + tracer.visited.len() as f64 / bounds::PARTS as f64;
        result?;
        // Refusals are not counted, as a reading that fails early visits no later branch.
        let results = tracer.traced.iter().filter(|(id, _)| graph.producer(**id).is_some());
        let traced = results.clone().filter(|(_, it)| !matches!(it, Traced::Refused(_))).count();
        let refused = if traced == results.count() { 0 } else { graph.values.len() - traced };
        Ok(Attempt { cost: (refused, tracer.conversions), guess, tracer, counts })
    }
}
