// SPDX-License-Identifier: GPL-2.0

//! An administrator's command line with Samba's variables in it.
//!
//! Clients can choose some of the values. So those go into the environment, where the shell takes
//! them for text wherever the line refers to them.

use super::substitute;

/// What `sh -c` is to run.
pub struct Script {
    pub line: String,
    pub environment: Vec<(String, String)>,
}

impl Script {
    pub fn new(written: &str, mut value: impl FnMut(char) -> Option<String>) -> Self {
        let mut environment = Vec::new();
        // No line of the configuration has a NUL.
        let marked = substitute::expand(written, |variable| {
            environment.push((
                format!("RSMBD_VALUE_{}", environment.len()),
                value(variable)?,
            ));
            Some("\0".into())
        });
        let mut names = environment.iter().map(|(name, _)| name);
        let (mut line, mut quotes) = (String::new(), Quotes::default());
        for c in marked.chars() {
            match (c == '\0').then(|| names.next()).flatten() {
                Some(name) => line += &quotes.refer_to(name),
                None => {
                    quotes.pass(c);
                    line.push(c);
                }
            }
        }
        Self { line, environment }
    }
}

/// Follows the quoting of a line, so that a value stays one word and is no pattern.
#[derive(Default)]
struct Quotes {
    open: Option<char>,
    /// For each subshell or command substitution, what ends it and the quote that is open outside.
    outer: Vec<(char, Option<char>)>,
    /// The character before, unless that was escaped.
    last: Option<char>,
}

impl Quotes {
    fn is_escaping(&self) -> bool {
        self.last == Some('\\') && self.open != Some('\'')
    }

    fn pass(&mut self, c: char) {
        let is_escaped = self.is_escaping();
        match (self.open, c) {
            _ if is_escaped => {}
            (Some(open), _) if open == c => self.open = None,
            (Some('\''), _) => {}
            (None, '"' | '\'') => self.open = Some(c),
            (None, _) if self.outer.last().is_some_and(|(end, _)| *end == c) => {
                self.open = self.outer.pop().and_then(|(_, open)| open);
            }
            (_, '`') => self.outer.push(('`', self.open.take())),
            (open, '(') if open.is_none() || self.last == Some('$') => {
                self.outer.push((')', self.open.take()));
            }
            _ => {}
        }
        self.last = (!is_escaped).then_some(c);
    }

    fn refer_to(&mut self, name: &str) -> String {
        // A backslash before the variable must not take our quote.
        let backslash = if self.is_escaping() { "\\" } else { "" };
        let open = self.open.map(String::from).unwrap_or_default();
        self.last = None;
        format!("{backslash}{open}\"${{{name}}}\"{open}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::process::Command;

    #[test]
    fn a_value_is_one_word_of_text_in_any_quotes() {
        let name = r#"o'n  "x" $(id) `id` * ;\"#;
        for (word, expected) in [
            ("%U", "@"),
            ("'a %U'", "a @"),
            (r#""b %U""#, "b @"),
            (r"\%U", r"\@"),
            (r#""\"%U""#, "\"@"),
            (r#""$(printf %%s %U)(%U""#, "@(@"),
            (r#""`printf %%s '%U'` %U""#, "@ @"),
        ] {
            let written = format!("printf '%%s|' {word}");
            let script = Script::new(&written, |it| (it == 'U').then(|| name.into()));
            let mut shell = Command::new("sh");
            shell.args(["-c", &script.line]).envs(script.environment);
            let printed = String::from_utf8(shell.output().unwrap().stdout).unwrap();
            assert_eq!(printed, expected.replace('@', name) + "|", "{word}");
        }
    }
}
