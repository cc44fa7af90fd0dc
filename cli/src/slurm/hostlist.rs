//! Slurm's lists of nodes, such as `n[08-10,15],r[1-2]x`.

use anyhow::{Context as _, Result, ensure};
use laneyard_api::limits::HOSTS_PER_COMPOSITION;

const LIMIT: usize = HOSTS_PER_COMPOSITION as usize;

pub(super) fn expand(list: &str) -> Result<Vec<String>> {
    let mut is_inside = false;
    let patterns = list.split(|c| {
        is_inside = c == '[' || is_inside && c != ']';
        c == ',' && !is_inside
    });
    let mut names = Vec::new();
    for pattern in patterns {
        add("", pattern, &mut names).with_context(|| format!("cannot read the nodes `{list}`"))?;
    }
    Ok(names)
}

fn add(head: &str, pattern: &str, names: &mut Vec<String>) -> Result<()> {
    let Some((before, rest)) = pattern.split_once('[') else {
        ensure!(names.len() < LIMIT, "they are over the limit of {LIMIT}");
        names.push(format!("{head}{pattern}"));
        return Ok(());
    };
    let (ranges, after) = rest.split_once(']').context("a bracket is left open")?;
    for range in ranges.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (numbers, width) = (first.parse::<u64>()?..=last.parse()?, first.len());
        ensure!(!numbers.is_empty(), "{range} runs backwards");
        for number in numbers {
            add(&format!("{head}{before}{number:0width$}"), after, names)?;
        }
    }
    Ok(())
}

#[test]
fn ranges_keep_their_zeros_and_multiply() {
    let names = expand("n[08-10,15],login,r[1-2]n[9-10]x").unwrap();
    assert_eq!(names.join(" "), "n08 n09 n10 n15 login r1n9x r1n10x r2n9x r2n10x");
    for wrong in ["n[1-", "n[3-1]", "n[a]", "n[1-99999999999]", "n[1-40]x[1-40]"] {
        assert!(expand(wrong).is_err(), "{wrong}");
    }
}
