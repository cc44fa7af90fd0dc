//! The walk over XML that the hwloc and NCCL readers share.

use quick_xml::Reader;
use quick_xml::events::{BytesStart, Event};

use super::Format;
use super::evidence::Evidence;
use super::paste::label;

/// Real files nest about 20 deep.
const DEPTH: usize = 128;

pub(super) struct Element<'a>(BytesStart<'a>);

impl Element<'_> {
    pub(super) fn is(&self, name: &str) -> bool {
        self.0.name().as_ref() == name
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        let attribute = self.0.try_get_attribute(name).ok()??;
        Some(label(&quick_xml::escape::unescape(&attribute.value).ok()?))
    }
}

pub(super) trait Visitor: Default {
    const FORMAT: Format;
    const ROOT: &str;
    /// Why a whole document may still have no PCI function.
    const WITHOUT_DEVICES: &str;

    /// Called for each element, with what was made of those around it, from the outside in.
    fn visit(element: &Element, around: &mut [Self], evidence: &mut Evidence) -> Self;

    /// Called as it ends, or as the text does.
    fn leave(self, evidence: &mut Evidence);
}

/// Reads each document in the text that has the visitor's root element, as far as it goes.
pub(super) fn read<V: Visitor>(mut text: &str, evidence: &mut Evidence) {
    let opening = format!("<{} ", V::ROOT);
    let bare = format!("<{}>", V::ROOT);
    let is_root = |rest: &str| rest.starts_with(&opening) || rest.starts_with(&bare);
    while let Some((start, _)) = text.match_indices('<').find(|(at, _)| is_root(&text[*at..])) {
        text = &text[start..];
        let mut reader = Reader::from_str(text);
        let mut open = Vec::new();
        let is_whole = walk::<V>(&mut reader, &mut open, evidence).is_some();
        open.into_iter().rev().for_each(|unfinished| unfinished.leave(evidence));
        if is_whole {
            evidence.advise(V::WITHOUT_DEVICES);
        } else {
            let damage = format!("the {} is cut off or damaged", V::FORMAT);
            evidence.warn(format!("{damage}; devices after that point are missing"));
            evidence.advise(damage);
        }
        let end = usize::try_from(reader.buffer_position()).unwrap_or(usize::MAX);
        text = text.get(end.max(1)..).unwrap_or_default();
    }
}

fn walk<V: Visitor>(
    reader: &mut Reader<&[u8]>,
    open: &mut Vec<V>,
    evidence: &mut Evidence,
) -> Option<()> {
    reader.config_mut().expand_empty_elements = true;
    loop {
        match reader.read_event().ok()? {
            Event::Start(start) if open.len() < DEPTH => {
                let made = V::visit(&Element(start), open, evidence);
                open.push(made);
            }
            Event::Start(_) | Event::Eof => return None,
            Event::End(_) => {
                open.pop()?.leave(evidence);
                if open.is_empty() {
                    return Some(());
                }
            }
            _ => {}
        }
    }
}
