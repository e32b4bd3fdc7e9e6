//! The progress bar, the plot and the output folder of the training examples.

use std::error::Error;
use std::path::Path;

use indicatif::{ProgressBar, ProgressStyle};
use plotters::prelude::*;
use wgpu_rnn::AtomicFile;
use wgpu_rnn::train::Fit;

/// Shows a bar with the latest loss while the fit runs.
pub fn with_progress_bar(fit: Fit) -> Fit {
    let style = ProgressStyle::with_template("{wide_bar} {pos}/{len}  {msg}  {eta} left");
    let bar = ProgressBar::no_length().with_style(style.expect("the template is valid"));
    fit.progress(move |_, history| {
        bar.set_length(history.planned as u64);
        if let Some(&(update, loss)) = history.training.last() {
            bar.set_message(format!("loss {loss:.3}"));
            bar.set_position(update as u64);
        }
        Ok(())
    })
}

/// A name, and its points.
pub type Line<'a> = (&'a str, Vec<(f64, f64)>);

/// Writes an SVG file with a chart for each named list of lines. `mark` gives the text for a whole
/// number along the x axis.
pub fn plot(
    path: &Path,
    (x_label, mark): (&str, &dyn Fn(usize) -> String),
    charts: &[(&str, Vec<Line>)],
) -> Result<(), Box<dyn Error>> {
    let mut svg = String::new();
    {
        let size = (900, 450 * charts.len() as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (area, (y_label, lines)) in page.split_evenly((charts.len(), 1)).iter().zip(charts) {
            draw_chart(area, [x_label, y_label], mark, lines)?;
        }
        page.present()?;
    }
    Ok(AtomicFile::create(path)?.write(|file| file.write_all(svg.as_bytes()))?)
}

fn draw_chart(
    area: &DrawingArea<SVGBackend, plotters::coord::Shift>,
    [x_label, y_label]: [&str; 2],
    mark: &dyn Fn(usize) -> String,
    lines: &[Line],
) -> Result<(), Box<dyn Error>> {
    let range = |coordinate: fn(&(f64, f64)) -> f64| {
        let values = || lines.iter().flat_map(|(_, points)| points).map(coordinate);
        let (low, high) = (values().fold(f64::MAX, f64::min), values().fold(f64::MIN, f64::max));
        let margin = if high > low { (high - low) / 50.0 } else { low.abs().max(1.0) };
        low - margin..high + margin
    };
    let mut chart = ChartBuilder::on(area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(70)
        .build_cartesian_2d(range(|point| point.0), range(|point| point.1))?;
    (chart.configure_mesh().max_light_lines(0).label_style(("sans-serif", 16)))
        .x_labels(7)
        .x_label_formatter(&|x| if x.fract() == 0.0 { mark(*x as usize) } else { String::new() })
        .x_desc(x_label)
        .y_desc(y_label)
        .draw()?;
    let colors = [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(153, 153, 153)];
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
    Ok(())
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
