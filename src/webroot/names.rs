//! The names of files that are never sent: dotfiles and source code.

use super::step_ends;

/// In any case, and with anything after them (`a.PHP5`, `a.php.bak`, `a.php~`), whatever a pool runs.
const SOURCE_EXTENSIONS: &[&str] = &["php", "phps", "pht", "phtml", "phar", "inc"];
/// Endings that no copy of a script is given, as in `jquery.inc.js`. Not `html`: coverage reports are `a.php.html`.
const ASSET_EXTENSIONS: &[&str] = &[
    "js", "mjs", "css", "map", "wasm", "png", "jpg", "jpeg", "gif", "webp", "avif", "svg", "ico", "bmp", "woff",
    "woff2", "ttf", "otf", "eot", "mp3", "mp4", "ogg", "wav", "webm", "pdf",
];

/// The path up to the end of its first step that starts with a dot, other than a first `/.well-known`.
pub fn hidden_part(path: &[u8]) -> Option<&[u8]> {
    let mut parts = step_ends(path).map(|end| &path[..end]);
    parts.find(|&part| last_step(part).starts_with(b".") && part != b"/.well-known")
}

pub fn is_source(path: &[u8], script_extensions: &[String]) -> bool {
    let is_of_source = |extension: &[u8]| {
        let letters = extension.split(|byte| !byte.is_ascii_alphabetic()).next().unwrap_or(extension);
        let mut known = SOURCE_EXTENSIONS.iter().copied().chain(script_extensions.iter().map(String::as_str));
        known.any(|known| [letters, extension].iter().any(|text| text.eq_ignore_ascii_case(known.as_bytes())))
    };
    let mut extensions = last_step(path).split(|&byte| byte == b'.').skip(1);
    let Some(last) = extensions.clone().last() else { return false };
    let is_asset = ASSET_EXTENSIONS.iter().any(|asset| last.eq_ignore_ascii_case(asset.as_bytes()));
    if is_asset { is_of_source(last) } else { extensions.any(is_of_source) }
}

fn last_step(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}
