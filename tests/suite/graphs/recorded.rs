//! Random graphs on an application's own buffers.

use ndarray::{ArrayD, ArrayRef, Dimension};
use wgpu_rnn::gpu::{Call, CallGradients, NamedBuffer, Network, Precision, Tape};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::wgpu::Buffer;
use wgpu_rnn::{Backend, Error, Port, State, Value, step};

use super::case::{GraphCase, InputArrays};
use super::draw::{Need, for_each_graph};
use crate::gpu::devices::DEFAULT;
use crate::gpu::recording::{download, poisoned, stepping, submit, upload, write};
use crate::gradient_check::assert_gradients_near;
use crate::support::{TOLERANCE, assert_close};

/// An input's or an output's buffer, and that of its gradient.
struct Buffers {
    values: Buffer,
    gradient: Buffer,
}

fn time_first<T: Clone, D: Dimension>(port: &Port, array: &ArrayRef<T, D>) -> ArrayD<T> {
    let mut array = array.to_owned().into_dyn();
    array.swap_axes(0, usize::from(port.has_time));
    array
}

fn flags(feed: &InputArrays) -> Buffer {
    upload(&ndarray::Array2::from_shape_fn(feed.tokens.t().dim(), |(at, row)| {
        let is_valid = feed.mask.as_ref().is_none_or(|mask| mask[[row, at]]);
        let resets = feed.resets.as_ref().is_some_and(|resets| resets[[row, at]]);
        u32::from((step::VALID * u8::from(is_valid)) | (step::RESET_FORWARD * u8::from(resets)))
    }))
}

/// A caller must work out the flags of joined inputs itself, so this keeps to one sequence.
fn is_simple(case: &GraphCase) -> bool {
    let ports = case.model.input_ports();
    ports[0].has_time && ports[1..].iter().all(|port| !port.has_time)
}

fn check(case: &GraphCase) {
    let (model, (rows, steps)) = (&case.model, case.size());
    let ((outputs, _), expected) =
        case.gradients(&mut Backprop::new(model, Backend::Reference).unwrap());
    let inputs = Vec::from_iter(model.input_ports().iter().zip(&case.feeds).map(|(port, feed)| {
        let values = match port.vocabulary {
            Some(_) => upload(&time_first(port, &feed.tokens)),
            None => upload(&time_first(port, &feed.features)),
        };
        Buffers { values, gradient: poisoned(feed.features.len()) }
    }));
    let results =
        Vec::from_iter(model.output_ports().iter().zip(&case.upstream).map(|(port, dy)| Buffers {
            values: poisoned(dy.len()),
            gradient: upload(&time_first(port, dy)),
        }));
    let ports = || model.input_ports().iter().zip(&inputs);
    let other_inputs = ports().skip(1).map(|(port, it)| {
        let named = NamedBuffer::input(&port.name, it.values.slice(..));
        if port.vocabulary.is_some() { named } else { named.gradient(it.gradient.slice(..)) }
    });
    let other_outputs = model.output_ports().iter().zip(&results).skip(1).map(|(port, it)| {
        NamedBuffer::output(&port.name, it.values.slice(..)).gradient(it.gradient.slice(..))
    });
    let (others, flags) =
        (Vec::from_iter(other_inputs.chain(other_outputs)), flags(&case.feeds[0]));
    let call = Call::new(steps, inputs[0].values.slice(..), results[0].values.slice(..));
    let call = call.words(flags.slice(..)).time_first().with(&others);

    let mut tape = Tape::new(&DEFAULT, model, rows, stepping()).unwrap();
    let initial = case.state.clone().unwrap_or_else(|| State::first(model, rows).unwrap());
    write(tape.state_buffer(), &tape.network().pack_state(&initial).unwrap());
    write(
        tape.state_gradient_buffer(),
        &tape.network().pack_state(&case.state_gradient()).unwrap(),
    );
    let input = expected.input.as_ref().map(|_| inputs[0].gradient.slice(..));
    let gradients = CallGradients {
        output: results[0].gradient.slice(..),
        input,
        from_state: true,
        accumulate: false,
    };
    let (forward, backward) = tape.prepare(&call, &gradients).unwrap();
    submit(&[&forward, &backward]);

    let read = |port: &Port, buffer: &Buffer, like: &ArrayD<f32>| {
        time_first(port, &download(buffer, time_first(port, like).shape()))
    };
    for ((port, buffers), output) in model.output_ports().iter().zip(&results).zip(outputs.arrays())
    {
        assert_close(&port.name, &read(port, &buffers.values, output), output, TOLERANCE);
    }
    let mut actual = expected.clone();
    actual.parameters =
        download(tape.gradient_buffer(), &[model.parameter_count()]).into_iter().collect();
    let lines =
        download(tape.state_gradient_buffer(), &[rows * tape.network().state_layout().width()]);
    actual.state = tape.network().unpack_state(lines.as_slice().unwrap(), rows).unwrap();
    let first = actual.input.iter_mut().map(|array| array.view_mut().into_dyn());
    let arrays = first.chain(actual.other_inputs.0.iter_mut().map(|(_, array)| array.view_mut()));
    for ((port, buffers), mut array) in ports().filter(|it| it.0.vocabulary.is_none()).zip(arrays) {
        let found = read(port, &buffers.gradient, &array.to_owned());
        array.assign(&found);
    }
    assert_gradients_near("recorded", model, [&actual, &expected], case.upstream.iter().flatten());
}

#[test]
fn a_tape_gives_every_output_and_gradient_time_first() {
    let mut checked = 0;
    for_each_graph(0..16, Need::Nothing, |case| {
        if is_simple(case) {
            check(case);
            checked += 1;
        }
    });
    assert!(checked >= 8, "{checked}");
}

#[test]
fn each_sequence_has_its_own_steps_and_flags() {
    let model = super::calls::translator()
        .with_outputs([("y", Value::Layer(3)), ("z", Value::Layer(0))])
        .unwrap();
    let feed = |steps, seed| {
        let mask = ndarray::Array2::from_shape_fn((2, steps), |(row, at)| at + row + 1 < steps);
        InputArrays::new((2, steps, 3), Some(mask), seed)
    };
    let case =
        GraphCase { model, feeds: vec![feed(4, 0), feed(6, 1)], state: None, upstream: Vec::new() };
    let [source, target] = [0, 1]
        .map(|at| upload(&time_first(&case.model.input_ports()[at], &case.feeds[at].features)));
    let ([y, z], flags) =
        ([6, 4].map(|steps| poisoned(steps * 2 * 5)), [0, 1].map(|at| flags(&case.feeds[at])));
    let others = [
        NamedBuffer::output("z", z.slice(..)),
        NamedBuffer::input("target", target.slice(..)).steps(6).flags(flags[1].slice(..)),
    ];
    let call = Call::new(4, source.slice(..), y.slice(..))
        .words(flags[0].slice(..))
        .time_first()
        .restart();
    let network = Network::with_tuning(&DEFAULT, &case.model, Precision::F32, stepping()).unwrap();
    let mut stream = network.stream(2).unwrap();
    submit(&[&stream.prepare(&call.with(&others)).unwrap()]);
    for (buffer, expected) in [&y, &z].into_iter().zip(case.expected().unwrap().0.arrays()) {
        let expected = expected.view().permuted_axes(vec![1, 0, 2]);
        assert_close("output", &download(buffer, expected.shape()), &expected, TOLERANCE);
    }
    let missing = stream.prepare(&call.with(&others[..1])).map(drop);
    assert!(matches!(missing, Err(Error::Invalid(text)) if text.contains("\"target\"")));
}
