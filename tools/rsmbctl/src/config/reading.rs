// SPDX-License-Identifier: GPL-2.0

//! One pass over a configuration file, from its text to the shares that it defines.

use super::{
    dialect,
    options::{self, Global, Kind, Share},
    problem::{Place, Problems},
    settings::{Reader, Settings},
    syntax::{self, Dialect, Entry, Section},
    validate::Validator,
    value, Config, HOMES, IPC,
};
use crate::{text, unix};
use std::path::Path;

const MAX_NETBIOS_NAME: usize = 15;

/// The configuration that a file gives, with its problems and what an import needs to rewrite it.
pub struct ParsedFile {
    pub config: Config,
    pub problems: Problems,
    pub server: Settings,
    pub defaults: Settings,
    /// Whether the syntax and [global] are free of errors.
    pub is_sound: bool,
    pub shares: Vec<ShareSection>,
}

/// The section of one share, whether it is served or not.
pub struct ShareSection {
    pub name: String,
    pub place: Place,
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

/// Samba gives a share the defaults that stand above it, and rsmbd all of them.
fn refuse_late_defaults(name: &str, own: &Settings, later: &[Entry], problems: &mut Problems) {
    for entry in later {
        let is_the_servers = options::find(Global::SPECS, &entry.key).is_some();
        let Some((spec, _)) = options::find(Share::SPECS, &entry.key) else {
            continue;
        };
        let matters = spec.kind == Kind::Guard || dialect::can_give_access(spec.name());
        if matters && !is_the_servers && own.value(spec.name()).is_none() {
            let message = format!(
                "this default stands below [{name}], so Samba may not have applied it there; \
                 give that share its own \"{}\"",
                spec.name()
            );
            problems.error(&entry.place, message);
        }
    }
}

impl ParsedFile {
    pub fn new(path: &Path, text: &str, dialect: Dialect) -> Self {
        let mut problems = Problems::default();
        let mut sections = syntax::parse(path, text, dialect, &mut problems);
        let Section { place, entries, .. } = sections.remove(0);
        let (server, defaults) = Reader::new(dialect, &mut problems).global(&entries);
        let mut global = Global::build(|name| server.value(name));
        global.netbios_name = netbios_name(&global.netbios_name);
        let mut validator = Validator {
            settings: &server,
            section: &place,
            problems: &mut problems,
        };
        validator.global(&mut global);
        let lacks_keytab = !global.kerberos && validator.wants_kerberos(&global);
        let user_map = validator.user_map(&global);

        let mut reading = Self {
            config: Config {
                global,
                user_map,
                lacks_keytab,
                shares: Vec::new(),
            },
            is_sound: problems.errors() == 0,
            problems,
            server,
            defaults,
            shares: Vec::new(),
        };
        if !sections.iter().any(|it| text::same(&it.name, IPC)) {
            sections.push(Section {
                name: IPC.into(),
                place: place.clone(),
                entries: Vec::new(),
                earlier_globals: entries.len(),
            });
        }
        for section in sections {
            let later_globals = &entries[section.earlier_globals..];
            reading.define(section, later_globals, dialect);
        }
        reading.require_group_addresses();
        if reading.shares.len() == 1 {
            let message = "there is no share; add a [name] with a \"path\"";
            reading.problems.warning(&place, message);
        }
        reading
    }

    fn define(&mut self, section: Section, later_globals: &[Entry], dialect: Dialect) {
        let (name, place) = (section.name, section.place);
        let mut problems = Problems::default();
        let own = Reader::new(dialect, &mut problems).share(&section.entries);
        let mut own = self.with_copied(own, &mut problems);
        match dialect {
            Dialect::Native => {}
            Dialect::Samba => refuse_late_defaults(&name, &own, later_globals, &mut problems),
            Dialect::Ksmbd => self.follow_ksmbd(&name, &place, &mut own, &mut problems),
        }
        let settings = own.over(&self.defaults);
        let mut share = Share::build(|name| settings.value(name));
        // Samba only hides the stored ACLs of such a share, and goes on enforcing them.
        if !share.nt_acls && share.vfs_objects.has("acl_xattr") {
            share.nt_acls = true;
            if let Some(setting) = settings.0.get("nt acl support") {
                let message =
                    "\"nt acl support = no\" is ignored beside acl_xattr, so that stored \
                               ACLs stay in force; remove one of the two";
                problems.warning(&setting.place, message);
            }
        }
        let is_printer = share.printable || text::same(&name, "printers");
        if is_printer {
            let message = format!("[{name}] is not served, since rsmbd does not print");
            problems.warning(&place, message);
        } else if share.available {
            let mut validator = Validator {
                settings: &settings,
                section: &place,
                problems: &mut problems,
            };
            validator.share(&name, &share, &self.config);
            let name = if text::same(&name, IPC) { IPC } else { &name };
            self.config.shares.push((name.into(), share));
        }
        self.shares.push(ShareSection {
            name,
            place,
            own,
            is_sound: problems.errors() == 0,
            is_printer,
        });
        self.problems.0.extend(problems.0);
    }

    fn require_group_addresses(&mut self) {
        let groups = self.config.groups();
        for group in groups.iter().filter(|it| it.addresses.is_empty()) {
            let mut sections = self.shares.iter_mut();
            if let Some(first) = sections.find(|it| group.shares.contains(&it.name)) {
                let message = format!(
                    "the group {} has no address; add \"cluster addresses\" to one of its shares",
                    group.name
                );
                self.problems.error(&first.place, message);
                first.is_sound = false;
            }
        }
    }

    fn follow_ksmbd(&self, name: &str, place: &Place, own: &mut Settings, problems: &mut Problems) {
        // `read only` comes before `writable`, even if it is only the default from [global].
        let default = self.defaults.0.get("read only");
        let default = default.filter(|it| it.value == "yes");
        let both = default.zip(own.0.get("read only"));
        if both.is_some_and(|(default, own)| default.outranks(own)) {
            own.0.remove("read only");
        }
        if text::same(name, HOMES) && own.over(&self.defaults).value("path").is_none() {
            let message = "ksmbd did not serve [homes], and rsmbd would open each user's home";
            problems.error(place, message);
        }
    }

    fn with_copied(&self, mut own: Settings, problems: &mut Problems) -> Settings {
        let Some(copy) = own.0.remove("copy").filter(|copy| !copy.value.is_empty()) else {
            return own;
        };
        let name = value::unquote(&copy.value);
        let mut earlier = self.shares.iter();
        if let Some(original) = earlier.find(|it| it.is_sound && text::same(&it.name, name)) {
            return own.over(&original.own);
        }
        let message = format!("[{name}] must come before this share, and have no errors");
        problems.error(&copy.place, message);
        own
    }
}
