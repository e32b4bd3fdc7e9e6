//! The examples, run as a user runs them.

#[path = "../../examples/forecast/column.rs"]
mod column;
#[path = "../../examples/shakespeare/mod.rs"]
mod shakespeare;
#[path = "../../examples/support/text.rs"]
mod text;

use std::path::Path;
use std::process::Command;

use column::Decimal;
use ndarray::ArrayD;
use safetensors::SafeTensors;
use wgpu_rnn::{Input, Model, Runner};

use crate::support::{TOLERANCE, assert_close, backends};

/// What the example prints, or its message if it exits with status 1.
fn example(name: &str, arguments: &[&str]) -> Result<String, String> {
    // With the flags of this build, cargo finds the examples that `cargo test` has just built.
    let output = Command::new(env!("CARGO"))
        .args(["run", "--quiet", "--example", name])
        .args(cfg!(feature = "cli").then_some("--all-features"))
        .args((!cfg!(debug_assertions)).then_some("--release"))
        .arg("--")
        .args(arguments)
        .output()
        .unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    match output.status.code() {
        Some(0) => Ok(stdout),
        Some(1) => Err(stderr),
        _ => panic!("{name} ended with {}: {stderr}", output.status),
    }
}

/// Runs an example that writes files, and checks that it plotted two lines.
fn plotting(name: &str, plot: &str, folder: &Path, arguments: &[&str]) -> String {
    let printed = example(name, &[arguments, &["--output", folder.to_str().unwrap()]].concat());
    let (printed, svg) = (printed.unwrap(), std::fs::read_to_string(folder.join(plot)).unwrap());
    assert!(["#0072B2", "#D55E00"].iter().all(|color| svg.contains(color)), "{svg}");
    printed
}

/// The number that follows a label.
fn figure(printed: &str, label: &str) -> f32 {
    let (_, rest) = printed.split_once(label).expect(printed);
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

fn validation_loss(arguments: &[&str]) -> f32 {
    let folder = tempfile::tempdir().unwrap();
    let printed = plotting("train_text", "loss.svg", folder.path(), arguments);
    let alphabet = std::fs::read_to_string(folder.path().join("alphabet.txt")).unwrap();
    let model = Model::load(folder.path().join("model.safetensors")).unwrap();
    assert_eq!(model.vocabulary(), Some(alphabet.chars().count()));
    let flags = ["e", "--length=5", "--model", folder.path().to_str().unwrap()];
    assert_eq!(example("generate", &flags).unwrap().chars().count(), 7);
    figure(&printed, "validation loss:")
}

/// The forecast's error over that of repeating the last value.
fn relative_error(arguments: &[&str]) -> f32 {
    let printed =
        plotting("forecast", "forecast.svg", tempfile::tempdir().unwrap().path(), arguments);
    figure(&printed, "the GRU:") / figure(&printed, "repeating the last value:")
}

#[test]
fn the_shakespeare_model_gives_pytorchs_probabilities() {
    let record = include_bytes!("../fixtures/shakespeare.safetensors");
    let (_, header) = SafeTensors::read_metadata(record).unwrap();
    let tokens =
        text::encode(&header.metadata().as_ref().unwrap()["prompt"], &shakespeare::alphabet())
            .unwrap();
    let stored = SafeTensors::deserialize(record).unwrap().tensor("probabilities").unwrap();
    let values = bytemuck::pod_collect_to_vec(stored.data());
    let expected = ArrayD::from_shape_vec(stored.shape(), values).unwrap();
    for (name, options) in backends() {
        let runner = Runner::new(&shakespeare::model().unwrap(), options).unwrap();
        assert_close(
            &name,
            &runner.run(Input::tokens(tokens.view())).unwrap(),
            &expected,
            TOLERANCE,
        );
    }
}

#[test]
fn generate_continues_a_prompt_and_names_what_it_cannot_read() {
    for backend in ["cpu", "gpu"] {
        let arguments = ["KING RICH", "--temperature=0", "--length=3", "--backend", backend];
        assert_eq!(example("generate", &arguments).unwrap(), "KING RICHARD\n");
    }
    let texts = ["1", "1", "2"].map(|seed| example("generate", &["", "--seed", seed]).unwrap());
    assert!(texts[0].len() == 401 && texts[0] == texts[1] && texts[0] != texts[2], "{texts:?}");
    assert!(example("generate", &["café"]).unwrap_err().contains("the prompt holds “é”"));
}

#[test]
fn a_pasted_prompt_reads_as_its_plain_form() {
    let alphabet = shakespeare::alphabet();
    let tokens = text::encode("\u{feff}“’Tis\u{a0}so—no…”\r\n", &alphabet).unwrap();
    assert_eq!(text::decode(&tokens, &alphabet), "\"'Tis so--no...\"\n");
    let own = ['\u{1b}', '\'', '’'];
    assert_eq!(text::decode(&text::encode("’\u{1b}", &own).unwrap(), &own), "’\\u{1b}");
}

#[test]
fn the_training_examples_learn_their_own_data() {
    let loss = validation_loss(&["--updates", "80", "--units", "32"]);
    assert!(loss < 0.7, "{loss}");
    let error = relative_error(&[]);
    assert!(error < 0.4, "{error}");
}

#[test]
fn a_forecast_of_several_columns_and_steps_is_saved_with_its_scaling() {
    let (folder, mut text) = (tempfile::tempdir().unwrap(), "day,<rain>,sun\n".to_string());
    let row =
        |day: usize| [5000.0 + 100.0 * (day as f32 / 2.0).sin(), 0.01 * (day as f32 / 3.0).cos()];
    text.extend((0..200).map(|day| format!("{}-01,{},{}\n", 1800 + day, row(day)[0], row(day)[1])));
    let file = folder.path().join("weather.csv");
    std::fs::write(&file, text).unwrap();
    let arguments = [file.to_str().unwrap(), "--column=<rain>", "--column=sun", "--horizon=3"];
    let printed = plotting("forecast", "forecast.svg", folder.path(), &arguments);
    assert!(
        figure(&printed, "the GRU:") < 0.2 * figure(&printed, "repeating the last value:"),
        "{printed}"
    );
    let svg = std::fs::read_to_string(folder.path().join("forecast.svg")).unwrap();
    assert!(
        ["1979-01", "repeating the last value", "&lt;rain&gt;"].iter().all(|it| svg.contains(it)),
        "{svg}"
    );

    let runner = Runner::new(
        &Model::load(folder.path().join("model.safetensors")).unwrap(),
        wgpu_rnn::Backend::Cpu,
    );
    let past =
        ndarray::Array3::from_shape_fn((1, 20, 2), |(_, step, column)| row(180 + step)[column]);
    for (at, value) in runner.unwrap().run(past.view()).unwrap().indexed_iter() {
        assert!((value - row(200 + at[1])[at[2]]).abs() < [20.0, 0.002][at[2]], "{at:?}: {value}");
    }
}

#[test]
fn the_encoder_and_decoder_learn_to_read_dates() {
    let printed = example("read_dates", &["Oct 9, 1987"]).unwrap();
    assert!(
        figure(&printed, "read right:") > 450.0 && printed.ends_with("1987-10-09\n"),
        "{printed}"
    );
}

#[test]
fn the_streaming_examples_match_whole_runs() {
    assert!(example("realtime", &[]).unwrap().contains("the blocks match"));
    assert!(example("server", &[]).unwrap().contains("each stream matches"));
}

#[test]
fn a_cell_of_the_examples_own_learns_and_comes_back_from_its_file() {
    let printed = example("custom_cell", &[]).unwrap();
    assert!(figure(&printed, "after training:") < figure(&printed, "before training:") / 50.0);
    assert!(printed.contains("the loaded model matches"), "{printed}");
}

#[test]
fn a_column_reads_the_same_however_it_was_saved() {
    let files = [
        ("day,rain\n1,0.5\n2,-12\n", None),
        ("\u{feff}Rain,day\r\n0.5,1\r\n-12,2", None),
        ("Weather,\n,\n\"day\", rain \n1,\"0.5\",\n\n,\n2, -1.2e1\n", None),
        ("day\train\n1\t0.5\n2\t-12\n", None),
        ("sep=;\nday;rain\n1;0,5\n2;-12\n", Some(Decimal::Comma)),
        ("day;rain\n1;0.500\n2;-12\n", Some(Decimal::Point)),
    ];
    for (text, decimal) in files {
        let column = column::read(text, "rain", decimal).unwrap();
        assert_eq!(column.values, [0.5, -12.0], "{text}");
        assert_eq!(
            column.times.is_some_and(|times| times == ["1", "2"]),
            !text.contains("Rain,day")
        );
    }
}

#[test]
fn a_column_that_could_be_misread_is_refused_with_its_line() {
    let files = [
        ("day,snow\n1,2\n", "no column is named \"rain\""),
        ("rain,rain\n1,2\n", "2 columns are named"),
        ("day,rain\n1,2\n2,\n", "line 3: the value is missing"),
        ("day,rain\r\n1,2\r\n\r\n2,\r\n", "line 4: the value is missing"),
        ("day,rain\n2001-02-01,2\n2001-01-31,3\n", "from the newest to the oldest"),
        ("day,rain\n1,NaN\n", "line 2: \"NaN\" is not a number"),
        ("day,rain\n1,0,5\n", "line 2: 3 fields stand under 2 headings"),
        ("day;rain\n1;0,5\n", "pass --decimal comma"),
        ("day;rain\n1;1.234\n", "may be a fraction or thousands"),
        ("day,rain\n1,2\nTotal,2\n", "line 3: \"Total\" stands in place of a time"),
    ];
    for (text, reason) in files {
        let message = column::read(text, "rain", None).unwrap_err().to_string();
        assert!(message.contains(reason), "{message}");
    }
}

mod corpus {
    use super::{relative_error, validation_loss};

    fn data(name: &str) -> String {
        format!("{}/../shared/corpus/data/{name}", env!("CARGO_MANIFEST_DIR"))
    }

    #[test]
    #[ignore = "needs the corpus"]
    fn an_lstm_learns_shakespeare() {
        let loss = validation_loss(&[&data("tinyshakespeare.txt")]);
        assert!(loss < 1.9, "{loss}");
    }

    #[test]
    #[ignore = "needs the corpus"]
    fn the_sunspot_forecast_beats_repeating_the_last_value() {
        let error = relative_error(&[&data("sunspots.csv"), "--column", "SUNACTIVITY"]);
        assert!(error < 1.0, "{error}");
    }
}
