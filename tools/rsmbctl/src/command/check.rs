// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl check`.

use crate::config::Config;
use anyhow::{bail, Result};
use std::{
    io::{self, Write},
    path::Path,
};

pub fn check(path: &Path, is_verbose: bool) -> Result<()> {
    let (config, problems) = Config::examine(path)?;
    // What would be printed after an error is not what the file means.
    let printed = match problems.errors() {
        0 => write!(io::stdout(), "{config}"),
        _ => Ok(()),
    };
    if is_verbose {
        eprint!("{problems:#}");
    } else {
        eprint!("{problems}");
    }
    match problems.errors() {
        0 => Ok(printed?),
        count => bail!(
            "{} has {count} error(s), and the server will not start with it",
            path.display()
        ),
    }
}
