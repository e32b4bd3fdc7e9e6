//! The table that a model prints.

use std::fmt;

use super::{Activation, Cell, Direction, GruReset, Layer, Model, Rule};

impl fmt::Display for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = self.parameters();
        let selector = self.selector().map_or(usize::MAX, |(index, _)| index);
        let input = match self.vocabulary() {
            Some(vocabulary) => [format!("tokens below {vocabulary}"), "[batch, time]".into()],
            None => ["features".into(), format!("[batch, time, {}]", self.inputs())],
        };
        let [mut input_kind, input_shape] = input;
        if let Some(padding) = self.padding {
            input_kind += &format!(", padded with {padding:?}").to_lowercase();
        }

        let mut rows = vec![
            ["layer", "kind", "output", "parameters"].map(String::from),
            ["input".into(), input_kind, input_shape, String::new()],
        ];
        for (index, (name, layer)) in self.names.iter().zip(self.layers()).enumerate() {
            let time = if index < selector { "time, " } else { "" };
            let own = parameters.iter().filter(|parameter| parameter.layer == index);
            rows.push([
                name.escape_debug().to_string(),
                describe(layer),
                format!("[batch, {time}{}]", self.widths[index + 1]),
                own.map(|parameter| parameter.range.len()).sum::<usize>().to_string(),
            ]);
        }
        let order = if self.reversed_output { "steps come last to first" } else { "" };
        rows.push(["total", order, "", &self.parameter_count().to_string()].map(String::from));

        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or_default());
        // Formatting panics on a width past `u16::MAX`, and a file can hold so long a name.
        let a = a.min(120);
        for [name, kind, output, count] in &rows {
            writeln!(formatter, "{name:a$}  {kind:b$}  {output:c$}  {count:>d$}")?;
        }
        Ok(())
    }
}

fn describe(layer: &Layer) -> String {
    let mut words = vec![layer.kind().to_string()];
    match layer {
        Layer::Dense(dense) if dense.activation != Activation::Linear => {
            words.push(dense.activation.to_string());
        }
        Layer::Activation(activation) => words.push(activation.to_string()),
        Layer::Recurrent(layer) => {
            words.extend(describe_cell(&layer.cells()[0]));
            match layer.direction() {
                Direction::Forward => {}
                Direction::Reverse => words.push("reverse".into()),
                Direction::Both(merge) => {
                    words.push(format!("bidirectional {merge:?}").to_lowercase())
                }
            }
        }
        _ => {}
    }
    words.join(", ")
}

fn describe_cell(cell: &Cell) -> impl Iterator<Item = String> {
    let activations: Vec<_> = cell.rule.activations().iter().map(Activation::to_string).collect();
    let options = [
        (matches!(cell.rule, Rule::Gru { reset: GruReset::Before, .. }), "reset before"),
        (matches!(cell.rule, Rule::Lstm { coupled: true, .. }), "coupled"),
        (cell.peepholes.is_some(), "peepholes"),
        (cell.projection.is_some(), "projected"),
        (cell.clip.is_some(), "clipped"),
    ];
    let present = options.into_iter().filter(|(present, _)| *present).map(|(_, name)| name.into());
    [format!("{} units", cell.units()), activations.join("/")].into_iter().chain(present)
}
