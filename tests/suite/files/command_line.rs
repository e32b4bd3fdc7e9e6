//! `wgpu-rnn summary`, and the arrays that `wgpu-rnn run` takes.

use std::process::Command;

use half::f16;
use wgpu_rnn::ndarray::{Array, Array2, Array3, Axis, ShapeBuilder, arr0, array};
use wgpu_rnn::{Activation, Backend, Input, Model, Padding, Runner, Sampling};

use super::desk::{Desk, stack};
use super::{PROGRAM, finish, run, sample};
use crate::support::{TOLERANCE, assert_close, random};

#[test]
fn floats_may_be_f32_or_f64_in_either_order() {
    let (model, x) = (stack().build(0).unwrap(), random((2, 5, 3), 1));
    let (desk, expected) =
        (Desk::new(&model), run(&model, Backend::Reference, &x.clone().into_dyn(), None));
    for is_fortran in [false, true] {
        let mut stored = Array3::zeros(x.dim().set_f(is_fortran));
        stored.assign(&x);
        desk.put("x", &stored);
        assert_eq!(desk.output(""), expected);
        desk.put("x", &stored.mapv(f64::from));
        assert_eq!(desk.output(""), expected);
    }
    let (status, _, errors) = desk.call("run model x -o y");
    assert!(
        status == Some(0) && errors.starts_with("used the ") && !errors.contains("auto"),
        "{errors}"
    );
}

#[test]
fn tokens_and_lengths_are_whole_numbers_of_any_type() {
    let (model, tokens) =
        (Model::token_builder(7, 3).gru(2).build(0).unwrap(), array![[1u8, 6, 0], [2, 3, 4]]);
    let (desk, expected) = (
        Desk::new(&model),
        run(&model, Backend::Reference, &tokens.mapv(f32::from).into_dyn(), None),
    );
    macro_rules! check {
        ($($kind:ty)*) => {$(
            desk.put("x", &tokens.mapv(|token| <$kind>::try_from(token).unwrap()));
            assert_eq!(desk.output(""), expected);
        )*};
    }
    check!(i8 i16 i32 i64 u8 u16 u32 u64);

    desk.put("x", &array![[1i64, 2, 3], [4, 5, -1]]);
    desk.refuses("--chunk 2", 1, "token -1 at row 1, step 2");
    desk.put("lengths", &array![3u8, 2]);
    assert_eq!(desk.output("--lengths lengths")[[1, 2, 0]], 0.0);
    desk.put("x", &array![[1u64 << 32]]);
    desk.refuses("", 1, "token 4294967296");
    desk.put("x", &array![[[1u8]]]);
    desk.refuses("", 1, "takes tokens [batch, time]");

    desk.put("x", &tokens.mapv(f32::from));
    assert_eq!(desk.output(""), expected);
    desk.put("x", &array![[1.0, 6.0, 0.0], [2.0, 3.0, f64::NAN]]);
    desk.put("lengths", &array![3.0, 2.0]);
    let padded = run(&model, Backend::Reference, &tokens.mapv(f32::from).into_dyn(), Some(&[3, 2]));
    assert_eq!(desk.output("--lengths lengths"), padded);
    desk.refuses("", 1, "token NaN at row 1, step 2 is not a whole number");
    desk.put("x", &array![[1.0 + 1e-12]]);
    desk.refuses("", 1, "not a whole number");
    desk.put("lengths", &array![0.5]);
    desk.refuses("--lengths lengths", 1, "row 0 has length 0.5");
}

#[test]
fn chunks_give_the_same_output() {
    let mut x = random((4, 7, 3), 1);
    x.slice_mut(wgpu_rnn::ndarray::s![0, 2.., ..]).fill(9.0);
    let lengths = [7, 0, 3, 5];
    for builder in [stack(), stack().last(), stack().final_state()] {
        let plain = builder.dense(2, Activation::Softmax).build(0).unwrap();
        for model in [plain.clone().with_padding(Padding::Value(9.0)).unwrap(), plain] {
            let desk = Desk::new(&model);
            desk.put("x", &x);
            desk.put("lengths", &Array::from_iter(lengths.map(|length| length as i32)));
            for (flag, lengths) in [("", None), ("--lengths lengths", Some(&lengths[..]))] {
                let expected = run(&model, Backend::Reference, &x.clone().into_dyn(), lengths);
                for chunk in [1, 3, 64] {
                    let flags = format!("{flag} --chunk {chunk}");
                    assert_close(&flags, &desk.output(&flags), &expected, TOLERANCE);
                }
            }
        }
    }
}

#[test]
fn errors_are_one_message_and_leave_no_output() {
    let desk = Desk::new(&stack().bidirectional(wgpu_rnn::Merge::Sum).build(0).unwrap());
    desk.refuses("", 1, "x: ");
    desk.put("x", &random((2, 5, 4), 1));
    desk.refuses("", 1, "floats [2, 5, 4]; the model takes floats [batch, time, 3]");
    desk.put("x", &random((2, 3, 5), 1));
    desk.refuses("", 1, "the axes are swapped: use numpy.moveaxis(x, 1, -1)");
    desk.put("x", &array![true]);
    desk.refuses("", 1, "float32, float64 or integers");

    desk.put("x", &random((2, 5, 3), 1));
    desk.refuses("--chunk 9", 1, "cannot stream");
    desk.refuses("--chunk 0", 2, "--chunk");
    desk.refuses("--backend tpu", 2, "auto, gpu, cpu or reference");
    desk.refuses("--layers lstm_0,,gru_1", 1, "empty entry");
    desk.refuses("--layers lstm_0:wobble", 1, "unknown activation");
    desk.refuses("--layers lstm_0,@middle", 1, "@last, @final, @first");
    desk.refuses("--lengths model", 1, "not a .npy file");
    for (lengths, words) in [
        (array![5, 6], "row 1 has length 6"),
        (array![-1, 2], "row 0 has length -1"),
        (array![1], "2 rows of 5 steps, but 1 lengths\n"),
        (array![1, 1, 1, 1, 1], "batch and time are swapped"),
    ] {
        desk.put("lengths", &lengths);
        desk.refuses("--lengths lengths", 1, words);
    }
    let whole = super::read(&desk.path("x"));
    let files: [(&[u8], &str); 8] = [
        (&whole[..140], "too short"),
        (&whole.repeat(2), "too long for one array"),
        (&whole[..20], "cut short"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff{", "cut short"),
        (b"time,rain\r\n1,0.5\r\n", "text such as CSV"),
        (b"\xff\xfe1\0,\x002\0", "text such as CSV"),
        (b"RIFF\x24\0\0\0WAVEfmt ", "a WAV file"),
        (b"PK\x03\x04", "such as .npz"),
    ];
    for (bytes, words) in files {
        std::fs::write(desk.path("x"), bytes).unwrap();
        desk.refuses("", 1, words);
    }
    // Parsing this would never end.
    for [open, close] in [["[", "]"], ["(", ")"], ["{", "}"]] {
        let nest = open.repeat(200) + &close.repeat(200);
        desk.put_raw(
            "x",
            &format!("{{'descr': {nest}, 'fortran_order': False, 'shape': ()}}"),
            &[],
        );
        desk.refuses("", 1, "nested");
    }
}

#[test]
fn floats_may_be_f16_or_big_endian() {
    let model = stack().build(0).unwrap();
    let x = random((2, 5, 3), 1).mapv(|value| f16::from_f32(value).to_f32());
    let (desk, expected) =
        (Desk::new(&model), run(&model, Backend::Reference, &x.clone().into_dyn(), None));
    let halves = || x.iter().copied().map(f16::from_f32);
    let files: [(_, Vec<u8>); 3] = [
        ("<f2", halves().flat_map(f16::to_le_bytes).collect()),
        (">f2", halves().flat_map(f16::to_be_bytes).collect()),
        (">f4", x.iter().copied().flat_map(f32::to_be_bytes).collect()),
    ];
    for (kind, data) in files {
        let header = format!("{{'descr': '{kind}', 'fortran_order': False, 'shape': (2, 5, 3), }}");
        desk.put_raw("x", &header, &data);
        assert_eq!(desk.output(""), expected, "{kind}");
    }
}

#[test]
fn an_array_with_no_batch_axis_gives_an_output_with_none() {
    let (features, tokens) = (random((1, 5, 3), 1).into_dyn(), array![[1.0, 6.0, 2.0]].into_dyn());
    for (builder, x) in [
        (stack(), &features),
        (stack().last(), &features),
        (Model::token_builder(7, 3).gru(2), &tokens),
    ] {
        let model = builder.build(0).unwrap();
        let desk = Desk::new(&model);
        desk.put("x", &x.index_axis(Axis(0), 0).to_owned());
        desk.put("length", &arr0(2));
        for (flags, lengths) in [("", None), ("--lengths length", Some(&[2][..]))] {
            let expected = run(&model, Backend::Reference, x, lengths);
            assert_eq!(desk.output(flags), expected.index_axis(Axis(0), 0));
        }
    }

    let desk = Desk::new(&Model::builder(1).gru(2).build(0).unwrap());
    desk.put("x", &random((2, 5), 1));
    desk.refuses("", 1, "x[..., None]");
    // This graph's own input is [batch, features].
    let desk = Desk::with_sample("onnx/one_step.onnx");
    desk.put("x", &random((2, 3), 1));
    desk.refuses("", 1, "could be the batch or time");
}

#[test]
fn a_time_first_graph_needs_the_layout_stated() {
    let x = random((4, 4, 3), 1);
    for name in ["onnx/time_first.onnx", "onnx/time_first_dynamo.onnx", "onnx/peepholes.onnx"] {
        let (desk, model) = (Desk::with_sample(name), Model::load(sample(name)).unwrap());
        let mut expected =
            run(&model, Backend::Reference, &x.clone().into_dyn(), Some(&[4, 1, 2, 3]));
        desk.put("x", &x);
        desk.put("lengths", &array![4, 1, 2, 3]);
        desk.refuses("", 1, "--layout time-first");
        assert!(desk.call("summary model").1.contains("[time, batch, 3]"));
        assert_eq!(desk.output("--layout batch-first --lengths lengths"), expected);

        desk.put("x", &x.clone().permuted_axes([1, 0, 2]));
        expected.swap_axes(0, usize::from(model.selector().is_none()));
        assert_eq!(desk.output("--layout time-first --lengths lengths"), expected);
        desk.put("x", &random((4, 3), 1));
        assert_eq!(desk.output("").ndim(), expected.ndim() - 1);
    }
    for name in ["onnx/last.onnx", "onnx/unbatched.onnx", "keras2/lstm.onnx"] {
        let desk = Desk::with_sample(name);
        desk.put("x", &x);
        assert_eq!(desk.output(""), desk.output("--layout batch-first"));
    }
}

#[test]
#[cfg(target_os = "linux")]
fn progress_shows_on_a_terminal() {
    use std::io::Read;
    use std::os::fd::FromRawFd;
    use std::ptr::{null, null_mut};

    let (mut screen, mut terminal) = (0, 0);
    // SAFETY: the pointers are to live integers or null, and each new descriptor gets one owner.
    let [mut screen, terminal] = unsafe {
        assert_eq!(libc::openpty(&mut screen, &mut terminal, null_mut(), null(), null()), 0);
        [screen, terminal].map(|descriptor| std::fs::File::from_raw_fd(descriptor))
    };
    let desk = Desk::new(&stack().build(0).unwrap());
    desk.put("x", &random((2, 6, 3), 1));
    let mut command = Command::new(PROGRAM);
    command.current_dir(&desk.0).args("run model x -o y --backend cpu --chunk 2".split(' '));
    assert!(command.env("TERM", "xterm").stderr(terminal).status().unwrap().success());
    // With the terminal's last owner gone, reading an empty screen fails and does not wait.
    drop(command);
    let mut shown = [0; 4096];
    let length = screen.read(&mut shown).unwrap();
    let shown = String::from_utf8_lossy(&shown[..length]);
    assert!(shown.contains("/6 steps"), "{shown}");
}

#[test]
fn summary_prints_the_model_or_the_layers_to_take() {
    let summary = |file: &str, flags: &[&str]| {
        finish(Command::new(PROGRAM).arg("summary").arg(sample(file)).args(flags))
    };
    let model = Model::load(sample("keras3/stack.keras")).unwrap();
    assert_eq!(summary("keras3/stack.keras", &[]), (Some(0), model.to_string(), String::new()));

    let (status, listing, _) = summary("pytorch/relu.safetensors", &[]);
    assert!(status == Some(0) && listing.ends_with("--layers rnn:tanh,fc\n"), "{listing}");
    let (status, table, _) = summary("pytorch/relu.safetensors", &["--layers", "rnn:relu,fc"]);
    assert!(status == Some(0) && table.ends_with(" 70\n"), "{table}");
    assert_eq!(summary("cases.py", &[]).0, Some(1));
}

#[test]
fn generate_writes_the_new_tokens_of_each_prompt() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name);
    let model = Model::token_builder(9, 4).gru(9).build(1).unwrap();
    let prompts = array![[1u32, 2, 3], [4, 0, 0]];
    model.save(path("model.safetensors")).unwrap();
    ndarray_npy::write_npy(path("x.npy"), &prompts).unwrap();
    ndarray_npy::write_npy(path("n.npy"), &array![3, 1]).unwrap();
    let generate = |flags: &str| {
        let mut command = Command::new(PROGRAM);
        command.current_dir(folder.path()).args(["generate", "model.safetensors", "x.npy"]);
        finish(command.args(flags.split(' ')))
    };

    let flags =
        "--steps 6 --lengths n.npy --temperature 0.5 --top-k 5 --top-p 0.9 --stop 2 --seed 8";
    assert_eq!(generate(&format!("-o y.npy {flags}")).0, Some(0));
    let sampling = Sampling::new(8).temperature(0.5).top_k(5).top_p(0.9).stop(2);
    let runner = Runner::new(&model, Backend::Reference).unwrap();
    let expected = runner.generate(Input::tokens(prompts.view()).lengths(&[3, 1]), 6, &sampling);
    let written: Array2<i64> = ndarray_npy::read_npy(path("y.npy")).unwrap();
    assert_eq!(written, expected.unwrap().tokens.mapv(i64::from));

    for (flags, cause) in [
        ("-o y.npy --steps 1 --temperature -1", "temperature"),
        ("-o x.npy --steps 1", "overwrite"),
    ] {
        let (status, _, errors) = generate(flags);
        assert!(status == Some(1) && errors.contains(cause), "{flags}: {errors}");
    }
}
