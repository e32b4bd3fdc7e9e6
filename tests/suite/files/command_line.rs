//! `wgpu-rnn summary` and `wgpu-rnn run`.

use std::process::Command;

use ndarray_npy::{WritableElement, read_npy, write_npy};
use tempfile::TempDir;
use wgpu_rnn::ndarray::{Array, Array3, ArrayD, Dimension, ShapeBuilder, array};
use wgpu_rnn::{Activation, Backend, Builder, Model, Padding};

use super::{PROGRAM, finish, run, sample};
use crate::support::{TOLERANCE, assert_close, random};

/// A folder with a file called `model`, in which commands run.
struct Desk(TempDir);

impl Desk {
    fn new(model: &Model) -> Self {
        let folder = tempfile::tempdir().unwrap();
        model.save(folder.path().join("model")).unwrap();
        Self(folder)
    }

    fn put<T: WritableElement, D: Dimension>(&self, name: &str, array: &Array<T, D>) {
        write_npy(self.0.path().join(name), array).unwrap();
    }

    fn call(&self, line: &str) -> (Option<i32>, String, String) {
        finish(Command::new(PROGRAM).current_dir(&self.0).args(line.split_whitespace()))
    }

    #[track_caller]
    fn output(&self, flags: &str) -> ArrayD<f32> {
        let result = self.call(&format!("run model x -o y --backend reference {flags}"));
        assert_eq!(result, (Some(0), String::new(), String::new()));
        let y = read_npy(self.0.path().join("y")).unwrap();
        std::fs::remove_file(self.0.path().join("y")).unwrap();
        y
    }

    #[track_caller]
    fn refuses(&self, flags: &str, status: i32, words: &str) {
        let (actual, _, errors) = self.call(&format!("run model x -o y {flags}"));
        assert!(actual == Some(status) && errors.contains(words), "{actual:?}: {errors}");
        assert!(!self.0.path().join("y").exists());
    }
}

fn stack() -> Builder {
    Model::builder(3).lstm(4).gru(5)
}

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
fn tokens_may_have_any_integer_type() {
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
    desk.put("x", &array![[1f32]]);
    desk.refuses("", 1, "takes integers [batch, time]");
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
    desk.refuses("", 1, "expected shape [2, 5, 3], got [2, 5, 4]");
    desk.put("x", &random((5, 3), 1));
    desk.refuses("", 1, "takes floats [batch, time, 3]");
    desk.put("x", &array![true]);
    desk.refuses("", 1, "float32, float64 or integers");

    desk.put("x", &random((2, 5, 3), 1));
    desk.refuses("--chunk 9", 1, "cannot stream");
    desk.refuses("--chunk 0", 2, "--chunk");
    desk.refuses("--backend tpu", 2, "auto, gpu, cpu or reference");
    desk.refuses("--layers lstm_0,,gru_1", 1, "empty entry");
    desk.refuses("--layers lstm_0:swish", 1, "unknown activation");
    desk.refuses("--layers lstm_0,@first", 1, "@last and @final");
    desk.refuses("--lengths model", 1, "not a .npy file");
    for (lengths, words) in [
        (array![5, 6], "row 1 has length 6"),
        (array![-1, 2], "row 0 has length -1"),
        (array![1], "expected shape [2]"),
    ] {
        desk.put("lengths", &lengths);
        desk.refuses("--lengths lengths", 1, words);
    }
    let path = desk.0.path().join("x");
    std::fs::write(&path, &super::read(&path)[..140]).unwrap();
    desk.refuses("", 1, "too short");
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
