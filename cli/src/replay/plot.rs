//! A replay as a picture: use over time, and how jobs of each size fared.

use anyhow::Result;
use laneyard_simulator::replay::{BySize, Report};
use plotters::coord::Shift;
use plotters::prelude::*;

use super::sides;

/// They stay apart for people who are colour-blind.
const COLOURS: [RGBColor; 3] =
    [RGBColor(0, 114, 178), RGBColor(213, 94, 0), RGBColor(120, 120, 120)];
const TITLE: (&str, u32) = ("sans-serif", 20);
const LABEL: (&str, u32) = ("sans-serif", 15);

type Panel<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub(super) fn draw(report: &Report, may_wait: bool) -> Result<String> {
    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (900, 680)).into_drawing_area();
        page.fill(&WHITE)?;
        let (top, bottom) = page.split_vertically(360);
        usage(&top, report)?;
        sizes(&bottom, report, may_wait)?;
        page.present()?;
    }
    Ok(svg)
}

fn frame<'a, 'b, 'c>(panel: &'a Panel<'c>, title: &str) -> ChartBuilder<'a, 'b, SVGBackend<'c>> {
    let mut builder = ChartBuilder::on(panel);
    builder.caption(title, TITLE).margin(16).x_label_area_size(44).y_label_area_size(56);
    builder
}

fn usage(panel: &Panel, report: &Report) -> Result<()> {
    let (unit, seconds) =
        if report.seconds < 172_800 { ("Hours", 3600.0) } else { ("Days", 86_400.0) };
    let length = report.seconds as f64 / seconds;
    // The top is left clear for the key.
    let ranges = (0.0..length, 0.0..f64::from(report.gpus) * 1.5);
    let title = format!("GPUs in use, of {} (simulated)", report.gpus);
    let mut chart = frame(panel, &title).build_cartesian_2d(ranges.0, ranges.1)?;
    chart.configure_mesh().max_light_lines(0).x_desc(unit).label_style(LABEL).draw()?;
    for ((name, outcome), colour) in sides(report).into_iter().zip(COLOURS).rev() {
        let period = length / outcome.gpus_in_use.len() as f64;
        let points = outcome
            .gpus_in_use
            .iter()
            .zip(0..)
            .map(|(gpus, at)| ((f64::from(at) + 0.5) * period, *gpus));
        let key = move |(x, y)| Rectangle::new([(x, y - 5), (x + 14, y + 5)], colour.filled());
        chart.draw_series(LineSeries::new(points, colour.stroke_width(2)))?.label(name).legend(key);
    }
    let mut key = chart.configure_series_labels();
    key.position(SeriesLabelPosition::UpperRight)
        .label_font(LABEL)
        .background_style(WHITE)
        .draw()?;
    Ok(())
}

fn sizes(panel: &Panel, report: &Report, may_wait: bool) -> Result<()> {
    let height = |it: &BySize| match may_wait {
        true => it.mean_wait_seconds / 60.0,
        false => 100.0 * it.refused as f64 / it.jobs as f64,
    };
    let title = if may_wait {
        "Mean wait of the jobs that started, in minutes"
    } else {
        "Jobs refused, in percent"
    };
    let sizes: Vec<_> = report.pooled.by_size.keys().collect();
    let all = sides(report).into_iter().flat_map(|(_, it)| it.by_size.values().map(height));
    let ranges = (-0.5..sizes.len() as f64 - 0.5, 0.0..all.fold(1.0, f64::max) * 1.05);
    let mut chart = frame(panel, title).build_cartesian_2d(ranges.0, ranges.1)?;
    let name = |x: &f64| {
        let found = sizes.iter().zip(0..).find(|(_, at)| (f64::from(*at) - x).abs() < 0.01);
        found.map(|(size, _)| size.to_string()).unwrap_or_default()
    };
    let mut mesh = chart.configure_mesh();
    mesh.disable_x_mesh().max_light_lines(0).x_labels(sizes.len() + 1).x_label_formatter(&name);
    mesh.x_desc("GPUs in a job, at most").label_style(LABEL).draw()?;
    for (((_, outcome), colour), offset) in
        sides(report).into_iter().zip(COLOURS).zip([-0.39, -0.13, 0.13])
    {
        chart.draw_series(outcome.by_size.values().zip(0..).map(|(size, at)| {
            let left = f64::from(at) + offset;
            Rectangle::new([(left, 0.0), (left + 0.25, height(size))], colour.filled())
        }))?;
    }
    Ok(())
}
