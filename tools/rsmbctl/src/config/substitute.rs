// SPDX-License-Identifier: GPL-2.0

//! Samba's variables, such as %U.

/// The variables that have a value when a user connects to a share.
const SUPPORTED: &str = "DGHILSUghmuvw";
/// Samba's others. A % before anything else stands for itself.
const UNSUPPORTED: &str = "$JMNPRTVadijpt";

/// Replaces each variable for which `value` has one.
pub fn expand(text: &str, mut value: impl FnMut(char) -> Option<String>) -> String {
    let (mut expanded, mut chars) = (String::new(), text.chars());
    while let Some(c) = chars.next() {
        let variable = chars.clone().next().filter(|_| c == '%');
        let value_of = |name| match name {
            '%' => Some("%".into()),
            _ => value(name),
        };
        match variable.and_then(value_of) {
            Some(value) => {
                expanded.push_str(&value);
                chars.next();
            }
            None => expanded.push(c),
        }
    }
    expanded
}

fn first_of(names: &str, text: &str) -> Option<char> {
    let mut found = None;
    expand(text, |name| {
        found = found.or(names.contains(name).then_some(name));
        None
    });
    found
}

pub fn unsupported(text: &str) -> Option<char> {
    first_of(UNSUPPORTED, text)
}

/// The first of Samba's variables that the prefix of an audit record lacks.
pub fn unknown_to_audit(text: &str) -> Option<char> {
    first_of("$GHJNPRVadgijptw", text)
}

/// The text, unless it depends on who connects.
pub fn constant(text: &str) -> Option<String> {
    first_of(SUPPORTED, text)
        .is_none()
        .then(|| expand(text, |_| None))
}

/// Whether `text` has one of the variables in `names`.
pub fn uses(names: &str, text: &str) -> bool {
    first_of(names, text).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn expands_once() {
        let value = |name| (name == 'U').then(|| "%U".to_string());
        assert_eq!(expand("/%U/100% %%U%", value), "/%U/100% %U%");
        assert_eq!(
            (unsupported("%%M %U"), unsupported("/%M")),
            (None, Some('M'))
        );
        assert_eq!(
            (constant("5%%S"), constant("%S")),
            (Some("5%S".into()), None)
        );
    }
}
