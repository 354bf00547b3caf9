//! The report as bars: a panel for each line in which several systems took part.

use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use super::Line;
use crate::{figure::rounded, systems::System};

const COLUMNS: usize = 2;
const PANEL: (u32, u32) = (520, 198);
const MARGIN: i32 = 16;
const BARS_FROM: (i32, i32) = (150, 62);
const LONGEST_BAR: f64 = 250.0;
const BAR_PITCH: i32 = 22;
const BAR_HALF_HEIGHT: i32 = 8;

const MILLRACE: RGBColor = RGBColor(0x1f, 0x6f, 0xb2);
const PEER: RGBColor = RGBColor(0xb4, 0xba, 0xc2);
const INK: RGBColor = RGBColor(0x1f, 0x23, 0x28);
const FAINT_INK: RGBColor = RGBColor(0x65, 0x6d, 0x76);

pub fn render(lines: &[Line]) -> anyhow::Result<String> {
    let lines: Vec<_> = lines.iter().filter(|line| line.medians.len() > 1).collect();
    let rows = lines.len().div_ceil(COLUMNS).max(1);
    let mut svg = String::new();
    {
        let size = (PANEL.0 * COLUMNS as u32, PANEL.1 * rows as u32);
        let page = SVGBackend::with_string(&mut svg, size).into_drawing_area();
        page.fill(&WHITE)?;
        for (panel, line) in page.split_evenly((rows, COLUMNS)).iter().zip(lines) {
            draw(panel, line)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw(panel: &DrawingArea<SVGBackend, Shift>, line: &Line) -> anyhow::Result<()> {
    let write = |text: &str, size: u32, ink: &RGBColor, side, at| {
        panel.draw_text(
            text,
            &("sans-serif", size).into_font().color(ink).pos(Pos::new(side, VPos::Center)),
            at,
        )
    };
    write(&line.figure.to_string(), 18, &INK, HPos::Left, (MARGIN, 20))?;
    let more_is_better = line.target.is_some_and(|target| target.more_is_better());
    let hint = if more_is_better { "Longer is better" } else { "Shorter is better" };
    write(hint, 14, &FAINT_INK, HPos::Left, (MARGIN, 39))?;

    let largest = line.medians.values().copied().fold(f64::MIN_POSITIVE, f64::max);
    for (place, (&system, &median)) in (0..).zip(&line.medians) {
        let (left, middle) = (BARS_FROM.0, BARS_FROM.1 + place * BAR_PITCH);
        let right = left + (median / largest * LONGEST_BAR).ceil() as i32;
        let colour = if system == System::Millrace { MILLRACE } else { PEER };
        let corners = [(left, middle - BAR_HALF_HEIGHT), (right, middle + BAR_HALF_HEIGHT)];
        panel.draw(&Rectangle::new(corners, colour.filled()))?;
        write(&system.to_string(), 15, &INK, HPos::Right, (left - 8, middle))?;
        write(&rounded(median), 15, &INK, HPos::Left, (right + 6, middle))?;
    }
    Ok(())
}
