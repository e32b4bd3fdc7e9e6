//! The progress bar, the plot and the output folder of the training examples.

use std::error::Error;
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use plotters::prelude::*;
use wgpu_rnn::AtomicFile;

pub fn progress_bar(steps: usize) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left");
    ProgressBar::new(steps as u64).with_style(style.expect("the template is valid"))
}

/// Writes an SVG file with a named line for each list of points.
pub fn plot(
    path: &Path,
    [x_label, y_label]: [&str; 2],
    lines: &[(&str, Vec<(f64, f64)>)],
) -> Result<(), Box<dyn Error>> {
    let range = |coordinate: fn(&(f64, f64)) -> f64| {
        let values = || lines.iter().flat_map(|(_, points)| points).map(coordinate);
        let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        let margin = if high > low { (high - low) / 50.0 } else { low.abs().max(1.0) };
        low - margin..high + margin
    };
    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (900, 450)).into_drawing_area();
        area.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&area)
            .margin(15)
            .x_label_area_size(45)
            .y_label_area_size(70)
            .build_cartesian_2d(range(|point| point.0), range(|point| point.1))?;
        (chart.configure_mesh().max_light_lines(0).label_style(("sans-serif", 16)))
            .x_label_formatter(&|x| format!("{x:.0}"))
            .x_desc(x_label)
            .y_desc(y_label)
            .draw()?;
        let colors = [RGBColor(0, 114, 178), RGBColor(213, 94, 0)];
        for ((name, points), color) in lines.iter().zip(colors.iter().cycle()) {
            let style = color.stroke_width(2);
            (chart.draw_series(LineSeries::new(points.iter().copied(), style))?)
                .label(*name)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        (chart.configure_series_labels().position(SeriesLabelPosition::UpperRight))
            .label_font(("sans-serif", 16))
            .background_style(WHITE.mix(0.8))
            .draw()?;
        area.present()?;
    }
    Ok(AtomicFile::create(path)?.write(|file| file.write_all(svg.as_bytes()))?)
}

/// Makes the folder, and fails before any training if one of the files in it is the input or
/// cannot be written.
pub fn prepare_outputs(
    folder: &Path,
    files: &[&str],
    input: Option<&Path>,
) -> Result<(), Box<dyn Error>> {
    std::fs::create_dir_all(folder).map_err(about(folder))?;
    for path in files.iter().map(|file| folder.join(file)) {
        let is_input = |input| same_file::is_same_file(input, &path).unwrap_or(false);
        if input.filter(|input| input.is_file()).is_some_and(is_input) {
            return Err(about(&path)("this is the input; choose another --output").into());
        }
        drop(AtomicFile::create(path)?);
    }
    Ok(())
}

/// Puts a file's path before an error's message.
pub fn about<E: std::fmt::Display>(path: &Path) -> impl Fn(E) -> String {
    move |error| format!("{}: {error}", path.display())
}
