//! The table of results.

use super::measure::Measurement;

/// A row for each problem, whose `backends` measurements follow each other, the GPU's first.
pub fn table(measurements: &[Measurement], backends: usize) -> String {
    let mut lines = vec![match backends {
        1 => ["shape", "backend", "time", "max error"].map(String::from).to_vec(),
        _ => ["shape", "gpu", "on device", "timestamps", "cpu", "faster", "max error"]
            .map(String::from)
            .to_vec(),
    }];
    for problem in measurements.chunks(backends) {
        let mut line = vec![problem[0].shape.replace(char::is_control, "?")];
        match problem {
            [gpu, cpu] => {
                let (fast, slow) = if gpu.seconds < cpu.seconds { (gpu, cpu) } else { (cpu, gpu) };
                let verdict = format!("{} {:.1}x", fast.backend, slow.seconds / fast.seconds);
                line.extend([
                    time(gpu.seconds),
                    gpu.device_seconds.map_or("-".into(), time),
                    gpu.timestamp_seconds.map_or("-".into(), time),
                    time(cpu.seconds),
                    verdict,
                ]);
            }
            _ => line.extend([problem[0].backend.clone(), time(problem[0].seconds)]),
        }
        let error = problem.iter().map(|one| one.max_error).fold(0.0, f32::max);
        line.push(format!("{error:.1e}"));
        lines.push(line);
    }
    align(&lines)
}

/// Three digits and a unit.
pub fn time(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (scale, unit) =
        units.into_iter().find(|(scale, _)| seconds >= *scale).unwrap_or((1e-9, "ns"));
    let value = seconds / scale;
    let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
    format!("{value:.decimals$} {unit}")
}

/// Columns, of which the first is set to the left and the others to the right.
pub fn align(lines: &[Vec<String>]) -> String {
    let widest = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: Vec<usize> = (0..lines[0].len()).filter_map(widest).collect();
    let mut text = String::new();
    for line in lines {
        text += &format!("{:1$}", line[0], widths[0]);
        text.extend(
            line.iter().zip(&widths).skip(1).map(|(cell, &width)| format!("  {cell:>width$}")),
        );
        text.push('\n');
    }
    text
}
