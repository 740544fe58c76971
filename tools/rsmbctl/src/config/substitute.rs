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

/// The same for a shell's command line. Each value is quoted to suit the quotes that it stands in,
/// so that it is never more than text.
pub fn expand_for_shell(line: &str, mut value: impl FnMut(char) -> Option<String>) -> String {
    // No line of the configuration has a NUL.
    let mut values = Vec::new();
    let marked = expand(line, |name| {
        values.push(value(name)?);
        Some("\0".into())
    });
    let (mut expanded, mut values) = (String::new(), values.into_iter());
    let (mut quote, mut is_escaped) = (None, false);
    for c in marked.chars() {
        if c == '\0' {
            let text = values.next().unwrap_or_default().replace('\'', "'\\''");
            let around = quote.map(String::from).unwrap_or_default();
            // A backslash before the variable must not take our quote.
            let backslash = if is_escaped { "\\" } else { "" };
            expanded += &format!("{backslash}{around}'{text}'{around}");
            is_escaped = false;
            continue;
        }
        quote = match (quote, c) {
            _ if is_escaped => quote,
            (None, '"' | '\'') => Some(c),
            (Some(open), _) if open == c => None,
            _ => quote,
        };
        is_escaped = !is_escaped && c == '\\' && quote != Some('\'');
        expanded.push(c);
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

/// The text, unless it depends on who connects.
pub fn constant(text: &str) -> Option<String> {
    first_of(SUPPORTED, text)
        .is_none()
        .then(|| expand(text, |_| None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_text_to_the_shell_in_any_quotes() {
        let name = r#"o'n "x" $(id) `id` ;\"#;
        let line = r#"printf '%%s|' %U 'a %U' "b %U" \%U "\"%U""#;
        let command = expand_for_shell(line, |it| (it == 'U').then(|| name.into()));
        let output = std::process::Command::new("sh").args(["-c", &command]).output();
        assert_eq!(
            String::from_utf8(output.unwrap().stdout).unwrap(),
            format!("{name}|a {name}|b {name}|\\{name}|\"{name}|")
        );
    }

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
