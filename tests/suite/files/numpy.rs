//! `wgpu-rnn run` with named arrays in `.npz` files, and with `--outputs`.

use std::fs::File;

use ndarray_npy::{ReadNpyExt, WriteNpyExt};
use wgpu_rnn::ndarray::{ArrayD, array};
use wgpu_rnn::{Activation, Backend, Graph, Input, Model, NamedArrays, Runner};
use zip::write::SimpleFileOptions;

use super::desk::Desk;
use super::recorded::Recording;
use crate::support::{TOLERANCE, assert_close, random};

/// One head reads the tokens alone, and the other a vector for each row too.
fn two_heads() -> Model {
    let mut graph = Graph::new();
    let (extra, words) = (graph.vectors("extra", 2), graph.tokens("words"));
    let encoded = graph.chain(words, |layers| layers.embedding(7, 3).gru(4));
    graph.name(encoded, "encoder");
    let last = graph.chain(encoded, |layers| layers.last());
    let joined = graph.concat([last, extra]);
    let score = graph.chain(joined, |layers| layers.dense(1, Activation::Tanh));
    let tags = graph.chain(encoded, |layers| layers.dense(3, Activation::Softmax));
    graph.output("score", score);
    graph.output("tags", tags);
    graph.build(0).unwrap()
}

/// Compressed, and with tokens as floats.
fn put(desk: &Desk, arrays: &[(&str, ArrayD<f32>)]) {
    let mut archive = zip::ZipWriter::new(File::create(desk.path("x.npz")).unwrap());
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), SimpleFileOptions::default()).unwrap();
        array.write_npy(&mut archive).unwrap();
    }
    archive.finish().unwrap();
}

pub(super) fn outputs(desk: &Desk, flags: &str) -> Result<NamedArrays, String> {
    let (status, _, errors) = desk.call(&format!("run model x.npz -o y.npz --backend cpu {flags}"));
    if status != Some(0) {
        assert!(status == Some(1) && !desk.path("y.npz").exists(), "{status:?}: {errors}");
        return Err(errors);
    }
    let mut archive = zip::ZipArchive::new(File::open(desk.path("y.npz")).unwrap()).unwrap();
    let arrays = (0..archive.len()).map(|index| {
        let entry = archive.by_index(index).unwrap();
        let name = entry.name().unwrap().strip_suffix(".npy").unwrap().to_string();
        (name, ArrayD::read_npy(entry).unwrap())
    });
    let arrays = NamedArrays(arrays.collect());
    std::fs::remove_file(desk.path("y.npz")).unwrap();
    Ok(arrays)
}

#[test]
fn named_arrays_give_what_the_library_does() {
    let (model, words, extra) = (two_heads(), array![[1, 6, 0], [2, 3, 4]], random((2, 2), 1));
    let runner = Runner::new(&model, Backend::Cpu).unwrap();
    let parts = [("words", Input::tokens(words.view())), ("extra", Input::vectors(extra.view()))];
    let expected = runner.run_all(Input::named(&parts)).unwrap();
    let desk = Desk::new(&model);
    let (words, extra) = (words.mapv(|token| token as f32).into_dyn(), extra.clone().into_dyn());

    put(&desk, &[("words", words.clone()), ("extra", extra)]);
    assert_eq!(outputs(&desk, "").unwrap(), expected);
    desk.put("lengths", &array![3, 1]);
    let shortened = runner.run_all(Input::named(&parts).lengths(&[3, 1])).unwrap();
    assert_eq!(outputs(&desk, "--lengths lengths").unwrap(), shortened);
    assert_eq!(outputs(&desk, "--outputs tags").unwrap().0, expected.0[1..]);

    put(&desk, &[("words", words.clone())]);
    let inner = outputs(&desk, "--outputs encoder,tags").unwrap();
    assert_eq!((inner["encoder"].shape(), &inner["tags"]), (&[2, 3, 4][..], &expected["tags"]));
    desk.put("x", &words);
    assert_eq!(desk.output("--outputs encoder").shape(), [2, 3, 4]);
    desk.refuses("", 1, ".npz");
}

#[test]
fn an_onnx_graph_takes_named_arrays_in_its_own_layout() {
    let recording = Recording::of(super::sample("pytorch_graphs/denoiser_open.onnx"));
    let desk = Desk::with_sample("pytorch_graphs/denoiser_open.onnx");
    put(&desk, &Vec::from_iter(recording.inputs.0.iter().map(|it| (&*it.0, it.1.clone()))));
    let actual = outputs(&desk, "").unwrap();
    for (name, expected) in &recording.outputs.0 {
        assert_close(name, &actual[&**name], expected, TOLERANCE);
    }
}

#[test]
fn named_arrays_that_do_not_fit_are_refused_by_name() {
    let desk = Desk::new(&two_heads());
    let (words, extra) = (array![[1.0, 2.0]].into_dyn(), array![[0.5, 0.5]].into_dyn());
    let with_words = |words| vec![("words", words), ("extra", extra.clone())];
    let good = with_words(words.clone());
    for (arrays, flags, reason) in [
        (good[..1].to_vec(), "", r#"takes ["extra", "words"]"#),
        ([&good[..], &[("h0", extra.clone())]].concat(), "", r#""h0""#),
        (with_words(array![1.0].into_dyn()), "", "`words` is [1]"),
        (with_words(array![[1.0, 7.0]].into_dyn()), "", "step 1"),
        (with_words(array![[1.5, 1.0]].into_dyn()), "", "step 0"),
        (good.clone(), "--outputs tag", r#"named "tag""#),
        (good.clone(), "--outputs tags,tags", "tags"),
        (good.clone(), "--chunk 1", "--chunk"),
        (good.clone(), "--layout time-first", "--layout"),
    ] {
        put(&desk, &arrays);
        let error = outputs(&desk, flags).unwrap_err();
        assert!(error.contains(reason), "{reason}: {error}");
    }
    let whole = super::read(&desk.path("x.npz"));
    std::fs::write(desk.path("x.npz"), &whole[..whole.len() / 2]).unwrap();
    assert!(outputs(&desk, "").unwrap_err().contains("not a whole .npz file"));
}

#[test]
fn a_pruned_model_keeps_only_what_its_outputs_need() {
    let model = two_heads();
    assert_eq!(model.pruned_to(["score", "tags"]).unwrap(), model);
    let tagger = model.pruned_to(["tags"]).unwrap();
    assert_eq!((tagger.input_ports().len(), tagger.layers().len()), (1, 3));
    assert!(model.pruned_to([""; 0]).is_err());

    let chain = Model::builder(2).gru(3).dense(1, Activation::Linear).build(0).unwrap();
    let reversed = chain.with_reversed_output().unwrap();
    assert_eq!(reversed.pruned_to(["output"]).unwrap(), reversed);
    assert!(reversed.pruned_to(["gru_0"]).unwrap_err().to_string().contains("last to first"));
}
