//! Weights that a file ties, and the token that it pads with.

use wgpu_rnn::ndarray::{Array3, array};
use wgpu_rnn::train::Backprop;
use wgpu_rnn::{Backend, Input, Model, Weights};

use super::sample;

fn ties(model: &Model) -> Vec<(usize, usize)> {
    let parameters = model.parameters().into_iter().enumerate();
    parameters.filter_map(|(index, it)| Some((it.tied_to?, index))).collect()
}

#[test]
fn weights_that_a_file_holds_once_are_tied() {
    for file in ["pytorch/tied.pt", "pytorch/tied.safetensors"] {
        let model = Weights::open(sample(file)).unwrap().model("embed,rnn,decoder").unwrap();
        let head = model.parameters().iter().position(|it| it.name == "decoder.weights").unwrap();
        assert_eq!(ties(&model), [(0, head)], "{file}");
    }
    for file in ["keras3/shared.keras", "keras3/shared.h5"] {
        assert_eq!(ties(&Model::load(sample(file)).unwrap()), [(0, 4), (1, 5), (2, 6), (3, 7)]);
    }
    assert!(!ties(&Model::load(sample("keras3_graphs/siamese.keras")).unwrap()).is_empty());
    assert_eq!(ties(&Model::load(sample("keras3/stack.keras")).unwrap()), []);
}

#[test]
fn a_recorded_padding_index_gets_no_gradient() {
    let model = Weights::open(sample("pytorch/attributes.pt")).unwrap().model("padded").unwrap();
    let (tokens, ones) = (array![[0, 1, 2]], Array3::ones((1, 3, 3)));
    for backend in [Backend::Reference, Backend::Cpu, Backend::Gpu] {
        let mut backprop = Backprop::new(&model, backend).unwrap();
        let gradients = backprop.parameter_gradients(Input::tokens(tokens.view()), ones.view());
        assert_eq!(gradients.unwrap()[..9], [[1.0; 3], [0.0; 3], [1.0; 3]].concat(), "{backend}");
    }
}
