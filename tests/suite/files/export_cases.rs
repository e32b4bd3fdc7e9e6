//! Exported models with inputs and the reference's outputs, which `scripts/check_onnx_export.py`
//! gives to ONNX Runtime.

use std::path::{Path, PathBuf};

use ndarray_npy::write_npy;
use wgpu_rnn::ndarray::{ArrayD, Axis};
use wgpu_rnn::{
    Activation, Builder, Direction, Graph, GruReset, Layer, Merge, Model, Operation, PadMode,
    Pooling, Port, Rule, Selector, Window,
};

use super::recorded::{ONNX_FOLDERS, Recording};
use super::sample;
use crate::graphs::case::{GraphCase, InputArrays};
use crate::graphs::draw::{Need, for_each_graph};
use crate::strategy::{POINTWISE, Space, for_each_case, with_stored_state};

pub fn has_projection(model: &Model) -> bool {
    model.recurrent_layers().any(|layer| layer.cells()[0].projection.is_some())
}

#[test]
#[ignore = "scripts/check_onnx_export.py runs it"]
fn write_cases_for_onnx_runtime() {
    let root = PathBuf::from(std::env::var_os("ONNX_EXPORT_CASES").expect("a folder to fill"));
    let count = std::cell::Cell::new(0);
    let write = |kind: &str, model: &Model, rows, steps: &[usize]| {
        let index = count.replace(count.get() + 1);
        write_case(&root.join(format!("{kind}-{index}")), model, rows, steps);
    };
    for_each_graph(0..300, Need::Nothing, |case| {
        let steps = Vec::from_iter(case.feeds.iter().map(|feed| feed.tokens.ncols()));
        // The runtime refuses to mirror more steps than a row has. An imported case mirrors fewer.
        let mirrors =
            |it: &Layer| matches!(it, Layer::Operation(Operation::Pad(PadMode::Reflect, _)));
        if !case.model.layers().iter().any(mirrors) {
            write("graph", &case.model, case.size().0, &steps);
        }
    });
    for_each_case(Space::SMALL, 200, 6, |case| {
        if !has_projection(&case.model) {
            write("chain", &case.model, case.size().0, &[case.size().1]);
        }
    });
    for model in [activations(), recurrent_options(), dilated_pools(), odd_names()].concat() {
        write("chosen", &model, 2, &[2]);
    }
    let imported = ONNX_FOLDERS.iter().flat_map(|(folder, _)| Recording::all_in(&sample(folder)));
    for (index, recording) in imported.enumerate() {
        write_imported(&root.join(format!("imported-{index}")), recording);
    }
}

fn write_model(folder: &Path, bytes: Vec<u8>, names: [Vec<&String>; 2]) {
    std::fs::create_dir(folder).unwrap();
    std::fs::write(folder.join("model.onnx"), bytes).unwrap();
    std::fs::write(folder.join("names.json"), serde_json::to_vec(&names).unwrap()).unwrap();
}

/// These have other layouts than the batch-first one, and lengths.
fn write_imported(folder: &Path, mut recording: Recording) {
    let model = recording.load().unwrap();
    let Ok(bytes) = model.to_onnx() else { return };
    let ports = model.input_ports();
    let lengths = ports.iter().flat_map(|port| &port.lengths).take(1);
    let inputs = Vec::from_iter(ports.iter().map(|port| &port.name).chain(lengths));
    write_model(
        folder,
        bytes,
        [inputs.clone(), recording.outputs.0.iter().map(|it| &it.0).collect()],
    );
    let folder = folder.join("run-0");
    std::fs::create_dir(&folder).unwrap();
    for (index, name) in inputs.into_iter().enumerate() {
        let (path, x) = (folder.join(format!("input-{index}.npy")), &recording.inputs[&**name]);
        match ports.get(index).is_some_and(|port| port.vocabulary.is_none()) {
            true => write_npy(path, x),
            false => write_npy(path, &x.mapv(|number| number as i64)),
        }
        .unwrap();
    }
    for (index, y) in recording.outputs.arrays().enumerate() {
        write_npy(folder.join(format!("output-{index}.npy")), y).unwrap();
    }
}

/// The model, and a folder of arrays for each of two sizes. `steps` are those of each input.
fn write_case(folder: &Path, model: &Model, rows: usize, steps: &[usize]) {
    let [inputs, outputs] = [model.input_ports(), model.output_ports()];
    let names = [inputs, outputs].map(|ports| Vec::from_iter(ports.iter().map(|it| &it.name)));
    write_model(folder, model.to_onnx().unwrap(), names);

    let run = |rows, more: usize| {
        let case = unmasked(model, rows, &Vec::from_iter(steps.iter().map(|steps| steps + more)));
        case.expected().map(|(results, _)| (case.feeds, results))
    };
    // A model that flattens takes one length only.
    let runs = [run(rows, 0), run(rows + 2, 5).or_else(|_| run(rows + 2, 0))];
    for (index, (feeds, results)) in runs.into_iter().map(Result::unwrap).enumerate() {
        // Gates with no bound can make the state explode, and rounding errors with it.
        if results.arrays().flatten().any(|value| value.abs() >= 12.0) {
            continue;
        }
        let folder = folder.join(format!("run-{index}"));
        std::fs::create_dir(&folder).unwrap();
        let path = |what, index| folder.join(format!("{what}-{index}.npy"));
        for (index, (port, feed)) in inputs.iter().zip(feeds).enumerate() {
            let (path, tokens) = (path("input", index), feed.tokens.mapv(i64::from));
            match port.vocabulary {
                Some(_) => write_npy(path, &as_fed(port, tokens.into_dyn())),
                None => write_npy(path, &as_fed(port, feed.features.into_dyn())),
            }
            .unwrap();
        }
        for (index, array) in results.arrays().enumerate() {
            write_npy(path("output", index), array).unwrap();
        }
    }
}

/// `steps` are those of each input.
pub fn unmasked(model: &Model, rows: usize, steps: &[usize]) -> GraphCase {
    let feed = |((port, &steps), seed): ((&Port, &usize), u64)| {
        let steps = if port.has_time { steps } else { 1 };
        let mut feed = InputArrays::new((rows, steps, port.features), None, seed);
        feed.tokens %= port.vocabulary.unwrap_or(1) as u32;
        feed
    };
    let feeds = model.input_ports().iter().zip(steps).zip(1..).map(feed).collect();
    GraphCase { model: model.clone(), feeds, state: None, upstream: Vec::new() }
}

/// A feed has one step where its input has no time axis.
pub fn as_fed<T>(port: &Port, array: ArrayD<T>) -> ArrayD<T> {
    if port.has_time { array } else { array.remove_axis(Axis(1)) }
}

fn activations() -> Vec<Model> {
    let after = |shift, activation| {
        let spread = Activation::Affine { alpha: 2.0, beta: shift };
        let builder = Model::builder(3).dense(8, Activation::Tanh).activation(spread);
        builder.activation(activation).build(1).unwrap()
    };
    let parse = |names: &'static str| names.split(' ').map(|name| name.parse().unwrap());
    let anywhere = parse("gelu gelu_tanh silu selu mish clip=-0.3=0.4 exp abs square");
    let anywhere = anywhere.chain(POINTWISE).map(|activation| after(0.0, activation));
    anywhere.chain(parse("log sqrt reciprocal").map(|activation| after(2.5, activation))).collect()
}

/// Heads, and directions that differ from each other.
fn recurrent_options() -> Vec<Model> {
    let rules = |it: Activation| {
        let gate = Activation::HARD_SIGMOID;
        [
            Rule::Elman { activation: it },
            Rule::Gru { gate, candidate: it, reset: GruReset::Before },
            Rule::Lstm { gate, candidate: it, output: it, coupled: false },
        ]
    };
    let mut models = Vec::new();
    for (index, &activation) in POINTWISE.iter().enumerate() {
        let other = POINTWISE[(index + 1) % POINTWISE.len()];
        for (forward, reverse) in rules(activation).into_iter().zip(rules(other)) {
            let builder = Model::builder(3).recurrent(forward, 6).heads(1 + index % 3);
            let builder = builder.direction(Direction::Both(Merge::Concat));
            let mut layers = with_stored_state(&builder.build(2).unwrap(), 3).layers().to_vec();
            let Layer::Recurrent(layer) = &mut layers[0] else { unreachable!() };
            let cell = &mut layer.cells_mut()[1];
            (cell.rule, cell.recurrent_bias) = (reverse, None);
            cell.clip = (index % 4 == 2).then_some(0.3);
            cell.first_hidden.take_if(|_| index % 2 == 0);
            models.push(Model::new(layers.clone()).unwrap().with_reversed_output().unwrap());
            let has_cell_state = matches!(forward, Rule::Lstm { .. });
            layers.push(if has_cell_state { Selector::FinalCell } else { Selector::Final }.into());
            models.push(Model::new(layers).unwrap());
        }
    }
    models
}

fn dilated_pools() -> Vec<Model> {
    let window = Window::new(3).dilation(2);
    let pool = |pooling, window| {
        let builder = Model::builder(3).dense(4, Activation::Tanh);
        builder.layer(Operation::Pool(pooling, window)).build(4).unwrap()
    };
    let windows = [window.causal(), window.same().stride(2), window.padding(1, 4)];
    let poolings = [Pooling::Max, Pooling::Mean, Pooling::MeanInside];
    poolings.iter().flat_map(|&pooling| windows.map(|window| pool(pooling, window))).collect()
}

/// Ports that have the names which the exporter would make up.
fn odd_names() -> Vec<Model> {
    let mut graph = Graph::new();
    let x = graph.sequence("a/W", 3);
    let y = graph.chain(x, |x: Builder| x.gru(4));
    graph.name(y, "a");
    for (name, value) in [("a/Y", y), ("a/Y#2", y), ("größe \"1\"\n", x)] {
        graph.output(name, value);
    }
    vec![graph.build(5).unwrap()]
}
