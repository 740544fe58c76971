// SPDX-License-Identifier: GPL-2.0

//! Rewrites another server's configuration so that it means the same to us.

use super::{
    differences, hosts,
    problem::Problems,
    reading::ShareSection,
    settings::{Setting, Settings},
    share_acl::ShareAcl,
    syntax::Dialect,
    value::Words,
    write_section, Config, ParsedFile, Share, Value, IPC,
};
use crate::text;
use anyhow::{bail, Result};
use std::{
    fmt::Write,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{self, Path},
};

/// Where ksmbd differs from our defaults in what it stores, or is stricter.
const KSMBD_DEFAULTS: [(&str, &str); 3] = [
    ("follow symlinks", "no"),
    ("server min protocol", "SMB2_10"),
    ("streams format", "ksmbd"),
];

/// A configuration of Samba or ksmbd that has been read, and can be written as ours.
pub struct Conversion {
    reading: ParsedFile,
    dialect: Dialect,
}

/// The report has said what is missed without a module, so the new file need not say it again.
fn without_absent_modules(list: &str) -> String {
    let Ok(mut modules) = Words::parse(list) else {
        return list.into();
    };
    modules.0.retain(|it| differences::of_module(it).is_none());
    modules.show()
}

fn in_file_order(settings: &Settings) -> Vec<(&'static str, String)> {
    let mut all: Vec<_> = settings.0.iter().collect();
    all.sort_by_key(|(_, setting)| &setting.place);
    all.into_iter()
        .map(|(&name, setting)| match name {
            "vfs objects" => (name, without_absent_modules(&setting.value)),
            _ => (name, setting.value.clone()),
        })
        .collect()
}

impl Conversion {
    pub fn new(path: &Path, source: &str, dialect: Dialect) -> Result<Self> {
        let mut reading = ParsedFile::new(path, source, dialect);
        if !reading.is_sound {
            bail!(
                "{}nothing was imported: without these lines, every share might be more open \
                 than it was; mend them in a copy of the file, and name that with --from",
                reading.problems
            );
        }
        let map = &reading.config.global.username_map;
        if let Some(setting) = reading
            .server
            .0
            .get_mut("username map")
            .filter(|_| !map.is_empty())
        {
            let whole = path::absolute(setting.place.file.with_file_name(map))?;
            setting.value = whole.display().to_string().show();
        }
        Ok(Self { reading, dialect })
    }

    pub fn config(&self) -> &Config {
        &self.reading.config
    }

    pub fn problems(&self) -> &Problems {
        &self.reading.problems
    }

    /// The sections that are written, whether they are available or not.
    pub fn shares(&self) -> impl Iterator<Item = &str> {
        let shares = self.reading.shares.iter().filter(|it| !it.is_printer);
        shares.map(|share| share.name.as_str())
    }

    /// Shares with errors. They are written with `available = no`.
    pub fn withheld(&self) -> impl Iterator<Item = &str> {
        let shares = self.reading.shares.iter().filter(|it| !it.is_sound);
        shares.map(|share| share.name.as_str())
    }

    pub fn set_acl(&mut self, name: &str, acl: &ShareAcl) {
        let mut shares = self.reading.shares.iter_mut();
        if let Some(share) = shares.find(|share| text::same(&share.name, name)) {
            let setting = Setting::new(acl.show(), share.place.clone());
            share.own.0.insert("share acl", setting);
        }
    }

    /// Adds a problem to a share. An error withholds it.
    pub fn report(&mut self, name: &str, is_error: bool, message: String) {
        let mut shares = self.reading.shares.iter_mut();
        if let Some(share) = shares.find(|share| text::same(&share.name, name)) {
            share.is_sound &= !is_error;
            self.reading.problems.add(&share.place, is_error, message);
        }
    }

    /// Samba gives a share the `hosts deny` of [global]. That differs from our two checks only
    /// for loopback, which a `hosts allow` that stands alone lets in.
    fn has_to_deny_loopback(&self, share: &ShareSection) -> bool {
        let own = Share::build(|name| share.own.value(name));
        let inherited = &self.config().global.hosts_deny;
        let loopback: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        let is_denied = |address| !hosts::admit(&own.hosts_allow, inherited, address);
        share
            .own
            .value("hosts allow")
            .is_some_and(|it| !it.is_empty())
            && share.own.value("hosts deny").is_none()
            && loopback.into_iter().any(is_denied)
    }

    pub fn text(&self) -> Result<String> {
        let reading = &self.reading;
        let mut text =
            String::from("# Written by `rsmbctl import`. What it left out or noticed:\n");
        for problem in &reading.problems.0 {
            writeln!(text, "#   {problem}")?;
        }
        // Written in [global], the default of this option would become the server's own limit.
        let (mut defaults, mut handed_down) = (reading.defaults.clone(), Settings::default());
        handed_down
            .0
            .extend(defaults.0.remove_entry("max connections"));
        let mut global = [in_file_order(&reading.server), in_file_order(&defaults)].concat();
        for (name, value) in KSMBD_DEFAULTS {
            if self.dialect == Dialect::Ksmbd && global.iter().all(|(given, _)| *given != name) {
                global.push((name, value.into()));
            }
        }
        writeln!(text)?;
        write_section(&mut text, "global", global)?;

        for share in &reading.shares {
            let mut options = in_file_order(&share.own.over(&handed_down));
            if self.has_to_deny_loopback(share) {
                options.push(("hosts deny", "ALL".into()));
            }
            if !share.is_sound {
                options.retain(|(name, _)| *name != "available");
                options.insert(0, ("available", "no".into()));
            }
            if !share.is_printer && (!options.is_empty() || share.name != IPC) {
                write_section(&mut text, &share.name, options)?;
            }
        }
        Ok(text)
    }
}
