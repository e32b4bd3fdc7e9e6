//! `bench --chart`: the GPU against the CPU over width and batch.

use std::collections::BTreeSet;

use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use wgpu_rnn::{Rule, Shape};

use crate::Result;

/// One shape's place in the chart.
pub struct Point {
    pub shape: Shape,
    /// The CPU's time over the GPU's, host to host.
    pub speedup: f64,
    pub auto_takes_gpu: bool,
}

/// The shapes to chart when none are named. A software adapter would take hours over the largest.
pub fn grid(software: bool) -> Vec<Shape> {
    let shape = |hidden, batch| Shape {
        rule: Rule::LSTM,
        inputs: hidden,
        hidden,
        layers: 1,
        batch,
        steps: 50,
        bidirectional: false,
    };
    let (widths, batches) = ([32, 64, 128, 256, 512, 1024], [1, 4, 16, 64, 256]);
    let most = if software { 3 } else { usize::MAX };
    let column = |hidden| batches.into_iter().take(most).map(move |batch| shape(hidden, batch));
    widths.into_iter().take(most).flat_map(column).collect()
}

/// Fails unless each shape has a square of its own.
pub fn check(shapes: &[Shape]) -> Result<()> {
    let mut places = BTreeSet::new();
    match shapes.iter().find(|shape| !places.insert((shape.hidden, shape.batch))) {
        Some(shape) => {
            Err(format!("--chart has one square for each width and batch, and {shape} repeats one")
                .into())
        }
        None => Ok(()),
    }
}

/// The chart as SVG.
pub fn draw(points: &[Point], adapter: &str) -> Result<String> {
    let axis = |value: fn(&Shape) -> usize| {
        Vec::from_iter(BTreeSet::from_iter(points.iter().map(|point| value(&point.shape))))
    };
    let (widths, batches) = (axis(|shape| shape.hidden), axis(|shape| shape.batch));
    let (square, corner) = ((110, 60), (90, 80));
    let size = (
        corner.0 + square.0 * widths.len() as i32 + 20,
        corner.1 + square.1 * batches.len() as i32 + 60,
    );

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, (size.0.max(760) as u32, size.1 as u32))
            .into_drawing_area();
        area.fill(&WHITE)?;
        let font = |points: u32, across| {
            TextStyle::from(("sans-serif", points)).pos(Pos::new(across, VPos::Center))
        };
        area.draw_text(
            "CPU time over GPU time, host to host: above 1 (green) the GPU wins",
            &font(20, HPos::Left),
            (20, 24),
        )?;
        area.draw_text(adapter, &font(15, HPos::Left), (20, 52))?;
        let centre = |column: usize, line: usize| {
            (
                corner.0 + square.0 * column as i32 + square.0 / 2,
                corner.1 + square.1 * (batches.len() - line) as i32 - square.1 / 2,
            )
        };
        for (column, width) in widths.iter().enumerate() {
            area.draw_text(
                &format!("{width} units"),
                &font(15, HPos::Center),
                (centre(column, 0).0, size.1 - 42),
            )?;
        }
        for (line, batch) in batches.iter().enumerate() {
            area.draw_text(
                &format!("batch {batch}"),
                &font(15, HPos::Right),
                (corner.0 - 8, centre(0, line).1),
            )?;
        }
        for Point { shape, speedup, auto_takes_gpu } in points {
            let (x, y) = centre(
                widths.partition_point(|&width| width < shape.hidden),
                batches.partition_point(|&batch| batch < shape.batch),
            );
            let colour = if *speedup > 1.0 { RGBColor(27, 158, 119) } else { RGBColor(217, 95, 2) };
            let fill = colour.mix(0.15 + 0.4 * speedup.log10().abs().min(1.5)).filled();
            let reach = (square.0 / 2 - 1, square.1 / 2 - 1);
            area.draw(&Rectangle::new(
                [(x - reach.0, y - reach.1), (x + reach.0, y + reach.1)],
                fill,
            ))?;
            let digits = if *speedup < 0.1 { 3 } else { 2 };
            area.draw_text(&format!("{speedup:.digits$}x"), &font(19, HPos::Center), (x, y - 9))?;
            let choice = if *auto_takes_gpu { "auto: gpu" } else { "auto: cpu" };
            area.draw_text(choice, &font(13, HPos::Center), (x, y + 15))?;
        }
        area.present()?;
    }
    Ok(svg)
}
