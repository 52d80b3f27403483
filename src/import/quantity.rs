//! nginx's sizes and times, as the gateway writes them.

use super::report::Report;
use super::syntax::Directive;

pub fn size(text: &str, directive: &Directive, report: &Report) -> String {
    let digits = text.trim_end_matches(|each: char| each.is_ascii_alphabetic());
    let units = [("", "B"), ("k", "KiB"), ("m", "MiB"), ("g", "GiB")];
    let unit = units.iter().find(|(letter, _)| text[digits.len()..].eq_ignore_ascii_case(letter));
    let size = digits.parse::<u64>().ok().zip(unit).map(|(number, (_, unit))| format!("{number}{unit}"));
    size.ok_or_else(|| report.refuse(directive, format!("{text:?} is not a size"))).unwrap_or_default()
}

pub fn time(text: &str, directive: &Directive, report: &Report) -> String {
    const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];
    let Some(total) = milliseconds(text) else {
        report.refuse(directive, format!("{text:?} is not a fixed length of time"));
        return String::new();
    };
    let (unit, length) = UNITS.into_iter().find(|(_, length)| total > 0 && total % length == 0).unwrap_or(("s", 1000));
    format!("{}{unit}", total / length)
}

fn milliseconds(text: &str) -> Option<u64> {
    let (mut rest, mut total) = (Some(text).filter(|text| !text.is_empty())?, 0u64);
    while !rest.is_empty() {
        let (digits, after) = rest.split_at(rest.find(|each: char| !each.is_ascii_digit()).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(|each: char| each.is_ascii_digit()).unwrap_or(after.len()));
        let length = match unit.trim() {
            "ms" => 1,
            "" | "s" => 1000,
            "m" => 60_000,
            "h" => 3_600_000,
            "d" => 86_400_000,
            "w" => 7 * 86_400_000,
            "M" => 30 * 86_400_000,
            "y" => 365 * 86_400_000,
            _ => return None,
        };
        (rest, total) = (after, total.checked_add(digits.parse::<u64>().ok()?.checked_mul(length)?)?);
    }
    Some(total)
}
