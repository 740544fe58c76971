// SPDX-License-Identifier: GPL-2.0

//! The two ways in which a password gets in. Arguments are none, since all users can see those.

use crate::text;
use anyhow::{Context, Result};
use std::io;

pub fn from_stdin() -> Result<String> {
    let mut line = String::new();
    io::stdin()
        .read_line(&mut line)
        .context("cannot read a line of UTF-8 from standard input")?;
    Ok(text::decode(line.as_bytes()).trim_end_matches('\n').into())
}

pub fn ask(prompt: &str) -> Result<String> {
    rpassword::prompt_password(prompt)
        .context("cannot ask for the password here (use --password-stdin)")
}
