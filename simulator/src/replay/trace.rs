//! Reading a job trace: the CSV of Microsoft's ITP traces, or what Slurm's `sacct` prints.

use std::collections::BTreeMap;

use jiff::civil::{DateTime, date};
use laneyard_api::document::{self, DocumentError};
use laneyard_api::limits::{LEASE, TRACE_BYTES, TRACE_JOBS};

const MOST_GPUS: u32 = 1 << 20;
/// The year 5000, in seconds.
const LATEST: f64 = 1e11;
const DELIMITERS: [u8; 4] = *b"|\t;,";
const WANTED: &str = "it needs the columns submission_time, duration and num_gpu, or those of \
                      `sacct -X -P -o JobID,Submit,Elapsed,Timelimit,AllocTRES`";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Job {
    pub(super) submitted: u64,
    pub(super) seconds: u64,
    pub(super) gpus: u32,
    /// How long it was allowed to run, if it had a limit.
    pub(super) limit: Option<u64>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Trace {
    /// By submission, and then as in the file.
    pub(super) jobs: Vec<Job>,
    pub(super) left_out: BTreeMap<&'static str, usize>,
}

type Row = (u64, Vec<String>);

impl Trace {
    pub fn read(bytes: &[u8]) -> Result<Self, DocumentError> {
        let whole = |cause: String| DocumentError { line: None, cause };
        if bytes.len() > TRACE_BYTES {
            return Err(whole(format!("it is larger than the limit of {} MiB", TRACE_BYTES >> 20)));
        }
        let text = document::text(bytes)?.replace("\r\n", "\n").replace('\r', "\n");
        let mut rows = rows(&text).filter(|(_, cells)| cells.iter().any(|it| !it.is_empty()));
        let (line, header) = rows.next().ok_or_else(|| whole("it is empty".into()))?;
        let columns =
            Columns::of(&header).ok_or(DocumentError { line: Some(line), cause: WANTED.into() })?;
        let mut trace = Self::default();
        // Files that have been joined repeat their header.
        for (line, cells) in rows.filter(|(_, cells)| *cells != header) {
            match columns.job(&cells).map_err(|cause| DocumentError { line: Some(line), cause })? {
                Ok(_) if trace.jobs.len() == TRACE_JOBS => {
                    return Err(whole(format!("its jobs are over the limit of {TRACE_JOBS}")));
                }
                Ok(job) => trace.jobs.push(job),
                Err(why) => *trace.left_out.entry(why).or_default() += 1,
            }
        }
        trace.jobs.sort_by_key(|job| job.submitted);
        Ok(trace)
    }
}

/// Without `-P`, sacct pads its columns and draws a line of dashes under each.
fn rows(text: &str) -> Box<dyn Iterator<Item = Row> + '_> {
    let is_rule = |line: &&str| line.contains('-') && line.chars().all(|c| c == '-' || c == ' ');
    let mut lines = text.lines().filter(|line| !line.trim().is_empty());
    let header = lines.next().unwrap_or_default();
    if let Some(rule) = lines.next().filter(is_rule) {
        let widths: Vec<_> = rule.split_inclusive("- ").map(str::len).collect();
        let cut = move |(line, number): (&str, u64)| {
            let mut rest = line.chars();
            let cell =
                |width: &usize| rest.by_ref().take(*width).collect::<String>().trim().to_owned();
            (number, widths.iter().map(cell).collect())
        };
        return Box::new(text.lines().zip(1..).filter(move |(line, _)| !is_rule(line)).map(cut));
    }
    let delimiter =
        DELIMITERS.into_iter().find(|it| header.as_bytes().contains(it)).unwrap_or(b',');
    let mut reader = csv::ReaderBuilder::new();
    // sacct quotes nothing, and a job's name may have a quotation mark.
    let has_quotes = delimiter != b'|' || header.starts_with('"');
    reader.has_headers(false).flexible(true).delimiter(delimiter).quoting(has_quotes);
    // With uneven rows allowed, text that is in memory can give no error.
    let records = reader.trim(csv::Trim::All).from_reader(text.as_bytes()).into_records().flatten();
    Box::new(records.map(|it| {
        (it.position().map_or(0, csv::Position::line), it.iter().map(str::to_owned).collect())
    }))
}

/// Each with its name, in lower case.
struct Columns {
    id: Option<usize>,
    submitted: (usize, &'static str),
    length: (usize, &'static str),
    gpus: (usize, &'static str),
    limit: Option<(usize, &'static str)>,
}

impl Columns {
    fn of(header: &[String]) -> Option<Self> {
        let find = |names: &[&'static str]| {
            names.iter().find_map(|name| {
                Some((header.iter().position(|it| it.eq_ignore_ascii_case(name))?, *name))
            })
        };
        Some(Self {
            id: find(&["jobid", "jobidraw"]).map(|(at, _)| at),
            submitted: find(&["submission_time", "submit"])?,
            length: find(&["duration", "elapsedraw", "elapsed"])?,
            gpus: find(&["num_gpu", "alloctres", "reqtres"])?,
            limit: find(&["timelimit", "timelimitraw"]),
        })
    }

    /// The inner error says why a sound row is no job to replay.
    fn job(&self, cells: &[String]) -> Result<Result<Job, &'static str>, String> {
        if self.id.and_then(|at| cells.get(at)).is_some_and(|id| id.contains('.')) {
            return Ok(Err("steps of other jobs"));
        }
        if cells.first().is_some_and(|it| it.eq_ignore_ascii_case("total")) {
            return Ok(Err("rows of totals"));
        }
        let read = |(at, name): (usize, &str),
                    parse: &dyn Fn(&str) -> Option<u64>,
                    wanted: &str| {
            let text = cells.get(at).ok_or_else(|| format!("there is no {name}"))?;
            if text.ends_with('+') {
                return Err(format!("sacct has cut {name} short; run it with -P"));
            }
            parse(text).ok_or_else(|| {
                format!("{name} is `{:.64}`, but must be {wanted}", text.escape_debug().to_string())
            })
        };
        let count = if self.gpus.1 == "num_gpu" { whole_number } else { gpus_in };
        let within = |text: &str| count(text).filter(|it| *it <= MOST_GPUS.into());
        let gpus = read(self.gpus, &within, &format!("a count of GPUs, up to {MOST_GPUS}"))?;
        let Some(gpus) = u32::try_from(gpus).ok().filter(|it| *it > 0) else {
            return Ok(Err("without GPUs"));
        };
        let submitted = match self.submitted.1 {
            "submit" => read(self.submitted, &slurm_moment, "a time such as 2026-01-31T09:30:00")?,
            _ => read(self.submitted, &moment, "seconds, or a time such as 2026-01-31T09:30:00")?,
        };
        let seconds = read(self.length, &length, "seconds or [DAYS-]HH:MM:SS, up to five years")?;
        if seconds == 0 && self.length.1 != "duration" {
            return Ok(Err("never run"));
        }
        // Words such as UNLIMITED are no limit. Without the column, the planner is told the truth.
        let limit =
            match self.limit.map(|(at, name)| (cells.get(at).and_then(|it| length(it)), name)) {
                Some((minutes, "timelimitraw")) => minutes.map(|it| it * 60),
                Some((limit, _)) => limit,
                None => Some(seconds),
            };
        Ok(Ok(Job { submitted, seconds, gpus, limit }))
    }
}

/// Rounded. A spreadsheet may have given it a decimal comma.
fn seconds(text: &str) -> Option<u64> {
    let number: f64 =
        text.replace(',', ".").parse().ok().filter(|it| (0.0..=LATEST).contains(it))?;
    Some(std::time::Duration::from_secs_f64(number + 0.5).as_secs())
}

fn whole_number(text: &str) -> Option<u64> {
    text.strip_suffix(".0").unwrap_or(text).parse().ok()
}

/// Only the gaps between times matter, so the zone does not.
fn moment(text: &str) -> Option<u64> {
    let since_1970 =
        || Some(text.parse::<DateTime>().ok()?.duration_since(date(1970, 1, 1).into()));
    seconds(text).or_else(|| since_1970()?.as_secs().try_into().ok())
}

/// Slurm can give seconds since 1970. A small number is a spreadsheet's count of days.
fn slurm_moment(text: &str) -> Option<u64> {
    moment(text).filter(|it| *it > 1_000_000 || text.contains('-'))
}

fn length(text: &str) -> Option<u64> {
    let clock = || {
        let (days, time) = text.split_once('-').unwrap_or(("0", text));
        let parts = time.split(':').map(|part| part.parse::<u32>().ok().map(u64::from));
        let parts = parts.collect::<Option<Vec<_>>>().filter(|it| matches!(it.len(), 2 | 3))?;
        let days = u64::from(days.parse::<u32>().ok()?);
        Some(days * 24 * 3600 + parts.into_iter().fold(0, |all, part| all * 60 + part))
    };
    seconds(text).or_else(clock).filter(|it| *it <= LEASE.as_secs())
}

/// Slurm gives the total as `gres/gpu`, and may give the same GPUs again by model.
fn gpus_in(resources: &str) -> Option<u64> {
    let (mut total, mut by_model) = (None, 0_u64);
    for pair in resources.split(',').filter(|it| !it.is_empty()) {
        match pair.split_once('=')? {
            ("gres/gpu", count) => total = Some(count.parse().ok()?),
            (name, count) if name.starts_with("gres/gpu:") => {
                by_model = by_model.checked_add(count.parse().ok()?)?
            }
            _ => {}
        }
    }
    total.or(Some(by_model))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ITP: &str = "job_id,submission_time,duration,num_gpu\nb,70,5,8\na,10,60,1\nc,70,1,0";
    const SACCT: &str = "JobID|JobName|Submit|Elapsed|Timelimit|AllocTRES
7|\"a|1970-01-01T00:00:10|1-00:01:00|2-00:00:00|cpu=4,gres/gpu:h100=2,gres/gpu=2,gres/gpumem=80G
7.batch|batch|1970-01-01T00:00:10|1-00:01:00||cpu=4,gres/gpu=2
8_1|b|1970-01-01T00:01:00|05:00|UNLIMITED|gres/gpu:a=1,gres/gpu:b=3
9|c|1970-01-01T00:01:00|00:00:09|10:00|cpu=1
10|d|1970-01-01T00:01:00|00:00:00|10:00|gres/gpu=1
";

    fn job(submitted: u64, seconds: u64, gpus: u32, limit: Option<u64>) -> Job {
        Job { submitted, seconds, gpus, limit }
    }

    #[test]
    fn a_csv_reads_the_same_however_it_is_saved() {
        let clean = Trace::read(ITP.as_bytes()).unwrap();
        assert_eq!(clean.jobs, [job(10, 60, 1, Some(60)), job(70, 5, 8, Some(5))]);
        let quoted =
            ITP.lines().map(|it| format!("\"{}\"\r\n", it.replace(',', "\",\""))).collect();
        let spreadsheet = format!("\u{feff}{}\n;;;\n", ITP.replace(',', ";").replace("60", "60,0"));
        assert_eq!(
            Trace::read(format!("{ITP}\nTotal,150,66,9").as_bytes()).unwrap().jobs,
            clean.jobs
        );
        for text in [quoted, spreadsheet, format!("\n{}", ITP.to_uppercase().replace(',', " \t"))] {
            assert_eq!(Trace::read(text.as_bytes()).as_ref(), Ok(&clean), "{text}");
        }
    }

    #[test]
    fn sacct_is_read_with_and_without_its_padding() {
        let trace = Trace::read(SACCT.as_bytes()).unwrap();
        assert_eq!(trace.jobs, [job(10, 86_460, 2, Some(172_800)), job(60, 300, 4, None)]);
        assert_eq!(
            trace.left_out,
            [("never run", 1), ("steps of other jobs", 1), ("without GPUs", 1)].into()
        );
        let quoted = SACCT.replace('"', "").replace('|', "\"|\"").replace('\n', "\"\n\"");
        assert_eq!(Trace::read(format!("\"{quoted}\"").as_bytes()).as_ref(), Ok(&trace));
        let in_days = Trace::read(SACCT.replace("1970-01-01T00:00:10", "46053.4").as_bytes());
        assert!(in_days.unwrap_err().to_string().starts_with("line 2: submit is `46053.4`"));
        let padded = |width: usize| {
            let pad = |cell: &str| match cell.len() {
                length if length > width => format!("{}+ ", &cell[..width - 1]),
                _ => format!("{cell:>width$} "),
            };
            let mut lines: Vec<String> =
                SACCT.lines().map(|it| it.split('|').map(pad).collect()).collect();
            lines.insert(1, pad(&"-".repeat(width)).repeat(6));
            Trace::read(lines.join("\n").as_bytes())
        };
        assert_eq!(padded(60), Ok(trace));
        assert_eq!(
            padded(20).unwrap_err().to_string(),
            "line 3: sacct has cut alloctres short; run it with -P"
        );
    }

    #[test]
    fn a_wrong_trace_gets_its_line_and_cause() {
        for (from, to, expected) in [
            ("num_gpu", "gpus", "line 1: it needs the columns"),
            (",60,", ",-60,", "line 3: duration is `-60`, but must be seconds"),
            (",60,1", ",60,1.5", "line 3: num_gpu is `1.5`, but must be a count"),
            (",70,5,8", ",NaN,5,8", "line 2: submission_time is `NaN`"),
            (",5,8", ",5", "line 2: there is no num_gpu"),
        ] {
            let error = Trace::read(ITP.replace(from, to).as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
