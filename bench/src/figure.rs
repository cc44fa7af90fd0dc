//! One result: some measurements, perhaps a baseline's, and a target.

use std::fmt;

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    Under(f64),
    AtLeast(f64),
    Exactly(f64),
}

pub(crate) struct Figure {
    what: String,
    unit: &'static str,
    ours: Vec<f64>,
    baseline: Option<(&'static str, Vec<f64>)>,
    /// For the ratio of the medians if there is a baseline, and otherwise for our median.
    target: Option<Target>,
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.get(sorted.len() / 2).copied().unwrap_or(f64::NAN)
}

impl Figure {
    pub(crate) fn new(
        what: impl Into<String>,
        unit: &'static str,
        ours: impl Into<Vec<f64>>,
    ) -> Self {
        Self { what: what.into(), unit, ours: ours.into(), baseline: None, target: None }
    }

    pub(crate) fn count(what: impl Into<String>, count: usize) -> Self {
        Self::new(what, "", [count as f64])
    }

    pub(crate) fn beside(self, name: &'static str, theirs: impl Into<Vec<f64>>) -> Self {
        Self { baseline: Some((name, theirs.into())), ..self }
    }

    pub(crate) fn aiming(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }

    fn score(&self) -> f64 {
        median(&self.ours) / self.baseline.as_ref().map_or(1.0, |(_, theirs)| median(theirs))
    }

    /// With no measurements, it is.
    pub(crate) fn is_missed(&self) -> bool {
        let score = self.score();
        !self.target.is_none_or(|target| match target {
            Target::AtMost(most) => score <= most,
            Target::Under(limit) => score < limit,
            Target::AtLeast(least) => score >= least,
            Target::Exactly(wanted) => score == wanted,
        })
    }

    fn summary(&self, values: &[f64]) -> String {
        let middle = format!("{} {}", rounded(median(values)), self.unit).trim_end().to_owned();
        let [least, most] =
            [f64::min, f64::max].map(|pick| values.iter().copied().fold(f64::NAN, pick));
        match values.len() {
            1 => middle,
            count => {
                format!("{middle} (median of {count}, {} to {})", rounded(least), rounded(most))
            }
        }
    }
}

fn rounded(value: f64) -> String {
    match value {
        _ if value.fract() == 0.0 => format!("{value}"),
        ..10.0 => format!("{value:.2}"),
        ..100.0 => format!("{value:.1}"),
        _ => format!("{value:.0}"),
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.what, self.summary(&self.ours))?;
        if let Some((name, theirs)) = &self.baseline {
            write!(f, "\n    {name}: {}\n    ratio {:.2}", self.summary(theirs), self.score())?;
        }
        let (words, bound) = match self.target {
            None => return Ok(()),
            Some(Target::AtMost(it)) => ("at most", it),
            Some(Target::Under(it)) => ("under", it),
            Some(Target::AtLeast(it)) => ("at least", it),
            Some(Target::Exactly(it)) => ("exactly", it),
        };
        write!(
            f,
            "; the target, {words} {bound}, is {}",
            if self.is_missed() { "MISSED" } else { "met" }
        )
    }
}
