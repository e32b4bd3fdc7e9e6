//! `bench --plan` and `bench --sweep`: what the planner chooses, and what timing chooses instead.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::Write;
use std::path::Path;

use indicatif::ProgressBar;
use wgpu_rnn::AtomicFile;
use wgpu_rnn::gpu::{Context, Plan, Tuning};
use wgpu_rnn::tune::{self, Change, Job};

use super::Arguments;
use super::problem::Problem;
use super::report::{align, time};
use crate::Result;

/// The planner's account of each problem on the chosen chip. It needs no GPU.
pub fn costs(arguments: &Arguments) -> Result<String> {
    arguments.device.check()?;
    let mut profile = arguments.chip.clone();
    if arguments.device.cooperative {
        let size =
            profile.usual_matrix_size.ok_or("--cooperative needs a --chip with matrix units")?;
        profile.matrix_size = Some(size);
    }
    let titles = ["shape", "dispatches", "workgroups", "MB", "GFLOP", "floor", "tiles"];
    let mut lines = vec![titles.map(String::from).to_vec()];
    for subject in arguments.subjects(&arguments.shapes) {
        let (name, model, (batch, steps)) = subject?;
        let planner = arguments.device.planner(&model, &profile, arguments.train)?;
        arguments.device.report_unused_tuning((&name, &model), &profile, batch, arguments.train)?;
        let plan = planner.plan(batch, steps, arguments.unequal)?;
        if let Some(folder) = &arguments.shaders {
            write_shaders(&plan, folder)
                .map_err(|error| format!("{}: {error}", folder.display()))?;
        }
        let cost = plan.cost(&profile);
        let tiles: Vec<_> =
            planner.tiles(batch)?.iter().map(|(_, tile)| tile.to_string()).collect();
        lines.push(vec![
            name.replace(char::is_control, "?"),
            cost.dispatches.to_string(),
            cost.recurrent_workgroups.to_string(),
            format!("{:.1}", cost.bytes / 1e6),
            format!("{:.3}", cost.operations / 1e9),
            time(cost.floor_seconds),
            tiles.join(", "),
        ]);
    }
    Ok(align(&lines))
}

/// Names each file by its kernel and its text, so that one folder can collect several plans.
fn write_shaders(plan: &Plan, folder: &Path) -> Result<()> {
    std::fs::create_dir_all(folder)?;
    for (kernel, source) in plan.sources()? {
        let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(&source);
        let file = AtomicFile::create(folder.join(format!("{kernel}-{hash:016x}.wgsl")))?;
        file.write(|file| file.write_all(source.as_bytes()))?;
    }
    Ok(())
}

/// Tunes for a problem, and prints each trial as it ends.
pub fn sweep(
    problem: &Problem,
    context: &Context,
    arguments: &Arguments,
    progress: &ProgressBar,
) -> Result<Tuning> {
    let ((batch, steps), name) = (problem.size(), problem.name.replace(char::is_control, "?"));
    let (precision, training) =
        (arguments.device.precision_of(&problem.model, arguments.train), arguments.train);
    let job = Job { batch, steps, precision, training, candidates: arguments.candidates };
    let mut printed = Ok(());
    let tuning = tune::sweep(context, &problem.model, job, |trial| {
        let change = match &trial.change {
            Change::Defaults => "defaults".into(),
            Change::Tile(problem, tile) => format!("{:?} {tile}", problem.phases),
            Change::Matmul(tile) => format!("matmul {tile:?}").to_lowercase(),
        };
        let line = if arguments.json {
            let (seconds, error, kept) = (trial.seconds, trial.error, trial.kept);
            serde_json::json!({"swept": name, "trial": change, "device_seconds": seconds, "error": error, "timed_out": trial.timed_out, "kept": kept}).to_string()
        } else {
            let (seconds, best) = (
                trial
                    .seconds
                    .map_or(if trial.timed_out { "timed out" } else { "wrong" }.into(), time),
                if trial.kept { "  best so far" } else { "" },
            );
            format!("{name}  {change:<44} {seconds:>9}  error {:.1e}{best}", trial.error)
        };
        if printed.is_ok() {
            printed = progress.suspend(|| writeln!(std::io::stdout(), "{line}"));
        }
    })?;
    printed?;
    Ok(tuning)
}
