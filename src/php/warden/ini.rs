//! Writes lines of a PHP ini file.

use std::path::Path;

/// As in php-fpm, a pool adds to these lists, and cannot take from them.
pub const ADDITIVE: [&str; 2] = ["disable_functions", "disable_classes"];

pub fn section(folder: &Path) -> String {
    format!("[PATH={}]\n", quote(&folder.to_string_lossy()))
}

/// Switches and expressions such as `E_ALL & ~8192` mean something only without quotes.
pub fn line(name: &str, value: &str) -> String {
    if ADDITIVE.contains(&name) {
        // `${name}` is the value so far.
        return format!("{name} = ${{{name}}}{}\n", quote(&format!(",{value}")));
    }
    let is_switch = ["on", "off", "true", "false", "yes", "no"].iter().any(|word| value.eq_ignore_ascii_case(word));
    // With no constant in it, as in `!123`, a value of any other setting is more likely text.
    let is_computed = (value.contains('_') || name == "error_reporting") && is_expression(value);
    format!("{name} = {}\n", if is_switch || is_computed { value.trim().into() } else { quote(value) })
}

fn quote(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('$', "\\$"))
}

/// It must be well formed: at a syntax error PHP stops reading the file, and the locks come last.
fn is_expression(text: &str) -> bool {
    let mut depth = 0_usize;
    for term in text.split(['&', '|', '^']) {
        let opened = term.trim_start_matches([' ', '(', '~', '!']);
        let operand = opened.trim_end_matches([' ', ')']);
        match (depth + term.matches('(').count()).checked_sub(term.matches(')').count()) {
            Some(left) if is_operand(operand) => depth = left,
            _ => return false,
        }
    }
    depth == 0
}

/// A whole number, or a constant. The `_` tells that from a keyword, such as `NONE`.
fn is_operand(text: &str) -> bool {
    let is_constant = text.starts_with(|first: char| first.is_ascii_uppercase())
        && text.contains('_')
        && text.bytes().all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit() || byte == b'_');
    is_constant || text.parse::<i64>().is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_well_formed_expression_goes_unquoted() {
        for text in ["E_ALL", "E_ALL & ~8192", "E_ALL&~(E_NOTICE | 2)", "-1 ^ 8", "!(( 1 ))"] {
            assert_eq!(line("error_reporting", text), format!("error_reporting = {text}\n"));
        }
        for text in ["", "E_ALL &", "E_ALL && 1", "(E_ALL", "1) | (2", "E_ALL E_NOTICE", "E_ALL | NONE", "E_ALL\n"] {
            assert_eq!(line("error_reporting", text), format!("error_reporting = \"{text}\"\n"));
        }
    }
}
