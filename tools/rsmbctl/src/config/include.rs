// SPDX-License-Identifier: GPL-2.0

//! The forms of `include` that name no single file.

use super::substitute;
use std::{fs, io::ErrorKind, path::Path};

/// Fails if a path with variables could stand for a file that exists. It would apply to some
/// clients only, and rsmbd has one configuration for all.
pub fn check_unused(path: &Path) -> Result<(), String> {
    let whole = path.to_string_lossy();
    let start = &whole[..whole.find('%').unwrap_or(whole.len())];
    let (directory, prefix) = start.rsplit_once('/').unwrap_or((".", start));
    let last = whole[start.len()..].split('/').next().unwrap_or_default();
    let marked = substitute::expand(last, |_| Some("/".into()));
    let suffix = marked.rsplit('/').next().unwrap_or_default();
    let entries = match fs::read_dir(format!("{directory}/")) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        entries => entries.map_err(|error| format!("cannot list {directory}: {error}"))?,
    };
    let mut names = entries
        .flatten()
        .map(|it| it.file_name().to_string_lossy().into_owned());
    let fits = |name: &String| {
        name.strip_prefix(prefix)
            .is_some_and(|it| it.ends_with(suffix))
    };
    match names.find(fits) {
        Some(name) => Err(format!("it may stand for {directory}/{name}")),
        None => Ok(()),
    }
}
