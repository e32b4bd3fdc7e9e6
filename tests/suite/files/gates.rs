//! One non-zero weight at a time lands in the right gate, through each importer.

use hdf5_pure::{AttrValue, FileBuilder};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use wgpu_rnn::Weights;
use wgpu_rnn::ndarray::Array2;

use super::{field, initializer};

/// The inputs, and the units of each gate.
const SIZE: usize = 2;

/// The input and the recurrent weights, `[gates·SIZE, SIZE]` in the format's own gate order.
type Matrices = [Array2<f32>; 2];

fn bytes(matrix: &Array2<f32>) -> Vec<u8> {
    matrix.iter().flat_map(|value| value.to_le_bytes()).collect()
}

fn state_dict(matrices: &Matrices) -> Vec<u8> {
    let data = matrices.each_ref().map(bytes);
    let view =
        |at: usize| TensorView::new(Dtype::F32, matrices[at].shape().into(), &data[at]).unwrap();
    safetensors::serialize([("rnn.weight_ih_l0", view(0)), ("rnn.weight_hh_l0", view(1))], None)
        .unwrap()
}

fn onnx(matrices: &Matrices) -> Vec<u8> {
    let rows = matrices[0].nrows();
    let operator: &[u8] = if rows == 3 * SIZE { b"GRU" } else { b"LSTM" };
    let node =
        [field(1, b"X"), field(1, b"W"), field(1, b"R"), field(3, b"rnn"), field(4, operator)];
    let graph = [field(1, &node.concat()), field(11, &field(1, b"X"))].concat();
    let tensor = |name, matrix| {
        let shape_and_type = vec![8, 1, 8, rows as u8, 8, SIZE as u8, 16, 1];
        initializer(&[shape_and_type, field(8, name), field(9, &bytes(matrix))].concat())
    };
    let (version, opset) = (vec![8, 8], field(8, &[16, 14]));
    [version, opset, field(7, &graph), tensor(b"W", &matrices[0]), tensor(b"R", &matrices[1])]
        .concat()
}

fn keras(matrices: &Matrices) -> Vec<u8> {
    let names = ["kernel", "recurrent_kernel", "bias"];
    let mut file = FileBuilder::new();
    file.set_attr("layer_names", AttrValue::StringArray(vec!["rnn".into()]));
    let mut group = file.create_group("rnn");
    group.set_attr("weight_names", AttrValue::StringArray(names.map(String::from).into()));
    let columns = matrices[0].nrows();
    for (name, matrix) in names.iter().zip(matrices) {
        let values: Vec<_> = matrix.t().iter().copied().collect();
        group
            .create_dataset(name)
            .with_f32_data(&values)
            .with_shape(&[SIZE as u64, columns as u64]);
    }
    group.create_dataset("bias").with_f32_data(&vec![0.0; columns]);
    file.add_group(group.finish());
    file.finish().unwrap()
}

#[test]
fn each_weight_lands_in_its_gate() {
    type Write = fn(&Matrices) -> Vec<u8>;
    let formats: [(Write, [&str; 2]); 3] =
        [(state_dict, ["rzn", "ifgo"]), (onnx, ["zrn", "iofg"]), (keras, ["zrn", "ifgo"])];
    for (write, orders) in formats {
        for (theirs, ours) in orders.into_iter().zip(["rzn", "ifgo"]) {
            let zeros = || [0, 1].map(|_| Array2::<f32>::zeros((ours.len() * SIZE, SIZE)));
            for (matrix, row, column) in wgpu_rnn::ndarray::indices((2, ours.len() * SIZE, SIZE)) {
                let gate = ours.find(theirs.as_bytes()[row / SIZE] as char).unwrap();
                let (mut stored, mut expected) = (zeros(), zeros());
                stored[matrix][[row, column]] = 1.0;
                expected[matrix][[gate * SIZE + row % SIZE, column]] = 1.0;
                let model =
                    Weights::from_bytes(write(&stored)).unwrap().model("rnn:tanh:sigmoid").unwrap();
                let cell = &model.recurrent_layers().next().unwrap().cells()[0];
                assert_eq!(
                    [&cell.input_weights, &cell.recurrent_weights],
                    expected.each_ref(),
                    "{theirs}"
                );
            }
        }
    }
}
