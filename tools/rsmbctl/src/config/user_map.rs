// SPDX-License-Identifier: GPL-2.0

//! The file that `username map` names: the administrator's word on who is which Unix user.

use super::{
    options::Global,
    problem::{Place, Problems},
    value::{split, unquote, Parsed},
};
use crate::{principal::Principal, text};
use std::path::Path;

const ANYONE: &str = "*";

/// The rules, in the order of the file.
#[derive(Clone, Default)]
pub struct UserMap(Vec<Rule>);

/// One line: `unix_user = name name ...`.
#[derive(Clone)]
struct Rule {
    /// With `*`, each principal becomes the Unix user of its own name.
    unix_user: String,
    names: Vec<String>,
    /// A line that starts with `!` is the last to apply.
    is_final: bool,
}

impl Rule {
    fn parse(line: &str) -> Parsed<Self> {
        text::check_line(line)?;
        let form = || format!("\"{line}\" is not `unix_user = name ...`; start a comment with #");
        let (left, right) = line.split_once('=').ok_or_else(form)?;
        let rule = Self {
            unix_user: unquote(left.trim_start_matches('!').trim()).into(),
            names: split(right)?,
            is_final: left.starts_with('!'),
        };
        if rule.unix_user.is_empty() || rule.names.is_empty() || right.contains('=') {
            return Err(form());
        }
        rule.names.iter().try_for_each(|name| rule.check(name))?;
        Ok(rule)
    }

    fn check(&self, name: &str) -> Parsed<()> {
        let qualified = Principal::split(name);
        let user = qualified.map_or(name, |(user, _)| user);
        Err(if name.starts_with(['@', '+', '&']) {
            format!("{name} is a group, which cannot be mapped; list its members")
        } else if name.contains(['#', ';']) {
            "give a comment a line of its own, and separate names with spaces".into()
        } else if name.matches(['\\', '@']).count() > 1 {
            format!("\"{name}\" has several domains; put quotes around one name only")
        } else if name.matches(ANYONE).count() != usize::from(user == ANYONE) {
            format!("in {name}, a * can only stand for the whole name of a user")
        } else if self.unix_user == ANYONE && qualified.is_none() {
            format!("{name} has no domain; write {name}@REALM")
        } else {
            return Ok(());
        })
    }
}

impl UserMap {
    pub fn parse(path: &Path, text: &str, problems: &mut Problems) -> Self {
        let (mut rules, mut lines) = (Vec::new(), text.lines().map(str::trim).zip(1..));
        while let Some((first, line)) = lines.next() {
            if first.is_empty() || first.starts_with(['#', ';']) {
                continue;
            }
            let mut whole = first.to_string();
            while whole.ends_with('\\') {
                whole.pop();
                whole = format!("{whole} {}", lines.next().map_or("", |(next, _)| next));
            }
            let file = path.into();
            match Rule::parse(whole.trim()) {
                Ok(rule) => rules.push(rule),
                Err(message) => problems.error(&Place { file, line }, message),
            }
        }
        Self(rules)
    }

    /// The account that an NTLM client means by `name`. It still needs that account's password.
    /// As in Samba, a later line applies to what an earlier one has made of the name.
    pub fn account<'a>(&'a self, mut name: &'a str) -> &'a str {
        for rule in self.0.iter().filter(|rule| rule.unix_user != ANYONE) {
            let matches = |listed: &String| listed == ANYONE || text::same(listed, name);
            if rule.names.iter().any(matches) {
                name = &rule.unix_user;
                if rule.is_final {
                    break;
                }
            }
        }
        name
    }

    /// The Unix user that `principal` is mapped to. Only a name with a domain can stand for it.
    pub fn unix_user<'a>(&'a self, global: &Global, principal: Principal<'a>) -> Option<&'a str> {
        let matches = |name: &String| match Principal::split(name) {
            Some((ANYONE, domain)) => principal.is_in(global, domain),
            None => principal.is_called(global, &name.replacen(global.separator.0, "\\", 1)),
            _ => principal.is_called(global, name),
        };
        let rule = self.0.iter().find(|rule| rule.names.iter().any(matches))?;
        Some(match rule.unix_user.as_str() {
            ANYONE => principal.user,
            name => name,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> (UserMap, String) {
        let mut problems = Problems::default();
        let map = UserMap::parse(Path::new("m"), text, &mut problems);
        (map, problems.to_string())
    }

    #[test]
    fn maps_names_and_principals_apart() {
        let (map, problems) = parse(
            "# Ours\n!ann = \"Ann Lee\", FIRM\\a.lee FIRM\\boss \\\n lee@MIT.TEST\n* = *@LAB.TEST\nvisitor = *",
        );
        assert_eq!(problems, "");
        let accounts = ["ANN LEE", "bob"].map(|name| map.account(name));
        assert_eq!(accounts, ["ann", "visitor"]);
        let names = [("workgroup", "FIRM"), ("realm", "FIRM.TEST")];
        let global = Global::build(|name| names.iter().find(|it| it.0 == name).map(|it| it.1));
        for (principal, expected) in [
            ("A.Lee@FIRM.TEST", Some("ann")),
            ("a.lee@FIRM.ELSEWHERE", None),
            ("Boss@FIRM.TEST", Some("ann")),
            ("Boſs@FIRM.TEST", None),
            ("lee@MIT.TEST", Some("ann")),
            ("Lee@MIT.TEST", None),
            ("Ann Lee@FIRM.TEST", None),
            ("bob@LAB.TEST", Some("bob")),
        ] {
            let found = map.unix_user(&global, Principal::parse(principal).unwrap());
            assert_eq!(found, expected, "{principal}");
        }
    }

    #[test]
    fn a_line_that_might_map_the_wrong_person_is_an_error() {
        for line in [
            "a b",
            "a =",
            "a = @staff",
            "a = b # c",
            "a = b*",
            "* = b",
            "a = b c = d",
            "a = \"F\\b c@R\"",
        ] {
            assert!(parse(line).1.starts_with("m:1: error: "), "{line}");
        }
    }
}
