//! What the command and the examples write never costs another file.

#[path = "../../../examples/support/report.rs"]
#[expect(dead_code, reason = "only its output folder is tested here")]
mod report;

use std::process::Command;

use wgpu_rnn::ndarray::array;

use super::desk::{Desk, stack};
use super::{PROGRAM, finish, read, sample};
use crate::support::random;

fn desk() -> Desk {
    let desk = Desk::new(&stack().build(0).unwrap());
    desk.put("x.npy", &random((2, 200, 3), 1));
    desk.put("lengths.npy", &array![1, 2]);
    desk
}

#[track_caller]
fn refuses(desk: &Desk, output: &str, words: &str) {
    let (status, _, errors) =
        desk.call(&format!("run model x.npy --lengths lengths.npy -o {output}"));
    assert!(status == Some(1) && errors.contains(words), "{output}: {errors}");
}

#[test]
fn no_input_is_overwritten_under_any_name() {
    for input in ["model", "x.npy", "lengths.npy"] {
        let desk = desk();
        let before = read(&desk.path(input));
        let mut names = vec![input.to_string(), format!("./{input}"), "hard.npy".into()];
        std::fs::hard_link(desk.path(input), desk.path("hard.npy")).unwrap();
        #[cfg(unix)]
        {
            std::os::unix::fs::symlink(input, desk.path("soft.npy")).unwrap();
            names.push("soft.npy".into());
        }
        names.iter().for_each(|name| refuses(&desk, name, &format!("overwrite the input {input}")));
        assert_eq!(read(&desk.path(input)), before);
    }

    let desk = Desk::with_sample("onnx/external.onnx");
    std::fs::copy(sample("onnx/external.data"), desk.path("external.data")).unwrap();
    std::fs::hard_link(desk.path("external.data"), desk.path("blob")).unwrap();
    refuses(&desk, "blob", "overwrite the input external.data");
}

#[test]
fn an_output_that_cannot_be_right_is_refused() {
    let desk = desk();
    for name in ["y.csv", "y.npz", "y.npy.txt"] {
        refuses(&desk, name, "must end in .npy");
    }
    refuses(&desk, "missing/y.npy", "missing/y.npy: ");
    refuses(&desk, ".", "not a regular file");
    assert_eq!(desk.0.path().read_dir().unwrap().count(), 3);

    std::fs::write(desk.path("kept.npy"), "old").unwrap();
    let mut permissions = desk.path("kept.npy").metadata().unwrap().permissions();
    permissions.set_readonly(true);
    std::fs::set_permissions(desk.path("kept.npy"), permissions).unwrap();
    refuses(&desk, "kept.npy", "read-only");
    assert_eq!(read(&desk.path("kept.npy")), b"old");
}

/// A limit on the size of files stands in for a full disk.
#[test]
#[cfg(unix)]
fn a_failed_write_leaves_the_last_good_output() {
    let desk = desk();
    std::fs::write(desk.path("y.npy"), "old").unwrap();
    let script = r#"trap '' XFSZ; ulimit -f 1; exec "$0" run model x.npy -o y.npy --backend cpu"#;
    let (status, _, errors) =
        finish(Command::new("sh").current_dir(&desk.0).args(["-c", script, PROGRAM]));
    assert!(status == Some(1) && errors.starts_with("error: y.npy: "), "{status:?} {errors}");
    assert_eq!(read(&desk.path("y.npy")), b"old");
    assert_eq!(desk.0.path().read_dir().unwrap().count(), 4);
}

#[test]
#[cfg(unix)]
fn the_output_may_be_a_pipe() {
    let desk = desk();
    assert_eq!(desk.call("run model x.npy --backend cpu -o y.NPY").0, Some(0));
    let arguments = "run model x.npy --backend cpu -o /dev/stdout".split(' ');
    let piped = Command::new(PROGRAM).current_dir(&desk.0).args(arguments).output().unwrap();
    assert_eq!(piped.stdout, read(&desk.path("y.NPY")));
}

#[test]
#[cfg(target_os = "linux")]
fn a_descriptor_is_written_in_place_unless_it_is_an_input() {
    use std::fs::File;
    use std::io::Read;

    let desk = desk();
    assert_eq!(desk.call("run model x.npy --backend cpu -o y.npy").0, Some(0));
    let (expected, input) = (read(&desk.path("y.npy")), read(&desk.path("x.npy")));
    let open = |name| File::options().read(true).write(true).open(desk.path(name)).unwrap();
    for output in ["/dev/stdout", "/dev/fd/3", "/proc/self/fd/3"] {
        let run = |file: &File| {
            let script = format!(r#"exec "$0" run model x.npy --backend cpu -o {output} 3>&1"#);
            let mut command = Command::new("sh");
            command.current_dir(&desk.0).args(["-c", &script, PROGRAM]);
            finish(command.stdout(file.try_clone().unwrap()))
        };
        std::fs::write(desk.path("named"), expected.repeat(2)).unwrap();
        for mut file in [open("named"), tempfile::tempfile_in(&desk.0).unwrap()] {
            assert_eq!(run(&file).0, Some(0));
            let mut written = Vec::new();
            file.read_to_end(&mut written).unwrap();
            assert!(written == expected, "{output}: {} bytes", written.len());
        }
        let (status, _, errors) = run(&open("x.npy"));
        assert!(status == Some(1) && errors.contains("overwrite the input x.npy"), "{errors}");
    }
    assert_eq!(read(&desk.path("x.npy")), input);
    assert_eq!(desk.0.path().read_dir().unwrap().count(), 5);
}

#[test]
fn an_example_does_not_write_over_its_input() {
    let folder = tempfile::tempdir().unwrap();
    let text = folder.path().join("alphabet.txt");
    std::fs::write(&text, "a book").unwrap();
    let prepare = |file| report::prepare_outputs(folder.path(), &["loss.svg", file], Some(&text));
    assert!(prepare("alphabet.txt").unwrap_err().to_string().contains("this is the input"));
    prepare("model.safetensors").unwrap();
    assert_eq!((read(&text), folder.path().read_dir().unwrap().count()), (b"a book".into(), 1));
}
