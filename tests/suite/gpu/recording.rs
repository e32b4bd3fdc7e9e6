//! The layer that only records, used as an application would.

use wgpu_rnn::gpu::{
    Call, CallGradients, Context, Kernel, Network, Precision, Profile, Program, Tape, Tuning,
};
use wgpu_rnn::ndarray::{Array1, Array3, ArrayD, ArrayRef, Dimension, s};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::wgpu::util::{BufferInitDescriptor, DeviceExt, DownloadBuffer};
use wgpu_rnn::wgpu::{Buffer, BufferUsages, PollType};
use wgpu_rnn::{Activation, Backend, Error, Merge, Model, Padding, Runner, step};

use super::devices::DEFAULT;
use super::kernels::irregular;
use crate::case::{Case, assert_states_close, one_way, two_way};
use crate::gradient_check::{assert_near, gradients, upstream};
use crate::support::{TOLERANCE, assert_close, random};

pub fn upload<T: bytemuck::Pod, D: Dimension>(values: &ArrayRef<T, D>) -> Buffer {
    let values: Vec<T> = values.iter().copied().collect();
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC;
    DEFAULT.device().create_buffer_init(&BufferInitDescriptor {
        label: None,
        contents: bytemuck::cast_slice(&values),
        usage,
    })
}

pub fn poisoned(length: usize) -> Buffer {
    upload(&Array1::from_elem(length, f32::NAN))
}

pub fn download(buffer: &Buffer, shape: &[usize]) -> ArrayD<f32> {
    let (sender, receiver) = std::sync::mpsc::channel();
    let all = buffer.slice(..4 * shape.iter().product::<usize>() as u64);
    DownloadBuffer::read_buffer(DEFAULT.device(), DEFAULT.queue(), &all, move |bytes| {
        sender.send(bytemuck::pod_collect_to_vec(&bytes.unwrap())).unwrap();
    });
    DEFAULT.device().poll(PollType::wait_indefinitely()).unwrap();
    ArrayD::from_shape_vec(shape, receiver.recv().unwrap()).unwrap()
}

pub fn submit(programs: &[&Program]) {
    let mut encoder = DEFAULT.device().create_command_encoder(&Default::default());
    programs.iter().for_each(|program| program.record(&mut encoder));
    DEFAULT.queue().submit([encoder.finish()]);
}

pub fn write(buffer: &Buffer, values: &[f32]) {
    DEFAULT.queue().write_buffer(buffer, 0, bytemuck::cast_slice(values));
}

/// The tuning that the other tests use on this device, so that pipelines are shared.
pub fn stepping() -> Tuning {
    Tuning { kernel: Some(Kernel::Step), checks: true, ..Tuning::default() }
}

fn network(context: &Context, model: &Model) -> Network {
    Network::with_tuning(context, model, Precision::F32, stepping()).unwrap()
}

#[test]
fn two_calls_before_one_submit_are_both_right() {
    let case = Case::new(one_way(), 3, 9, 1);
    let (expected, expected_state) = case.expected();
    let network = network(&DEFAULT, &case.model);
    let mut stream = network.stream(3).unwrap();
    write(stream.state_buffer(), &network.pack_state(case.state.as_ref().unwrap()).unwrap());

    // The second call is longer, so it outgrows the scratch that the first is bound to.
    let (early, late) = (s![.., ..2, ..], s![.., 2.., ..]);
    let inputs = [
        upload(&case.features.slice(early)),
        upload(&case.features.slice(late).permuted_axes([1, 0, 2])),
    ];
    let outputs = [poisoned(3 * 2 * 4), poisoned(7 * 3 * 4)];
    let first = stream.prepare(&Call::new(2, inputs[0].slice(..), outputs[0].slice(..))).unwrap();
    let second = stream
        .prepare(&Call::new(7, inputs[1].slice(..), outputs[1].slice(..)).time_first())
        .unwrap();
    submit(&[&first, &second]);

    assert_close("first", &download(&outputs[0], &[3, 2, 4]), &expected.slice(early), TOLERANCE);
    assert_close(
        "second",
        &download(&outputs[1], &[7, 3, 4]),
        &expected.slice(late).permuted_axes([1, 0, 2]),
        TOLERANCE,
    );
    let lines = download(stream.state_buffer(), &[3 * network.state_layout().width()]);
    assert_states_close(
        "state",
        &network.unpack_state(lines.as_slice().unwrap(), 3).unwrap(),
        &expected_state,
    );
}

#[test]
fn a_call_that_is_cut_in_pieces_can_be_submitted_a_segment_at_a_time() {
    // So slow a device takes only a few rows and steps in each segment's time.
    let mut profile = DEFAULT.profile().clone();
    profile.hertz = 200.0;
    let slow = DEFAULT.with_profile(profile);
    for model in [one_way().with_reversed_output().unwrap(), two_way()] {
        let case = Case { state: None, ..irregular(model, 7, 30) };
        let (input, output) = (upload(&case.features), poisoned(7 * 30 * 4));
        let words = upload(&case.input().step_words(&case.model).unwrap().unwrap());
        let call =
            Call::new(30, input.slice(..), output.slice(..)).words(words.slice(..)).restart();
        let program = network(&slow, &case.model).stream(7).unwrap().prepare(&call).unwrap();
        assert!(program.segments().len() > 10);
        for segment in program.segments().chain(program.segments()) {
            let mut encoder = DEFAULT.device().create_command_encoder(&Default::default());
            segment.record(&mut encoder);
            DEFAULT.queue().submit([encoder.finish()]);
        }
        assert_close("segments", &download(&output, &[7, 30, 4]), &case.expected().0, TOLERANCE);
    }
}

#[test]
fn segments_are_short_and_scratch_does_not_grow_with_the_steps() {
    let model = Model::builder(1).rnn(512).rnn(512).last().build(0).unwrap();
    let network = Network::new(&DEFAULT, &model).unwrap();
    let [short, long] = [2_048, 20_480].map(|steps| {
        let (input, output, mut stream) =
            (poisoned(64 * steps), poisoned(64 * 512), network.stream(64).unwrap());
        let program = stream.prepare(&Call::new(steps, input.slice(..), output.slice(..))).unwrap();
        assert!(program.segments().all(|segment| segment.expected_seconds() < 0.2));
        stream.bytes()
    });
    assert_eq!(short, long);
}

#[test]
fn a_fast_profile_does_not_make_segments_too_long_for_a_slow_card() {
    let (rows, steps, units) = (1024, 1000, 1024);
    let model = Model::builder(1).rnn(units).final_state().build(0).unwrap();
    let network = Network::new(&DEFAULT.with_profile(Profile::large_nvidia()), &model).unwrap();
    let (input, output) = (poisoned(rows * steps), poisoned(rows * units));
    let program = network
        .stream(rows)
        .unwrap()
        .prepare(&Call::new(steps, input.slice(..), output.slice(..)))
        .unwrap();
    let segments = program.segments().len();
    assert!(rows * steps * units * units / segments <= 100_000_000_000, "{segments} segments");
}

#[test]
fn a_tape_gives_every_gradient_and_follows_new_parameters() {
    let case = irregular(two_way(), 3, 5);
    let (of_output, of_state) = upstream(&case);
    let expected = gradients(&mut Backprop::new(&case.model, Backend::Reference).unwrap(), &case);

    let mut blank = case.model.clone();
    blank.set_flat_parameters(&vec![0.5; blank.parameter_count()]).unwrap();
    let mut tape = Tape::new(&DEFAULT, &blank, 3, stepping()).unwrap();
    write(tape.parameter_buffer(), &case.model.flat_parameters());
    write(tape.state_buffer(), &tape.network().pack_state(case.state.as_ref().unwrap()).unwrap());
    write(tape.state_gradient_buffer(), &tape.network().pack_state(&of_state).unwrap());
    write(tape.gradient_buffer(), &[f32::NAN; 8]);

    let (input, output, of_input) = (upload(&case.features), poisoned(60), poisoned(45));
    let words = case.input().step_words(&case.model).unwrap().unwrap();
    let words = upload(&words.mapv(|word| word & u32::from(step::VALID | step::RESET_FORWARD)));
    let of_output = upload(&of_output);
    let call = Call::new(5, input.slice(..), output.slice(..)).words(words.slice(..));
    let flows = CallGradients {
        output: of_output.slice(..),
        input: Some(of_input.slice(..)),
        from_state: true,
        accumulate: false,
    };
    let (forward, backward) = tape.prepare(&call, &flows).unwrap();
    submit(&[&tape.prepare_repack().unwrap(), &forward, &backward]);

    assert_close("output", &download(&output, &[3, 5, 4]), &case.expected().0, TOLERANCE);
    assert_near(
        "parameters",
        &download(tape.gradient_buffer(), &[blank.parameter_count()]),
        &expected.parameters,
        0.0,
    );
    assert_near("input", &download(&of_input, &[3, 5, 3]), &expected.input.unwrap(), 0.0);
    let lines =
        download(tape.state_gradient_buffer(), &[3 * tape.network().state_layout().width()]);
    let of_first = tape.network().unpack_state(lines.as_slice().unwrap(), 3).unwrap();
    assert_near("state", of_first.arrays().flatten(), expected.state.arrays().flatten(), 0.0);
}

#[test]
fn a_caller_writes_only_which_steps_are_valid_and_which_start_an_episode() {
    let model = Model::builder(3).gru(4).bidirectional(Merge::Sum).last().build(1).unwrap();
    // One thread for a row, a few, and a whole workgroup that goes round twice.
    for (rows, steps) in [(300, 1), (5, 11), (2, 1100)] {
        let case = Case { state: None, ..irregular(model.clone(), rows, steps) };
        let given = u32::from(step::VALID | step::RESET_FORWARD);
        let words =
            upload(&case.input().step_words(&model).unwrap().unwrap().mapv(|word| word & given));
        let (input, output) = (upload(&case.features), poisoned(rows * 4));
        let call = Call::new(steps, input.slice(..), output.slice(..)).words(words.slice(..));
        submit(&[&network(&DEFAULT, &model).stream(rows).unwrap().prepare(&call).unwrap()]);
        assert_close("two bits", &download(&output, &[rows, 4]), &case.expected().0, TOLERANCE);
    }
}

#[test]
fn a_calls_own_buffers_are_refused_as_its_input_or_output() {
    let (model, other) = (Model::builder(2).rnn(2).build(0).unwrap(), poisoned(2));
    let (mut stream, mut tape) = (
        network(&DEFAULT, &model).stream(1).unwrap(),
        Tape::new(&DEFAULT, &model, 1, stepping()).unwrap(),
    );
    let state = stream.state_buffer().clone();
    let mut errors = vec![
        stream.prepare(&Call::new(1, state.slice(..), other.slice(..))).unwrap_err(),
        stream.prepare(&Call::new(1, other.slice(..), state.slice(..))).unwrap_err(),
    ];
    let own = [tape.parameter_buffer(), tape.gradient_buffer(), tape.state_gradient_buffer()];
    for own in own.map(Buffer::clone) {
        let (input, from_state, accumulate) = (poisoned(2), false, false);
        let flows = CallGradients { output: own.slice(..), input: None, from_state, accumulate };
        errors.push(
            tape.prepare(&Call::new(1, input.slice(..), other.slice(..)), &flows).unwrap_err(),
        );
    }
    assert!(errors.iter().all(|error| error.to_string().contains("its own values")), "{errors:#?}");
}

#[test]
fn a_token_past_the_table_gives_nan() {
    let model = Model::token_builder(3, 2).build(0).unwrap();
    let (input, output) =
        (upload(&Array1::from(vec![2u32, 3, u32::MAX])), upload(&Array3::<f32>::zeros((1, 3, 2))));
    let call = Call::new(3, input.slice(..), output.slice(..));
    submit(&[&Network::new(&DEFAULT, &model).unwrap().stream(1).unwrap().prepare(&call).unwrap()]);
    let output = download(&output, &[6]);
    assert_eq!(output.as_slice().unwrap()[..2], model.flat_parameters()[4..]);
    assert!(output.iter().skip(2).all(|value| value.is_nan()));
}

#[test]
fn unfit_buffers_are_refused_before_anything_is_recorded() {
    let mut stream = network(&DEFAULT, &one_way()).stream(2).unwrap();
    let (good, other, short) = (poisoned(1000), poisoned(1000), poisoned(39));
    let contents = &[0; 4000];
    let uniform = DEFAULT.device().create_buffer_init(&BufferInitDescriptor {
        label: None,
        contents,
        usage: BufferUsages::UNIFORM,
    });
    let cases = [
        (good.slice(..), short.slice(..), "output buffer: expected shape [160], got [156]"),
        (uniform.slice(..), good.slice(..), "input buffer needs the STORAGE usage"),
        (good.slice(4..), other.slice(..), "multiple of 256 bytes, not at 4"),
        (good.slice(..260), good.slice(256..), "no other array of the call may overlap it"),
    ];
    for (input, output, message) in cases {
        let error = stream.prepare(&Call::new(5, input, output)).unwrap_err();
        assert!(error.to_string().contains(message), "{error}");
    }
    let call = |steps| Call::new(steps, good.slice(..), other.slice(..));
    assert!(matches!(stream.prepare(&call(1 << 29)), Err(Error::TooLarge { .. })));
    let padded = one_way().with_padding(Padding::Value(0.0)).unwrap();
    assert!(matches!(
        network(&DEFAULT, &padded).stream(2).unwrap().prepare(&call(5)),
        Err(Error::Invalid(_))
    ));
}

#[test]
fn input_and_output_may_be_ranges_of_one_buffer() {
    // In the first two, one dispatch reads the input and writes the output.
    let narrow = Model::builder(2).gru(4).build(1).unwrap();
    let dense = Model::builder(8).dense(4, Activation::Tanh).build(1).unwrap();
    for model in [narrow, dense, one_way()] {
        let x = random((2, 3, model.inputs()), 1);
        let pool = upload(&Array1::from_iter(x.iter().copied().chain([f32::NAN; 200])));
        let call = Call::new(3, pool.slice(..256), pool.slice(256..));
        submit(&[&network(&DEFAULT, &model).stream(2).unwrap().prepare(&call).unwrap()]);
        let expected = Runner::new(&model, Backend::Reference).unwrap().run(x.view()).unwrap();
        let written = download(&pool, &[64 + expected.len()]);
        assert_close("pooled", &written.slice(s![64..]), &expected.flatten(), TOLERANCE);
    }
}
