//! What an entry of a layer list says after its name, and how that meets what a file records.

use super::options::{self, ItemOptions, OPTIONS};
use super::shown;
use crate::{Activation, Convolution, Dense, Error, Layer, Result, Rule};

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Stated {
    pub activation: Option<Activation>,
    pub gate: Option<Activation>,
    pub options: ItemOptions,
}

impl Stated {
    /// Reads the words of `entry`, whose name ends at `end`.
    pub fn parse(entry: &str, end: usize) -> Result<Self> {
        let mut stated = Self::default();
        for word in entry[end..].split(':').skip(1) {
            if stated.options.read(word)? {
                continue;
            }
            let unknown = |error| Error::Invalid(format!("{error}. The options are {OPTIONS}"));
            let activation = Some(word.parse().map_err(unknown)?);
            match stated {
                Self { activation: None, .. } => stated.activation = activation,
                Self { gate: None, .. } => stated.gate = activation,
                _ => {
                    let entry = shown(entry);
                    return Err(Error::Invalid(format!("`{entry}` has more than two activations")));
                }
            }
        }
        Ok(stated)
    }

    /// `rule` with the stated activations, for a file that records none.
    pub fn rule(self, rule: Rule, name: &str) -> Result<Rule> {
        let main = |usual| self.activation.unwrap_or(usual);
        let gates = |usual| self.gate.unwrap_or(usual);
        Ok(match rule {
            Rule::Elman { activation } => {
                self.check_no_gate(name)?;
                Rule::Elman { activation: main(activation) }
            }
            Rule::Gru { gate, candidate, reset } => {
                Rule::Gru { gate: gates(gate), candidate: main(candidate), reset }
            }
            Rule::Lstm { gate, candidate, output, coupled } => Rule::Lstm {
                gate: gates(gate),
                candidate: main(candidate),
                output: main(output),
                coupled,
            },
            Rule::IndRnn { activation } => {
                self.check_no_gate(name).map(|()| Rule::IndRnn { activation: main(activation) })?
            }
            _ => self.check_empty(name).map(|()| rule)?,
        })
    }

    /// A layer as its file records it. The list may repeat that, and may give a linear dense layer
    /// or convolution an activation, but may not contradict it.
    pub fn reconcile(self, mut layer: Layer, name: &str) -> Result<Layer> {
        let settings = options::written(&layer);
        self.options.apply(&mut layer, name)?;
        if let Some(settings) = settings.filter(|it| options::written(&layer).as_ref() != Some(it))
        {
            return Err(contradiction(&settings, name));
        }
        let recorded = match &mut layer {
            Layer::Recurrent(recurrent) => {
                let mut contradicted = None;
                for cell in recurrent.cells() {
                    if self.rule(cell.rule, name)? != cell.rule {
                        contradicted = Some(cell.rule.activations());
                    }
                }
                contradicted
            }
            Layer::Dense(Dense { activation, .. })
            | Layer::Convolution(Convolution { activation, .. }) => {
                self.check_no_gate(name)?;
                if *activation == Activation::Linear {
                    *activation = self.activation.unwrap_or(Activation::Linear);
                }
                self.activation.filter(|stated| stated != activation).map(|_| vec![*activation])
            }
            Layer::Activation(recorded) => {
                self.check_no_gate(name)?;
                self.activation.filter(|stated| stated != recorded).map(|_| vec![*recorded])
            }
            _ => {
                self.check_no_activation(name)?;
                None
            }
        };
        let Some(recorded) = recorded else { return Ok(layer) };
        let recorded: Vec<_> = recorded.iter().map(Activation::to_string).collect();
        Err(contradiction(&recorded.join("/"), name))
    }

    /// Whether a lone matrix is an embedding, and not a dense layer.
    pub fn means_embedding(self, is_first: bool) -> bool {
        self.options.kind.map_or(is_first && self.activation.is_none(), |kind| kind == "embedding")
    }

    /// For a part of a file that becomes no layer of its own.
    pub fn check_empty(self, name: &str) -> Result<()> {
        self.options.check_empty(name, "no layer of its own")?;
        self.check_no_activation(name)
    }

    pub fn check_no_activation(self, name: &str) -> Result<()> {
        self.activation.map_or(Ok(()), |activation| {
            Err(Error::Invalid(format!(
                "`{}` takes no activation; write `@{activation}` as the next entry",
                shown(name)
            )))
        })
    }

    fn check_no_gate(self, name: &str) -> Result<()> {
        self.gate.map_or(Ok(()), |_| {
            Err(Error::Invalid(format!("`{}` has no gates; give it one activation", shown(name))))
        })
    }
}

fn contradiction(recorded: &str, name: &str) -> Error {
    Error::Invalid(format!(
        "the file records {recorded} for `{}`, and the list says otherwise; give the name alone",
        shown(name)
    ))
}
