//! Each layer against PyTorch: its output, and autograd's gradients.
//! `scripts/fixtures/layers.py` makes the file.

use ndarray::{Array, Dimension, Ix3, IxDyn, aview1};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{
    Activation, Arithmetic, Backend, Convolution, Graph, Input, Layer, Model, Norm, NormKind,
    Operation, Options, PadMode, Pooling, Prelu, Rescale, Runner, Selector, Value, Weights, Window,
};

use crate::gpu::devices;
use crate::support::{TOLERANCE, assert_close};

const CASES: &str = "layer_norm rms_norm batch_norm prelu prelu_shared conv_valid conv_same \
    conv_causal conv_strided conv_grouped conv_depthwise max_pool max_pool_padded mean_pool \
    mean_pool_inside first last step sum mean max softmax_over_time reverse steps last_steps \
    features sum_features repeat flatten reshape add subtract multiply divide maximum minimum \
    broadcast_time broadcast_features concat seq2seq where pad_zeros pad_reflect pad_edge";

struct Fixture<'a> {
    file: &'a Weights,
    name: &'a str,
}

impl Fixture<'_> {
    fn find(&self, key: &str) -> Option<Array<f32, IxDyn>> {
        self.file.tensor(&format!("{}.{key}", self.name)).ok()
    }

    fn get<D: Dimension>(&self, key: &str) -> Array<f32, D> {
        self.find(key).unwrap().into_dimensionality().unwrap()
    }

    /// The case's layer, if it is just one.
    fn layer(&self) -> Option<Layer> {
        let conv = |window, groups| {
            let mut layer = Convolution::new(self.get("weight"), window);
            (layer.bias, layer.groups) = (Some(self.get("bias")), groups);
            layer.into()
        };
        let three = Window::new(3);
        Some(match self.name {
            "layer_norm" => {
                let mut norm = Norm::new(NormKind::Layer);
                (norm.scale, norm.shift) = (Some(self.get("weight")), Some(self.get("bias")));
                norm.into()
            }
            "rms_norm" => {
                let mut norm = Norm::new(NormKind::Rms);
                (norm.scale, norm.epsilon) = (Some(self.get("weight")), 1e-6);
                norm.into()
            }
            "batch_norm" => {
                let arrays =
                    ["weight", "bias", "running_mean", "running_var"].map(|key| self.get(key));
                Rescale::from_batch_norm(arrays, 1e-5).unwrap().into()
            }
            "prelu" | "prelu_shared" => Prelu { slopes: self.get("weight") }.into(),
            "conv_valid" => conv(three, 1),
            "conv_same" => conv(three.dilation(2).same(), 1),
            "conv_causal" => conv(three.dilation(2).causal(), 1),
            "conv_strided" => conv(three.stride(2).same(), 1),
            "conv_grouped" => conv(Window::new(2), 2),
            "conv_depthwise" => conv(three.same(), 6),
            "max_pool" => Operation::Pool(Pooling::Max, Window::new(2).stride(2)).into(),
            "max_pool_padded" => Operation::Pool(Pooling::Max, three.same()).into(),
            "mean_pool" => Operation::Pool(Pooling::Mean, three.stride(2).same()).into(),
            "mean_pool_inside" => {
                Operation::Pool(Pooling::MeanInside, three.stride(2).same()).into()
            }
            "first" => Selector::FIRST.into(),
            "last" => Selector::Last.into(),
            "step" => Selector::Step(-3).into(),
            "sum" => Selector::Sum.into(),
            "mean" => Selector::Mean.into(),
            "max" => Selector::Max.into(),
            "softmax_over_time" => Operation::SoftmaxOverTime.into(),
            "reverse" => Operation::Reverse.into(),
            "steps" => Operation::Steps { start: 1, end: Some(-1), stride: 2 }.into(),
            "last_steps" => Operation::Steps { start: -6, end: None, stride: 1 }.into(),
            "features" => Operation::Features { start: 1, end: 4 }.into(),
            "sum_features" => Operation::SumFeatures.into(),
            "pad_zeros" => Operation::Pad(PadMode::Zeros, [2, 1]).into(),
            "pad_reflect" => Operation::Pad(PadMode::Reflect, [2, 1]).into(),
            "pad_edge" => Operation::Pad(PadMode::Edge, [2, 1]).into(),
            "flatten" => Operation::Flatten(7).into(),
            _ => return None,
        })
    }

    fn branches(&self, graph: &mut Graph, x: Value) -> Value {
        let mut halves = |how, activation| {
            let [a, b] = [0..3, 3..6].map(|range| graph.features(x, range));
            let b = graph.apply(activation, b);
            graph.apply(how, [a, b])
        };
        match self.name {
            "add" => halves(Arithmetic::Add, Activation::Linear),
            "subtract" => halves(Arithmetic::Subtract, Activation::Linear),
            "multiply" => halves(Arithmetic::Multiply, Activation::Linear),
            "divide" => halves(Arithmetic::Divide, Activation::Sigmoid),
            "maximum" => halves(Arithmetic::Maximum, Activation::Linear),
            "minimum" => halves(Arithmetic::Minimum, Activation::Linear),
            "repeat" => graph.chain(x, |x| x.layer(Selector::Mean).layer(Operation::Repeat(3))),
            "reshape" => {
                graph.chain(x, |x| x.layer(Operation::Flatten(7)).layer(Operation::Unflatten(3)))
            }
            "broadcast_time" => {
                let mean = graph.apply(Selector::Mean, x);
                graph.multiply(x, mean)
            }
            "broadcast_features" => {
                let first = graph.features(x, 0..1);
                graph.multiply(x, first)
            }
            "concat" => {
                let parts = [
                    graph.features(x, 4..6),
                    graph.apply(Selector::Max, x),
                    graph.features(x, 0..1),
                ];
                graph.concat(parts)
            }
            "where" => {
                let parts = [0..1, 0..3, 3..6].map(|range| graph.features(x, range));
                graph.apply(Operation::Where, parts)
            }
            "seq2seq" => {
                let encoded = graph.append(x, &self.file.model("seq2seq.encoder").unwrap());
                let [h, c] =
                    [Selector::Final, Selector::FinalCell].map(|it| graph.apply(it, encoded));
                graph.append([x, h, c], &self.file.model("seq2seq.decoder").unwrap())
            }
            other => panic!("there is no case {other}"),
        }
    }

    fn model(&self) -> Model {
        let mut graph = Graph::new();
        let x = graph.sequence("x", 6);
        let y = match self.layer() {
            Some(layer) => graph.apply(layer, x),
            None => self.branches(&mut graph, x),
        };
        graph.output("y", y);
        graph.build(0).unwrap()
    }

    fn check(&self, options: &Options) {
        let (model, x, y) = (self.model(), self.get::<Ix3>("x"), self.get::<IxDyn>("y"));
        let input = Input::features(x.view()).lengths(&[7, 5]);
        let runner = Runner::new(&model, options.clone()).unwrap();
        let name = &format!("{} on the {} backend", self.name, runner.backend());
        assert_close(name, &runner.run(input).unwrap(), &y, TOLERANCE);

        let mut backprop = Backprop::new(&model, options.clone()).unwrap();
        let (taped, tape) = backprop.forward(input).unwrap();
        assert_close(name, &taped, &y, TOLERANCE);
        let found = tape.backward(self.get::<IxDyn>("dy").view(), None).unwrap();
        assert_close(name, &found.input.unwrap(), &self.get::<Ix3>("dx"), TOLERANCE);
        let expected =
            ["dweight", "dbias", "dparameters"].into_iter().filter_map(|key| self.find(key));
        assert_close(
            name,
            &aview1(&found.parameters),
            &Array::from_iter(expected.flatten()),
            TOLERANCE,
        );
    }
}

#[test]
fn every_layer_matches_pytorch() {
    let file =
        Weights::open(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/layers.safetensors"))
            .unwrap();
    let gpu = devices::options(&devices::DEFAULT, Default::default());
    for options in [Backend::Reference.into(), Backend::Cpu.into(), gpu] {
        CASES.split(' ').for_each(|name| Fixture { file: &file, name }.check(&options));
    }
}
