// SPDX-License-Identifier: GPL-2.0

//! Rewrites another server's configuration so that it means the same to us.

use super::{
    problem::Problems, settings::Settings, syntax::Dialect, write_section, Config, Reading,
};
use anyhow::{bail, Result};
use std::{fmt::Write, path::Path};

pub struct Converted {
    pub text: String,
    pub problems: Problems,
    /// Shares with errors. They are written with `available = no`.
    pub withheld: Vec<String>,
    pub config: Config,
}

fn in_file_order(settings: &Settings) -> Vec<(&'static str, String)> {
    let mut all: Vec<_> = settings.0.iter().collect();
    all.sort_by_key(|(_, setting)| &setting.place);
    all.into_iter()
        .map(|(name, setting)| (*name, setting.value.clone()))
        .collect()
}

pub fn convert(path: &Path, source: &str, dialect: Dialect) -> Result<Converted> {
    let reading = Reading::new(path, source, dialect);
    if !reading.is_sound {
        bail!(
            "{}nothing was imported: without these lines, every share might be more open than it \
             was; mend them in a copy of the file, and name that with --from",
            reading.problems
        );
    }
    let mut text = String::from("# Written by `rsmbctl import`. What it left out or noticed:\n");
    for problem in &reading.problems.0 {
        writeln!(text, "#   {problem}")?;
    }
    // Written in [global], the default of this option would become the server's own limit.
    let (mut defaults, mut handed_down) = (reading.defaults.clone(), Settings::default());
    handed_down
        .0
        .extend(defaults.0.remove_entry("max connections"));
    let mut global = [in_file_order(&reading.server), in_file_order(&defaults)].concat();
    if dialect == Dialect::Ksmbd && reading.defaults.value("streams format").is_none() {
        global.push(("streams format", "ksmbd".into()));
    }
    writeln!(text)?;
    write_section(&mut text, "global", global)?;

    let mut withheld = Vec::new();
    for share in &reading.shares {
        let mut options = in_file_order(&share.own.over(&handed_down));
        if !share.is_sound {
            options.retain(|(name, _)| *name != "available");
            options.insert(0, ("available", "no".into()));
            withheld.push(share.name.clone());
        }
        if !share.is_printer && (!options.is_empty() || share.name != super::IPC) {
            write_section(&mut text, &share.name, options)?;
        }
    }
    Ok(Converted {
        text,
        problems: reading.problems,
        withheld,
        config: reading.config,
    })
}
