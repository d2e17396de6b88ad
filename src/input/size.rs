//! Amounts of memory, as batch systems and people write them.

use super::time::number;

const PREFIXES: &str = "KMGTP";
/// PBS also counts in words.
const BYTES_PER_WORD: f64 = 8.0;

/// A size such as `512M`, `2 GiB` or `4096b`, in `unit` if it has none.
pub(crate) fn gibibytes(text: &str, unit: char) -> Option<f64> {
    let text = text.to_ascii_uppercase();
    let amount = text.trim_end_matches(|letter: char| letter.is_ascii_alphabetic());
    let suffix = if amount.len() == text.len() { &unit.to_string() } else { &text[amount.len()..] };
    let power = PREFIXES.find(&suffix[..1]).map_or(0, |place| place + 1);
    let bytes = match &suffix[power.min(1)..] {
        "B" | "BYTES" => 1.0,
        "" | "I" | "IB" if power > 0 => 1.0,
        "W" => BYTES_PER_WORD,
        _ => return None,
    };
    Some(number(amount.trim())? * bytes * 1024f64.powi(power as i32 - 3))
}
