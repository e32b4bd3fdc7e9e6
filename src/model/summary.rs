//! The table that a model prints.

use std::fmt;

use super::wiring::ValueType;
use super::{
    Activation, Cell, Convolution, Dense, Direction, GruReset, Layer, Model, Operation, Port, Rule,
    Selector, Timeline, Value, Window,
};

impl fmt::Display for Model {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parameters = self.parameters();
        let shape = |value: Value| {
            let ValueType { width, timeline } = self.type_of(value);
            let time = match self.timelines()[timeline] {
                Timeline::Fixed(steps) => format!(", {steps}"),
                other if other.has_steps() => ", time".into(),
                _ => String::new(),
            };
            format!("[batch{time}, {width}]")
        };
        let name = |value: Value| match value {
            Value::Input(index) => self.input_ports()[index].name.escape_debug().to_string(),
            Value::Layer(index) => self.names()[index].escape_debug().to_string(),
        };

        let mut rows = vec![["layer", "kind", "output", "parameters"].map(String::from)];
        for input in self.input_ports() {
            let tokens = input.vocabulary.map(|vocabulary| format!("tokens below {vocabulary}"));
            let mut kind = tokens.unwrap_or("features".into());
            kind.extend(input.padding.map(|it| format!(", padded with {it:?}").to_lowercase()));
            rows.push([name(input.value), kind, input.layout_text(), String::new()]);
            if let Some(lengths) = &input.lengths {
                let kind = format!("lengths of {}", name(input.value));
                rows.push([
                    lengths.escape_debug().to_string(),
                    kind,
                    "[batch]".into(),
                    String::new(),
                ]);
            }
        }
        for (index, (layer, sources)) in self.layers().iter().zip(self.sources()).enumerate() {
            let (value, mut kind) = (Value::Layer(index), describe(layer));
            if *sources != [Self::before(index)] && !sources.is_empty() {
                let names = Vec::from_iter(sources.iter().copied().map(name));
                kind += &format!(", of {}", names.join(" and "));
            }
            let own = parameters.iter().filter(|parameter| parameter.layer == index);
            let is_frozen = own.clone().next().is_some() && !self.trains(index);
            kind.extend(is_frozen.then_some(", frozen"));
            kind.extend(own.clone().any(|it| it.tied_to.is_some()).then_some(", tied"));
            let count: usize = own.map(|parameter| parameter.range.len()).sum();
            rows.push([name(value), kind, shape(value), count.to_string()]);
        }
        let is_plain = |port: &Port| port.name == Self::OUTPUT && port.own_layout().is_none();
        for output in self.output_ports().iter().filter(|it| !(self.is_chain() && is_plain(it))) {
            let kind = format!("output, of {}", name(output.value));
            let name = output.name.escape_debug().to_string();
            rows.push([name, kind, output.layout_text(), String::new()]);
        }
        let order = if self.has_reversed_output() { "steps come last to first" } else { "" };
        rows.push(["total", order, "", &self.parameter_count().to_string()].map(String::from));

        let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        // Formatting panics on a width past `u16::MAX`, and a file can hold so long a name.
        let [a, b, c, d] = [0, 1, 2, 3].map(|column| width(column).unwrap_or_default().min(120));
        for [name, kind, output, count] in &rows {
            writeln!(formatter, "{name:a$}  {kind:b$}  {output:c$}  {count:>d$}")?;
        }
        Ok(())
    }
}

fn describe(layer: &Layer) -> String {
    let mut words = vec![layer.kind().to_string()];
    words.extend(layer.window().into_iter().flat_map(describe_window));
    if let Layer::Convolution(Convolution { groups: groups @ 2.., .. }) = layer {
        words.push(format!("{groups} groups"));
    }
    match layer {
        Layer::Dense(Dense { activation, .. })
        | Layer::Convolution(Convolution { activation, .. })
            if *activation != Activation::Linear =>
        {
            words.push(activation.to_string());
        }
        Layer::Select(Selector::Step(index)) => words.push(index.to_string()),
        Layer::Operation(Operation::Features { start, end }) => {
            words.push(format!("{start}..{end}"))
        }
        Layer::Operation(Operation::Steps { start, end, stride }) => {
            let end = end.map(|end| end.to_string()).unwrap_or_default();
            words.push(format!("{start}:{end}:{stride}"));
        }
        Layer::Operation(Operation::Pad(mode, [before, after])) => {
            words.push(format!("{mode:?}, {before}+{after}").to_lowercase());
        }
        Layer::Activation(activation) => words.push(activation.to_string()),
        Layer::Dropout(rate) => words.push(rate.to_string()),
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

fn describe_window(window: Window) -> impl Iterator<Item = String> {
    let Window { size, stride, dilation, padding: [before, after] } = window;
    let words = [
        Some(format!("{size} steps")),
        (stride > 1).then(|| format!("stride {stride}")),
        (dilation > 1).then(|| format!("dilation {dilation}")),
        (before + after > 0).then(|| format!("padding {before}+{after}")),
    ];
    words.into_iter().flatten()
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
    let words = [
        cell.custom.as_ref().map(|equations| equations.name().escape_debug().to_string()),
        Some(format!("{} units", cell.units())),
        (cell.heads > 1).then(|| format!("{} heads", cell.heads)),
        (!activations.is_empty()).then(|| activations.join("/")),
    ];
    words.into_iter().flatten().chain(present)
}
