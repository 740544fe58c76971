// SPDX-License-Identifier: GPL-2.0

//! Turns smb.conf text into sections of entries.

use super::{
    include, options,
    problem::{Place, Problems, Severity},
    value::unquote,
};
use crate::{samba::Samba, text};
use std::{collections::HashMap, path::Path, sync::Arc};

const MAX_INCLUDE_DEPTH: usize = 16;
/// What `include` calls the configuration that Samba keeps in a database.
const REGISTRY: &str = "registry";
const COMMENT: [char; 2] = [';', '#'];

/// Whose rules apply where ksmbd and Samba read the same text differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Native,
    Ksmbd,
    Samba,
}

/// One `key = value` line.
#[derive(Clone)]
pub struct Entry {
    pub key: String,
    pub value: String,
    /// The value with the comment behind it, if there is one.
    pub uncut: Option<String>,
    pub place: Place,
}

/// The entries under one `[name]`.
pub struct Section {
    pub name: String,
    pub place: Place,
    pub entries: Vec<Entry>,
    /// How many entries [global] had when this section began.
    pub earlier_globals: usize,
}

/// Keys are compared without regard to case, spacing or punctuation between words.
pub fn folded(key: &str) -> impl Iterator<Item = char> + '_ {
    let kept = key
        .chars()
        .filter(|&c| !c.is_whitespace() && c != '_' && c != '-');
    kept.map(|c| c.to_ascii_lowercase())
}

pub fn fold_key(key: &str) -> String {
    folded(key).collect()
}

/// The first section is always [global]. Sections of the same name are joined.
pub fn parse(path: &Path, text: &str, dialect: Dialect, problems: &mut Problems) -> Vec<Section> {
    let place = Place {
        file: path.into(),
        line: 1,
    };
    let global = Section {
        name: "global".into(),
        place,
        entries: Vec::new(),
        earlier_globals: 0,
    };
    let mut parser = Parser {
        dialect,
        sections: vec![global],
        indexes: [("GLOBAL".into(), 0), ("GLOBALS".into(), 0)].into(),
        current: 0,
        files: Vec::new(),
        problems,
    };
    parser.file(path, text);
    parser.sections
}

/// The state of reading a file and those that it includes.
struct Parser<'a> {
    dialect: Dialect,
    sections: Vec<Section>,
    /// Of `sections`, by their names in upper case.
    indexes: HashMap<String, usize>,
    current: usize,
    /// The files that are being read, outermost first.
    files: Vec<Arc<Path>>,
    problems: &'a mut Problems,
}

impl Parser<'_> {
    fn file(&mut self, path: &Path, text: &str) {
        let file = Arc::<Path>::from(path);
        self.files.push(file.clone());
        let mut lines = text.lines().zip(1..);
        while let Some((line, number)) = lines.next() {
            let place = Place {
                file: file.clone(),
                line: number,
            };
            let mut line = line.trim().to_string();
            if line.is_empty() || line.starts_with(COMMENT) {
                continue;
            }
            while self.dialect != Dialect::Ksmbd && line.ends_with('\\') {
                line.pop();
                let next = lines.next().map_or("", |(next, _)| next);
                if starts_anew(next.trim()) {
                    let message = "the \\ at the end swallows the next line, which looks like a \
                                   line of its own; remove the \\";
                    self.problems.error(&place, message);
                }
                line = join(&line, next);
            }
            if let Err(message) = self.line(line.trim(), &place) {
                self.problems.error(&place, message);
            }
        }
        self.files.pop();
    }

    fn line(&mut self, line: &str, place: &Place) -> Result<(), String> {
        let cut = self.without_comment(line);
        text::check_line(cut)?;
        if let Some(header) = line.strip_prefix('[') {
            return self.header(header, place);
        }
        let (key, value) = cut
            .split_once('=')
            .filter(|(key, _)| !key.is_empty())
            .ok_or_else(|| {
                format!(
                    "\"{line}\" is neither `option = value` nor `[section]`; \
                                    if it is a comment, start it with #"
                )
            })?;
        if fold_key(key) == "include" {
            return self.include(unquote(value.trim()), place);
        }
        self.sections[self.current].entries.push(Entry {
            key: key.split_whitespace().collect::<Vec<_>>().join(" "),
            value: value.trim().into(),
            uncut: (cut.len() != line.len()).then(|| line[key.len() + 1..].trim().into()),
            place: place.clone(),
        });
        Ok(())
    }

    fn header(&mut self, header: &str, place: &Place) -> Result<(), String> {
        let (name, rest) = header
            .split_once(']')
            .ok_or("the section name lacks its ]")?;
        let name = unquote(name.trim());
        self.current = *self.indexes.entry(text::upper(name)).or_insert_with(|| {
            let (name, place) = (name.into(), place.clone());
            self.sections.push(Section {
                name,
                place,
                entries: Vec::new(),
                earlier_globals: self.sections[0].entries.len(),
            });
            self.sections.len() - 1
        });
        let is_registry = |place: &Place| *place.file == *Path::new(REGISTRY);
        if self.current != 0
            && is_registry(place) != is_registry(&self.sections[self.current].place)
        {
            return Err(format!(
                "[{name}] is both in a file and in Samba's registry; remove one of the two"
            ));
        }
        match rest.trim_start() {
            rest if rest.is_empty() || rest.starts_with(COMMENT) => Ok(()),
            rest => Err(format!(
                "\"{rest}\" follows the section name; give it a line of its own"
            )),
        }
    }

    fn include(&mut self, name: &str, place: &Place) -> Result<(), String> {
        if name.is_empty() {
            return Ok(());
        }
        if self.dialect == Dialect::Ksmbd {
            return Err("ksmbd does not read includes; remove this line".into());
        }
        if name == REGISTRY {
            return self.registry();
        }
        let path = place.file.with_file_name("").join(name);
        if name.contains('%') {
            include::check_unused(&path).map_err(|cause| {
                format!(
                    "\"include = {name}\" cannot be followed, and might restrict access: {cause}; \
                     name one file"
                )
            })?;
            let message = format!("\"include = {name}\" matches no file");
            self.problems.report(place, Severity::Note, message);
            return Ok(());
        }
        // In a file of our own, one that is missing is more likely a mistake.
        if self.dialect == Dialect::Samba && matches!(path.try_exists(), Ok(false)) {
            let message = format!("{name} does not exist, so Samba has not read it either");
            self.problems.report(place, Severity::Note, message);
            return Ok(());
        }
        if self.files.len() > MAX_INCLUDE_DEPTH || self.files.iter().any(|file| **file == path) {
            return Err(format!(
                "{} includes itself; remove this line",
                path.display()
            ));
        }
        let text = text::read(&path).map_err(|error| {
            format!(
                "cannot include {}: {error}; create it or remove this line",
                path.display()
            )
        })?;
        self.file(&path, &text);
        Ok(())
    }

    fn registry(&mut self) -> Result<(), String> {
        let name = Path::new(REGISTRY);
        if self.files.iter().any(|file| **file == *name) {
            return Ok(());
        }
        let text = Samba(&self.files[0]).registry().map_err(|error| {
            format!(
                "\"include = registry\" cannot be followed, and might restrict access ({error:#}); \
                 put the output of `net conf list` in its place"
            )
        })?;
        let section = self.current;
        self.file(name, &text);
        self.current = section;
        Ok(())
    }

    /// To ksmbd, any ; or # starts a comment, and to Samba none does. Our own rule takes the ones
    /// that follow a space, outside quotes.
    fn without_comment<'a>(&self, line: &'a str) -> &'a str {
        let (mut quoted, mut after_space) = (false, false);
        let start = line.find(|c: char| {
            let applies = match self.dialect {
                Dialect::Native => after_space && !quoted,
                dialect => dialect == Dialect::Ksmbd,
            };
            quoted ^= c == '"';
            after_space = c.is_whitespace();
            applies && COMMENT.contains(&c)
        });
        &line[..start.unwrap_or(line.len())]
    }
}

fn starts_anew(line: &str) -> bool {
    let key = line.split_once('=').map(|(key, _)| key);
    line.starts_with('[') && line.ends_with(']') || key.is_some_and(options::is_known)
}

/// Space on either side of the break counts as one space.
fn join(line: &str, next: &str) -> String {
    let spaced = line.ends_with(char::is_whitespace) || next.starts_with(char::is_whitespace);
    [line.trim_end(), next.trim()].join(if spaced { " " } else { "" })
}
