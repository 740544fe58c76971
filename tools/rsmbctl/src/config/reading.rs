// SPDX-License-Identifier: GPL-2.0

//! One pass over a configuration file, from its text to the shares that it defines.

use super::{
    options::{Global, Share},
    problem::Problems,
    settings::{Reader, Settings},
    syntax::{self, Dialect, Section},
    validate::Validator,
    value, Config, IPC,
};
use crate::{text, unix};
use std::path::Path;

const MAX_NETBIOS_NAME: usize = 15;

pub struct Reading {
    pub config: Config,
    pub problems: Problems,
    pub server: Settings,
    pub defaults: Settings,
    /// Whether the syntax and [global] are free of errors.
    pub is_sound: bool,
    pub shares: Vec<Definition>,
}

pub struct Definition {
    pub name: String,
    /// With what it copies, and without the defaults.
    pub own: Settings,
    pub is_sound: bool,
    pub is_printer: bool,
}

fn netbios_name(given: &str) -> String {
    let host = unix::host_name();
    let short: String = host
        .chars()
        .take_while(|&c| c != '.')
        .take(MAX_NETBIOS_NAME)
        .collect();
    text::upper(if given.is_empty() { &short } else { given })
}

impl Reading {
    pub fn new(path: &Path, text: &str, dialect: Dialect) -> Self {
        let mut problems = Problems::default();
        let mut sections = syntax::parse(path, text, dialect, &mut problems);
        let Section { place, entries, .. } = sections.remove(0);
        let (server, defaults) = Reader {
            dialect,
            problems: &mut problems,
        }
        .global(&entries);
        let mut global = Global::build(|name| server.value(name));
        global.netbios_name = netbios_name(&global.netbios_name);
        Validator {
            settings: &server,
            section: &place,
            problems: &mut problems,
        }
        .global(&mut global);

        let (config, is_sound) = (
            Config {
                global,
                shares: Vec::new(),
            },
            problems.errors() == 0,
        );
        let mut reading = Self {
            config,
            problems,
            server,
            defaults,
            is_sound,
            shares: Vec::new(),
        };
        if !sections
            .iter()
            .any(|section| text::same(&section.name, IPC))
        {
            sections.push(Section {
                name: IPC.into(),
                place: place.clone(),
                entries: Vec::new(),
            });
        }
        sections
            .into_iter()
            .for_each(|section| reading.define(section, dialect));
        if reading.shares.len() == 1 {
            reading
                .problems
                .warning(&place, "there is no share; add a [name] with a \"path\"");
        }
        reading
    }

    fn define(
        &mut self,
        Section {
            name,
            place,
            entries,
        }: Section,
        dialect: Dialect,
    ) {
        let mut problems = Problems::default();
        let own = Reader {
            dialect,
            problems: &mut problems,
        }
        .share(&entries);
        let own = self.with_copied(own, &mut problems);
        let settings = own.over(&self.defaults);
        let share = Share::build(|name| settings.value(name));
        let is_printer = share.printable || text::same(&name, "printers");
        if is_printer {
            problems.warning(
                &place,
                format!("[{name}] is not served, since rsmbd does not print"),
            );
        } else if share.available {
            let mut validator = Validator {
                settings: &settings,
                section: &place,
                problems: &mut problems,
            };
            validator.share(&name, &share, &self.config.global);
            let name = if text::same(&name, IPC) { IPC } else { &name };
            self.config.shares.push((name.into(), share));
        }
        self.shares.push(Definition {
            name,
            own,
            is_sound: problems.errors() == 0,
            is_printer,
        });
        self.problems.0.extend(problems.0);
    }

    fn with_copied(&self, mut own: Settings, problems: &mut Problems) -> Settings {
        let Some(copy) = own.0.remove("copy").filter(|copy| !copy.value.is_empty()) else {
            return own;
        };
        let name = value::unquote(&copy.value);
        match self
            .shares
            .iter()
            .find(|earlier| earlier.is_sound && text::same(&earlier.name, name))
        {
            Some(original) => return own.over(&original.own),
            None => problems.error(
                &copy.place,
                format!("[{name}] must come before this share, and have no errors"),
            ),
        }
        own
    }
}
