// SPDX-License-Identifier: GPL-2.0

//! Decides what each entry of a section means.

use super::{
    foreign,
    options::{self, Global, Kind, Share, Spec},
    problem::{Place, Problems},
    syntax::{fold_key, Dialect, Entry},
    value::{Parsed, Value},
};
use std::{collections::BTreeMap, path::Path};

/// The value that a section gives an option.
#[derive(Clone)]
pub struct Setting {
    pub value: String,
    pub place: Place,
    /// Under ksmbd's rules, the lowest rank wins.
    rank: usize,
}

impl Setting {
    pub fn new(value: String, place: Place) -> Self {
        let rank = 0;
        Self { value, place, rank }
    }

    pub fn outranks(&self, other: &Self) -> bool {
        self.rank < other.rank
    }
}

/// The options that a section gives, by their usual names.
#[derive(Clone, Default)]
pub struct Settings(pub BTreeMap<&'static str, Setting>);

impl Settings {
    pub fn value(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|setting| setting.value.as_str())
    }

    /// These settings, with `defaults` for what they leave open.
    pub fn over(&self, defaults: &Self) -> Self {
        let mut all = defaults.clone();
        all.0.extend(self.0.clone());
        all
    }
}

/// Turns entries into settings, by the rules of one dialect.
pub struct Reader<'a> {
    dialect: Dialect,
    problems: &'a mut Problems,
}

impl<'a> Reader<'a> {
    pub fn new(dialect: Dialect, problems: &'a mut Problems) -> Self {
        Self { dialect, problems }
    }

    /// The server's settings, and the defaults of all shares.
    pub fn global(&mut self, entries: &[Entry]) -> (Settings, Settings) {
        let (mut server, mut shares) = Default::default();
        for entry in entries {
            // In [global], ksmbd means the server's limit by this, and Samba each share's.
            if self.dialect == Dialect::Samba && fold_key(&entry.key) == "maxconnections" {
                self.take(entry, Share::SPECS, &mut shares);
            } else if !self.take(entry, Global::SPECS, &mut server)
                && !self.take(entry, Share::SPECS, &mut shares)
            {
                self.foreign(entry);
            }
        }
        (server, shares)
    }

    pub fn share(&mut self, entries: &[Entry]) -> Settings {
        let mut settings = Settings::default();
        for entry in entries {
            if self.take(entry, Share::SPECS, &mut settings) {
                continue;
            }
            let Some((spec, _)) = options::find(Global::SPECS, &entry.key) else {
                self.foreign(entry);
                continue;
            };
            let message = format!(
                "\"{}\" has no effect in a share; move it to [global]",
                entry.key
            );
            self.problems
                .add(&entry.place, spec.kind == Kind::Guard, message);
        }
        settings
    }

    fn foreign(&mut self, entry: &Entry) {
        let (severity, message) = foreign::judge(&entry.key, &entry.value, self.dialect);
        self.problems.report(&entry.place, severity, message);
    }

    /// Returns whether the entry is one of `specs`.
    fn take(&mut self, entry: &Entry, specs: &'static [Spec], settings: &mut Settings) -> bool {
        let Some((spec, rank)) = options::find(specs, &entry.key) else {
            return false;
        };
        if self.dialect.overlooks(entry, spec) {
            let key = &entry.key;
            let message = format!("\"{key}\" had no effect on the old server, and is left out");
            self.problems.warning(&entry.place, message);
            return true;
        }
        let inverted = spec.names[rank].starts_with('!');
        match self.normalize(entry, spec, inverted) {
            Ok(None) => {}
            Ok(Some(value)) => {
                let place = entry.place.clone();
                self.insert(spec, Setting { value, place, rank }, settings);
            }
            Err(advice) => {
                let message = format!("\"{} = {}\" is not valid: {advice}", entry.key, entry.value);
                self.problems.error(&entry.place, message);
            }
        }
        true
    }

    fn normalize(&self, entry: &Entry, spec: &Spec, inverted: bool) -> Parsed<Option<String>> {
        let mut text = entry.value.clone();
        match (self.dialect, &entry.uncut) {
            // ksmbd's own example leaves options empty to mean their defaults.
            (Dialect::Ksmbd, _) if text.is_empty() => return Ok(None),
            (dialect, _) if dialect.reads_as_no(entry, spec, inverted) => text = "no".into(),
            (Dialect::Ksmbd, _) => text = text.replace('%', "%%"),
            (_, Some(uncut))
                if spec.kind == Kind::Text
                    && (!text.ends_with('"') || spec.name() == "root preexec") =>
            {
                text.clone_from(uncut);
            }
            (_, Some(uncut)) if may_be_meant_whole(spec, &text, uncut) => {
                return Err(format!(
                    "ksmbd would end it there, but Samba would read \"{uncut}\"; put the value \
                     in double quotes"
                ));
            }
            _ => {}
        }
        if text.is_empty() && (spec.normalize)("").is_err() {
            // With no value, `read only` is still as closed as it can be.
            let is_safe = spec.kind != Kind::Guard || spec.name() == "read only";
            if is_safe {
                return Ok((spec.name() == "read only" && !inverted).then(|| spec.default.into()));
            }
        }
        if inverted {
            text = (!bool::parse(&text)?).show();
        }
        // It is ksmbd's default, and Samba does not obey it for SMB 2.
        let is_imported = self.dialect != Dialect::Native;
        if is_imported && spec.name() == "server signing" && bool::parse(&text) == Ok(false) {
            text = spec.default.into();
        }
        (spec.normalize)(&text).map(Some)
    }

    fn insert(&mut self, spec: &Spec, new: Setting, settings: &mut Settings) {
        let name = spec.name();
        if let Some(old) = settings.0.get(name).filter(|old| old.value != new.value) {
            let conflict = format!(
                "\"{name}\" is \"{}\" here but \"{}\" at {}",
                new.value, old.value, old.place
            );
            if self.dialect == Dialect::Ksmbd && old.rank <= new.rank {
                return self
                    .problems
                    .warning(&new.place, format!("{conflict}, which counts"));
            }
            if self.dialect == Dialect::Native && spec.kind == Kind::Guard {
                let advice = "ksmbd would take the first and Samba the last, so remove one";
                self.problems
                    .error(&new.place, format!("{conflict}; {advice}"));
            } else {
                self.problems
                    .warning(&new.place, format!("{conflict}; this line counts"));
            }
        }
        settings.0.insert(name, new);
    }
}

/// Whether what looks like a comment may be the rest of a file name.
fn may_be_meant_whole(spec: &Spec, cut: &str, uncut: &str) -> bool {
    match spec.name() {
        _ if cut.ends_with('"') => false,
        "path" | "root directory" => Path::new(uncut).exists(),
        "veto files" => !cut.ends_with('/') || uncut.ends_with('/'),
        _ => false,
    }
}
