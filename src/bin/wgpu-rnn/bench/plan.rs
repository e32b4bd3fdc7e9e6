//! `bench --plan` and `bench --sweep`: what the planner chooses, and what timing chooses instead.

use std::io::Write;

use indicatif::ProgressBar;
use wgpu_rnn::gpu::{Context, Planner, Profile, Tuning};
use wgpu_rnn::tune::{self, Change, Job};

use super::Arguments;
use super::problem::Problem;
use super::report::{align, time};
use crate::Result;

/// The planner's account of each problem on a large NVIDIA card. It needs no GPU.
pub fn costs(arguments: &Arguments) -> Result<String> {
    let titles = ["shape", "dispatches", "workgroups", "MB", "GFLOP", "floor", "tiles"];
    let mut lines = vec![titles.map(String::from).to_vec()];
    for subject in arguments.subjects(&arguments.shapes) {
        let (name, model, (batch, steps)) = subject?;
        let (profile, tuning) = (Profile::large_nvidia(), arguments.device.tuning()?);
        let planner = if arguments.train {
            Planner::for_training(&model, profile.clone(), tuning)?
        } else {
            Planner::new(&model, profile.clone(), arguments.device.precision, tuning)?
        };
        let cost = planner.plan(batch, steps, arguments.unequal)?.cost(&profile);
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

/// Tunes for a problem, and prints each trial as it ends.
pub fn sweep(
    problem: &Problem,
    context: &Context,
    arguments: &Arguments,
    progress: &ProgressBar,
) -> Result<Tuning> {
    let ((batch, steps), name) = (problem.size(), problem.name.replace(char::is_control, "?"));
    let (precision, training) = (arguments.device.precision, arguments.train);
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
            serde_json::json!({"swept": name, "trial": change, "device_seconds": seconds, "error": error, "kept": kept}).to_string()
        } else {
            let (seconds, best) = (
                trial.seconds.map_or("wrong".into(), time),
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
