//! Cut and corrupted files give one error, and never a panic, an abort or a hang.
//!
//! `MUTATIONS=100000` makes a longer run.

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use wgpu_rnn::ndarray::IxDyn;
use wgpu_rnn::{Error, Model, Weights};

use super::{field, read, sample};

/// Each file, with a layer list that reads its weights.
const SAMPLES: [(&str, &str); 18] = [
    ("saved/version1.safetensors", "embed,stack"),
    ("pytorch/projected.safetensors", "rnn,fc"),
    ("pytorch/lightning.ckpt", "rnn,fc"),
    ("pytorch/deflated.pt", "rnn,fc"),
    ("archives/fortran_big_endian.npz", "rnn,fc"),
    ("pytorch/cuda_views_legacy.pt", "rnn,fc"),
    ("pytorch/attributes_legacy.pt", "padded"),
    ("lists/layers.safetensors", "conv,bn,act:prelu,norm:layer_norm,depthwise"),
    ("onnx/policy.onnx", "GRU"),
    ("onnx/final_both.onnx", "LSTM,Gemm"),
    ("onnx/unfolded_10.onnx", "LSTM,MatMul"),
    ("onnx/learned_state.onnx", "LSTM"),
    ("onnx/branch.onnx", "rnn"),
    ("keras2/both_final.onnx", "MatMul"),
    ("keras2/cudnn.h5", "a,b"),
    ("keras2/nested.h5", "inside,mix"),
    ("keras3/stack.weights.h5", "elman:relu,old:tanh:sigmoid"),
    ("keras3/stack.keras", "elman,old"),
];

/// Sizes and offsets do most harm when they become huge, so many changes write such numbers.
fn mutate(original: &[u8], seed: u64) -> Vec<u8> {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
    let mut bytes = original.to_vec();
    for _ in 0..random.random_range(1..=3) {
        let (at, from) = (random.random_range(0..bytes.len()), random.random_range(0..bytes.len()));
        let patch: Vec<u8> = match random.random_range(0..8) {
            0 => vec![bytes[at] ^ 1 << random.random_range(0..8)],
            1 => vec![bytes[at].wrapping_add(1)],
            2 => vec![bytes[at].wrapping_sub(1)],
            3 => vec![random.random()],
            4 => vec![0; random.random_range(1..=8)],
            5 => vec![0xff; random.random_range(1..=8)],
            6 => vec![0xff, 0xff, 0xff, 0x7f],
            _ => bytes[from..].iter().take(random.random_range(1..32)).copied().collect(),
        };
        bytes[at..].iter_mut().zip(patch).for_each(|(byte, new)| *byte = new);
    }
    bytes
}

/// Tries every way in, and tells whether any gave a model.
fn loads(bytes: Vec<u8>, list: &str) -> bool {
    Weights::from_bytes(bytes).is_ok_and(|weights| {
        weights.tensors().iter().for_each(|(name, _)| drop(weights.tensor::<IxDyn>(name)));
        weights.network().is_ok() | weights.model(list).is_ok()
    })
}

#[test]
fn a_cut_file_is_an_error() {
    for (name, list) in SAMPLES {
        let bytes = read(&sample(name));
        assert!(Weights::from_bytes(&*bytes).unwrap().model(list).is_ok(), "{name}");
        for length in (0..bytes.len()).step_by(bytes.len() / 60).chain([bytes.len() - 1]) {
            assert!(!loads(bytes[..length].to_vec(), list), "{name} cut to {length} bytes");
        }
    }
}

#[test]
fn a_corrupted_file_never_panics() {
    let mutations = std::env::var("MUTATIONS").map_or(300, |count| count.parse().unwrap());
    let mut panics = Vec::new();
    for (name, list) in SAMPLES {
        let (original, mut refused) = (read(&sample(name)), 0);
        for seed in 0..mutations {
            match std::panic::catch_unwind(|| loads(mutate(&original, seed), list)) {
                Ok(loaded) => refused += u64::from(!loaded),
                Err(_) => panics.push((name, seed)),
            }
        }
        assert!(refused > mutations / 50, "{name}: only {refused} changes were noticed");
    }
    assert_eq!(panics, []);
}

/// A process that passes either limit is killed, and has no exit status.
#[test]
#[cfg(target_os = "linux")]
fn the_command_stays_within_4_gib_and_a_second_of_processor_time() {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (name, list) in SAMPLES {
        let original = read(&sample(name));
        for seed in 0..20 {
            std::fs::write(&file, mutate(&original, u64::MAX - seed)).unwrap();
            let mut command = std::process::Command::new("sh");
            command.args([
                "-c",
                r#"ulimit -v 4194304 && ulimit -t 1 && exec "$@""#,
                "sh",
                super::PROGRAM,
            ]);
            let (status, _, errors) =
                super::finish(command.arg("summary").arg(file.path()).args(["--layers", list]));
            let messages = errors.lines().filter(|line| line.starts_with("error: ")).count();
            assert!(
                matches!((status, messages), (Some(0), 0) | (Some(1), 1)),
                "{name} {seed}: {status:?} {errors}"
            );
        }
    }
}

#[test]
fn a_flipped_bit_in_an_archives_weights_is_noticed() {
    let mut bytes = read(&sample("pytorch/zip.pt"));
    let model = Weights::from_bytes(&*bytes).unwrap().model("fc").unwrap();
    let weight = model.flat_parameters()[0].to_le_bytes();
    let at = bytes.windows(4).position(|window| window == weight).unwrap();
    bytes[at] ^= 1;
    assert!(matches!(Weights::from_bytes(bytes), Err(Error::Format(_))));
}

/// A legacy PyTorch file whose saved object is this pickle.
fn pickled(body: &[u8]) -> Vec<u8> {
    [b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19.N.N.", body, b".]."].concat()
}

#[test]
fn files_past_a_limit_are_refused() {
    let empty_nodes = [&[8, 8][..], &field(7, &[10, 0].repeat(5 << 20))].concat();
    for bytes in [empty_nodes, pickled(&b"N0".repeat(9 << 20))] {
        assert!(matches!(Model::from_bytes(bytes), Err(Error::TooLarge { .. })));
    }
    let branches = (0..200).fold(Vec::new(), |graph, _| field(1, &field(5, &field(6, &graph))));
    let error = Model::from_bytes([&[8, 8][..], &field(7, &branches)].concat()).unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");

    // The batch of a stored first state is changed from 3 to four million.
    let mut tiled = read(&sample("onnx/peepholes.onnx"));
    let repeats = [1i64, 3, 1].map(i64::to_le_bytes).concat();
    let at = tiled.windows(repeats.len()).position(|window| window == repeats).unwrap();
    tiled[at + 10] = 64;
    let error = Weights::from_bytes(tiled).unwrap().model("rnn").unwrap_err();
    assert!(matches!(error, Error::TooLarge { .. }), "{error}");

    // A tuple nested 100,000 deep, and one whose 2¹⁰⁰ paths all lead to the same empty list.
    for body in
        [[&b"]"[..], &[0x85; 100_000]].concat(), [&b"]"[..], &b"2\x86".repeat(100)].concat()]
    {
        let error = Model::from_bytes(pickled(&body)).unwrap_err();
        assert!(error.to_string().contains("state_dict()"), "{error}");
    }
}

/// A pass over the shared part for each object would take 2.5·10¹¹ steps, and never end.
#[test]
fn objects_that_share_one_large_part_take_linear_time() {
    const COUNT: usize = 500_000;
    let list = |item: &[u8]| [b"](", &item.repeat(COUNT)[..], b"e"].concat();
    let dictionary = [b"}q\0(", &b"K\0N".repeat(COUNT)[..], b"u"].concat();
    let arguments =
        [b"cm\nOrderedDict\nq\x01NN\x86q\x020", &list(b"h\x02")[..], b"\x85q\0"].concat();
    let key = [b"X", &(1u32 << 22).to_le_bytes()[..], &vec![b'k'; 1 << 22]].concat();
    let storage = [b"(U\x07storagecm\nFloatStorage\n", &key[..], b"NNtq\0"].concat();
    for (shared, object) in
        [(dictionary, &b"}h\0b"[..]), (arguments, b"h\x01h\0R"), (storage, b"h\0Q")]
    {
        let error = Model::from_bytes(pickled(&[shared, list(object)].concat())).unwrap_err();
        assert!(error.to_string().contains("no named tensors"), "{error}");
    }
}
