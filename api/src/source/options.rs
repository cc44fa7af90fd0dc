//! The options that each kind of source takes. None can run a program, undo `nosuid` or `nodev`, or
//! hold a secret.

use std::collections::BTreeMap;

use super::SourceKind;
use crate::limits::TEXT_BYTES;
use crate::text::{did_you_mean, list, quote};

#[derive(Clone, Copy)]
enum Takes {
    Flag,
    Number,
    Word,
    OneOf(&'static [&'static str]),
}
use Takes::{Flag, Number, OneOf, Word};

type Options = &'static [(&'static str, Takes)];

/// Those that its client takes as they are, and those that Laneyard reads itself.
fn known(kind: SourceKind) -> (Options, Options) {
    match kind {
        SourceKind::Nvmeof => (
            &[
                ("ctrl_loss_tmo", Number),
                ("data_digest", Flag),
                ("hdr_digest", Flag),
                ("host_iface", Word),
                ("host_traddr", Word),
                ("keep_alive_tmo", Number),
                ("nr_io_queues", Number),
                ("queue_size", Number),
                ("reconnect_delay", Number),
                ("tos", Number),
            ],
            &[("namespace", Number)],
        ),
        SourceKind::Nfs => (
            &[
                ("actimeo", Number),
                ("lookupcache", OneOf(&["all", "none", "positive"])),
                ("max_connect", Number),
                ("mountport", Number),
                ("nconnect", Number),
                ("noac", Flag),
                ("nocto", Flag),
                ("nolock", Flag),
                ("noresvport", Flag),
                ("port", Number),
                ("retrans", Number),
                ("rsize", Number),
                ("sec", OneOf(&["sys", "krb5", "krb5i", "krb5p"])),
                ("timeo", Number),
                ("trunkdiscovery", Flag),
                ("vers", OneOf(&["3", "4", "4.0", "4.1", "4.2"])),
                ("wsize", Number),
                // VAST's own client has these.
                ("localports", Word),
                ("remoteports", Word),
                ("spread_reads", Flag),
                ("spread_writes", Flag),
            ],
            &[("pnfs", Flag)],
        ),
        SourceKind::Lustre => (
            &[
                ("flock", Flag),
                ("lazystatfs", Flag),
                ("localflock", Flag),
                ("network", Word),
                ("nochecksum", Flag),
                ("noflock", Flag),
                ("user_xattr", Flag),
            ],
            &[],
        ),
        SourceKind::Weka => (
            &[
                ("acl", Flag),
                ("dentry_max_age_negative", Number),
                ("dentry_max_age_positive", Number),
                ("forcedirect", Flag),
                ("memory_mb", Number),
                ("mgmt_ip", Word),
                ("net", Word),
                ("num_cores", Number),
                ("readahead_kb", Number),
                ("readcache", Flag),
                ("sync_on_close", Flag),
                ("writecache", Flag),
            ],
            &[],
        ),
        SourceKind::ThreeFs => (&[], &[]),
        SourceKind::S3 => {
            (&[], &[("access_key", Word), ("ca", Word), ("region", Word), ("virtual_host", Flag)])
        }
    }
}

pub(super) fn for_client(kind: SourceKind, name: &str, value: &str) -> Option<String> {
    match known(kind).0.iter().find(|(known, _)| *known == name)? {
        (_, Flag) => Some(name.to_owned()),
        _ => Some(format!("{name}={value}")),
    }
}

/// Drops the flags that are off.
pub(super) fn check(
    kind: SourceKind,
    given: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, String> {
    let (theirs, ours) = known(kind);
    let (all, mut options) = ([theirs, ours].concat(), BTreeMap::new());
    for (name, value) in &given {
        let Some((_, takes)) = all.iter().find(|(known, _)| known == name) else {
            let names = || all.iter().map(|(name, _)| *name);
            let hint = match did_you_mean(name, names()) {
                _ if kind == SourceKind::Nfs && ["soft", "hard"].contains(&name.as_str()) => {
                    "; it is always `hard`, since a soft mount can lose writes".to_owned()
                }
                _ if all.is_empty() => "; it takes none".to_owned(),
                none if none.is_empty() => format!("; it takes {}", list(names())),
                hint => hint,
            };
            return Err(format!("{kind} takes no option {}{hint}", quote(name)));
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-:/~+$".contains(c);
        let (value, wanted) = match (takes, value.trim()) {
            (Flag, off) if off.eq_ignore_ascii_case("false") => continue,
            (Flag, on) => {
                (on.eq_ignore_ascii_case("true").then_some("true"), "true or false".into())
            }
            (Number, it) => (it.parse::<i32>().ok().map(|_| it), "a whole number".into()),
            (Word, it) => (
                Some(it)
                    .filter(|it| (1..=TEXT_BYTES).contains(&it.len()) && it.chars().all(is_plain)),
                format!("up to {TEXT_BYTES} letters, digits and . _ - : / ~ + $"),
            ),
            (OneOf(words), it) => {
                (words.contains(&it).then_some(it), format!("one of {}", list(*words)))
            }
        };
        let value = value.ok_or_else(|| format!("the option `{name}` must be {wanted}"))?;
        options.insert(name.clone(), value.to_owned());
    }
    Ok(options)
}
