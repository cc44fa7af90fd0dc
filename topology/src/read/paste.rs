//! Undoes what terminals, editors and mail programs do to a command's output.

const TAB: &str = "        ";

/// The text with `\n` for line ends, plain spaces, no quoting and no control characters.
pub(super) fn clean(bytes: &[u8]) -> String {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let mut clean = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        // A terminal's recording ends its lines with two carriage returns.
        let ended = line.strip_suffix('\n').map(|line| line.trim_end_matches('\r'));
        for line in ended.unwrap_or(line).split('\r') {
            push_line(&mut clean, line);
            clean.push('\n');
        }
        if ended.is_none() {
            clean.pop();
        }
    }
    clean
}

fn push_line(clean: &mut String, line: &str) {
    let start = clean.len();
    for (number, cell) in line.split('\t').enumerate() {
        // Some editors turn the spaces of a drawing into tabs.
        if number > 0 {
            clean.push_str(&TAB[(clean.len() - start) % TAB.len()..]);
        }
        if cell.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            clean.push_str(cell);
        } else {
            clean.extend(anstream::adapter::strip_str(cell).flat_map(str::chars).filter_map(plain));
        }
    }
    let quoting = clean.len() - start - unquoted(&clean[start..]).len();
    clean.drain(start..start + quoting);
}

/// Text from a capture that is safe to print, and of a length that suits a name.
pub(super) fn label(text: &str) -> String {
    const MAX_CHARS: usize = 256;
    text.trim().chars().filter_map(plain).take(MAX_CHARS).collect()
}

fn plain(c: char) -> Option<char> {
    match c {
        _ if c.is_whitespace() => Some(' '),
        '\u{2010}'..='\u{2015}' | '\u{2212}' => Some('-'),
        // These have no width, and some turn the text around them backwards.
        '\u{200b}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2060}'..='\u{2069}' => None,
        '\u{feff}' => None,
        _ => Some(c).filter(|c| !c.is_control()),
    }
}

fn unquoted(mut line: &str) -> &str {
    while let Some(rest) = line.trim_start().strip_prefix('>') {
        line = rest;
    }
    line
}

/// Whether one command's output has ended here, or part of it was left out: a prompt, a fence, a
/// heading, grep's separator or an ellipsis.
pub(super) fn is_break(line: &str) -> bool {
    const STARTS: [&str; 12] =
        ["$", "#", "%", "==>", "```", "~~~", "--", "...", "…", "[...", "<snip", "[snip"];
    let is_prompt = line.split_once('@').is_some_and(|(user, rest)| {
        !user.contains(':') && (rest.contains(['$', '#', '%']) || rest.contains('>'))
    });
    is_prompt || STARTS.iter().any(|start| line.starts_with(start))
}

/// A number written with exactly this many hexadecimal digits, so that one cut short is refused.
pub(super) fn hex<T: TryFrom<u32>>(text: &str, digits: usize) -> Option<T> {
    let is_whole = text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u32::from_str_radix(text, 16).ok().filter(|_| is_whole)?.try_into().ok()
}

/// What follows `start`, up to the next `end` or the end of the text.
pub(super) fn between<'a>(text: &'a str, start: &str, end: &[char]) -> Option<&'a str> {
    text.split_once(start)?.1.split(end).next()
}
