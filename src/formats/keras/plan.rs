//! What one Keras layer comes to, from its configuration or else from its variables alone.

use serde_json::Value;

use super::cell::CellVariables;
use super::config::{class, flag, number};
use super::featurewise::Featurewise;
use super::known::{self, NO_EFFECT, unsupported};
use super::store::{Variable, VariableStore};
use super::weightless::Weightless;
use super::window::ConvolutionPlan;
use crate::{Activation, GruReset, Merge, Rule};

/// The reason that a layer cannot be taken.
pub(super) type Planned<T> = Result<T, String>;

#[expect(clippy::large_enum_variant, reason = "there is one for each layer of a file")]
pub(super) enum LayerPlan {
    /// It does nothing outside training.
    Nothing,
    Flatten {
        is_channels_first: bool,
    },
    Masking(f32),
    Activation(Activation),
    Embedding {
        table: Variable,
        mask_zero: bool,
    },
    /// An embedding or a dense layer with no bias; the file does not say which.
    Matrix(Variable),
    /// The activation is `None` where the file does not record it.
    Dense {
        kernel: Variable,
        bias: Option<Variable>,
        activation: Option<Activation>,
    },
    Recurrent(RecurrentPlan),
    Convolution(ConvolutionPlan),
    Featurewise(Featurewise),
    Weightless(Weightless),
    /// `TimeDistributed`: the layer sees each step as a vector.
    EachStep(Box<LayerPlan>),
}

#[derive(Default)]
pub(super) struct RecurrentPlan {
    /// Two directions if there is a merge, and otherwise a stack. The rule is `None` where the
    /// file does not record its activations.
    pub cells: Vec<(CellVariables, Option<Rule>)>,
    pub merge: Option<Merge>,
    pub backwards: bool,
    pub final_only: bool,
    pub returns_states: bool,
    /// A masked step outputs zero, and not the output before it.
    pub zeroes_masked: bool,
    /// Each call starts from the final state of the one before.
    pub is_stateful: bool,
    /// The file has only its weights, so a list may say which way it runs and how it merges.
    pub is_inferred: bool,
}

/// Reads configurations as one release of Keras, by major and minor number, means them.
#[derive(Clone, Copy)]
pub(super) struct Dialect(pub Option<(u32, u32)>);

const NOT_EACH_STEP: &str =
    "TimeDistributed is only supported around Dense, a norm, an activation or dropout";

pub(super) fn misfit<T>() -> Planned<T> {
    Err("its weights do not have the shapes of a plain float layer of its kind".into())
}

impl Dialect {
    pub fn of(version: Option<&str>) -> Self {
        let mut numbers =
            version.unwrap_or_default().split('.').map_while(|part| part.parse().ok());
        Self(numbers.next().map(|major| (major, numbers.next().unwrap_or(0))))
    }

    pub fn is_keras_2(self) -> bool {
        self.0 < Some((3, 0))
    }

    /// An operation hands no mask on, and from 3.16 nor do these layers.
    pub fn ends_mask(self, layer: &Value) -> bool {
        match &*class(layer) {
            "SimpleRNN" | "GRU" | "LSTM" | "RNN" | "Bidirectional" | "TimeDistributed" => {
                self.0 >= Some((3, 16))
            }
            class => class.starts_with("ops."),
        }
    }

    pub fn plan(self, layer: &Value, store: &VariableStore) -> Planned<LayerPlan> {
        known::check_keys(layer)?;
        let (class, config) = (class(layer), &layer["config"]);
        if let Some(plan) = Weightless::of(layer)? {
            return Ok(LayerPlan::Weightless(plan));
        }
        Ok(match &*class {
            class if NO_EFFECT.contains(&class) => LayerPlan::Nothing,
            "Flatten" => {
                LayerPlan::Flatten { is_channels_first: config["data_format"] == "channels_first" }
            }
            "Conv1D" | "DepthwiseConv1D" | "SeparableConv1D" => {
                let activation = self.activation(&config["activation"])?;
                LayerPlan::Convolution(ConvolutionPlan::of(
                    &class,
                    config,
                    store.variables(),
                    activation,
                )?)
            }
            "BatchNormalization" | "LayerNormalization" | "RMSNormalization" | "Normalization"
            | "Rescaling" | "PReLU" => {
                LayerPlan::Featurewise(Featurewise::of(&class, config, &store.variables())?)
            }
            "Masking" => {
                match number(&config["mask_value"]).ok_or("its mask value is not a number")? {
                    // Keras compares with `!=`, so NaN masks no step.
                    value if value.is_nan() => LayerPlan::Nothing,
                    value => LayerPlan::Masking(value),
                }
            }
            "Embedding" => match &store.variables()[..] {
                [table] if table.shape().len() == 2 => LayerPlan::Embedding {
                    table: table.clone(),
                    mask_zero: flag(&config["mask_zero"]),
                },
                _ => return misfit(),
            },
            "Dense" => {
                let variables = store.variables();
                if variables.len() != 1 + usize::from(config["use_bias"] != false) {
                    return misfit();
                }
                dense(&variables, Some(self.activation(&config["activation"])?))?
            }
            "TimeDistributed" => match self.plan(&config["layer"], store)? {
                plan @ (LayerPlan::Nothing
                | LayerPlan::Flatten { .. }
                | LayerPlan::Activation(_)
                | LayerPlan::Dense { .. }
                | LayerPlan::Featurewise(_)
                | LayerPlan::Weightless(Weightless::Relu(_))) => {
                    LayerPlan::EachStep(Box::new(plan))
                }
                _ => return Err(NOT_EACH_STEP.into()),
            },
            "Bidirectional" => LayerPlan::Recurrent(self.bidirectional(config, store)?),
            "SimpleRNN" | "GRU" | "LSTM" | "CuDNNGRU" | "CuDNNLSTM" | "RNN" => {
                let cells = cells(layer);
                let classes: Vec<_> = cells
                    .iter()
                    .map(|cell| cell["class_name"].as_str().unwrap_or_default())
                    .collect();
                LayerPlan::Recurrent(self.recurrent(
                    config,
                    &cells,
                    &store.stacked_cells(&classes),
                )?)
            }
            _ => LayerPlan::Activation(self.activation_layer(layer)?),
        })
    }

    fn bidirectional(self, config: &Value, store: &VariableStore) -> Planned<RecurrentPlan> {
        let merge = match config.get("merge_mode").map(Value::as_str) {
            None | Some(Some("concat")) => Merge::Concat,
            Some(Some("sum")) => Merge::Sum,
            Some(Some("mul")) => Merge::Product,
            Some(Some("ave")) => Merge::Mean,
            _ => return Err("its merge_mode is not concat, sum, mul or ave".into()),
        };
        let forward = &config["layer"];
        let backward =
            config.get("backward_layer").filter(|layer| !layer.is_null()).unwrap_or(forward);
        let cells = [cells(forward), cells(backward)].concat();
        let plan = self.recurrent(&forward["config"], &cells, &store.variables())?;
        match &plan.cells[..] {
            _ if plan.backwards => Err("go_backwards inside Bidirectional is not supported".into()),
            [(forward, _), (backward, _)]
                if (forward.rule, forward.units) == (backward.rule, backward.units) =>
            {
                // Bidirectional overrides the setting, so that its final output is never zeroed.
                Ok(RecurrentPlan { merge: Some(merge), zeroes_masked: !plan.final_only, ..plan })
            }
            _ => Err("its directions must each be one cell, of the same kind and size".into()),
        }
    }

    fn recurrent(
        self,
        config: &Value,
        cells: &[&Value],
        variables: &[Variable],
    ) -> Planned<RecurrentPlan> {
        let mut rest = variables;
        let cells = cells.iter().map(|cell| {
            let rule = self.rule(cell)?;
            let Some(variables) = CellVariables::take(&mut rest) else { return misfit() };
            let has_bias = cell["config"]["use_bias"] != false;
            let fits = if has_bias {
                rule.has_form_of(variables.rule)
            } else {
                rule.gates() == variables.rule.gates()
            };
            if !fits
                || has_bias != variables.has_bias()
                || cell["config"]["units"] != variables.units
            {
                return misfit();
            }
            Ok((variables, Some(rule)))
        });
        let cells: Vec<_> = cells.collect::<Planned<_>>()?;
        if cells.is_empty() || !rest.is_empty() {
            return misfit();
        }
        Ok(RecurrentPlan {
            cells,
            merge: None,
            backwards: flag(&config["go_backwards"]),
            final_only: !flag(&config["return_sequences"]),
            returns_states: flag(&config["return_state"]),
            zeroes_masked: flag(&config["zero_output_for_mask"]),
            is_stateful: flag(&config["stateful"]),
            is_inferred: false,
        })
    }

    fn rule(self, cell: &Value) -> Planned<Rule> {
        let (class, config) = (class(cell), &cell["config"]);
        let get = |key: &str| self.activation(config.get(key).ok_or(format!("it has no {key}"))?);
        Ok(match class.strip_suffix("Cell").unwrap_or(&class) {
            "CuDNNGRU" => Rule::GRU,
            "CuDNNLSTM" => Rule::LSTM,
            "SimpleRNN" => Rule::Elman { activation: get("activation")? },
            "GRU" => Rule::Gru {
                gate: get("recurrent_activation")?,
                candidate: get("activation")?,
                reset: if flag(&config["reset_after"]) {
                    GruReset::After
                } else {
                    GruReset::Before
                },
            },
            "LSTM" => Rule::Lstm {
                gate: get("recurrent_activation")?,
                candidate: get("activation")?,
                output: get("activation")?,
                coupled: false,
            },
            _ => return Err(unsupported(&class)),
        })
    }
}

/// The serialised objects that hold a recurrent layer's units and activations.
fn cells(layer: &Value) -> Vec<&Value> {
    let Some(cell) = layer["config"].get("cell") else { return vec![layer] };
    cell["config"]["cells"].as_array().map_or(vec![cell], |cells| cells.iter().collect())
}

pub(super) fn dense(variables: &[Variable], activation: Option<Activation>) -> Planned<LayerPlan> {
    let (kernel, bias) = (variables[0].clone(), variables.get(1).cloned());
    match kernel.shape() {
        &[_, outputs] if bias.as_ref().is_none_or(|bias| bias.shape() == [outputs]) => {
            Ok(LayerPlan::Dense { kernel, bias, activation })
        }
        _ => misfit(),
    }
}
