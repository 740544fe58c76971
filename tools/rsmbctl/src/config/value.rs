// SPDX-License-Identifier: GPL-2.0

//! The kinds of value that options have.

use super::syntax::fold_key;
use crate::uapi::{encryption_value, offline_files_value};

/// An error says what was expected.
pub type Parsed<T> = Result<T, String>;

/// The type of an option.
pub trait Value: Sized {
    fn parse(text: &str) -> Parsed<Self>;
    /// Text that parses to the same value.
    fn show(&self) -> String;
}

const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

pub fn unquote(text: &str) -> &str {
    let inside = |&(open, close): &(char, char)| text.strip_prefix(open)?.strip_suffix(close);
    QUOTES.iter().find_map(inside).unwrap_or(text)
}

/// Splits at commas and spaces outside quotes.
pub fn split(text: &str) -> Parsed<Vec<String>> {
    let (mut items, mut item, mut closing) = (Vec::new(), String::new(), None);
    for c in text.chars() {
        // An apostrophe inside a name is part of it.
        let may_open = c != '\'' || item.chars().all(|c| "@+".contains(c));
        let quote = QUOTES.iter().find(|(open, _)| may_open && *open == c);
        match (closing, quote) {
            (Some(close), _) if c == close => closing = None,
            (None, Some(&(_, close))) => closing = Some(close),
            (None, _) if c == ',' || c.is_whitespace() => items.push(std::mem::take(&mut item)),
            _ => item.push(c),
        }
    }
    if closing.is_some() {
        return Err("a quote is not closed".into());
    }
    items.push(item);
    items.retain(|item| !item.is_empty());
    Ok(items)
}

pub fn join(items: impl IntoIterator<Item = String>) -> String {
    let quote = |item: String| {
        if item.contains([' ', ',', '\'']) {
            format!("\"{item}\"")
        } else {
            item
        }
    };
    items.into_iter().map(quote).collect::<Vec<_>>().join(" ")
}

impl Value for bool {
    fn parse(text: &str) -> Parsed<Self> {
        match unquote(text).to_lowercase().as_str() {
            "yes" | "y" | "true" | "t" | "on" | "1" | "enable" | "enabled" => Ok(true),
            "no" | "n" | "false" | "f" | "off" | "0" | "disable" | "disabled" => Ok(false),
            _ => Err("write yes or no".into()),
        }
    }

    fn show(&self) -> String {
        if *self { "yes" } else { "no" }.into()
    }
}

impl Value for String {
    fn parse(text: &str) -> Parsed<Self> {
        Ok(unquote(text).into())
    }

    fn show(&self) -> String {
        if self.contains([';', '#']) || self.trim() != self || unquote(self) != self {
            format!("\"{self}\"")
        } else {
            self.clone()
        }
    }
}

/// A command for the shell, whose quotes are its own.
#[derive(Clone)]
pub struct CommandLine(pub String);

impl Value for CommandLine {
    fn parse(text: &str) -> Parsed<Self> {
        Ok(Self(text.into()))
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

/// One character. A backslash is shown in quotes, since it would continue the line.
#[derive(Clone, Copy)]
pub struct Character(pub char);

impl Value for Character {
    fn parse(text: &str) -> Parsed<Self> {
        let parsed = unquote(text).parse().map(Self);
        parsed.or(Err("write one character".into()))
    }

    fn show(&self) -> String {
        format!("\"{}\"", self.0)
    }
}

/// A whole number, in hexadecimal or with a suffix that multiplies by a power of `base`.
pub fn scaled(text: &str, base: u64) -> Option<u64> {
    let text = unquote(text).to_lowercase();
    if let Some(digits) = text.strip_prefix("0x") {
        return u64::from_str_radix(digits, 16).ok();
    }
    let end = text
        .find(|c: char| !c.is_ascii_digit())
        .unwrap_or(text.len());
    let (digits, suffix) = text.split_at(end);
    let suffix = suffix.trim_start();
    let prefix = suffix
        .strip_suffix("ib")
        .or(suffix.strip_suffix('b'))
        .unwrap_or(suffix);
    let power = ["", "k", "m", "g", "t", "p", "e"]
        .iter()
        .position(|known| *known == prefix)?;
    digits
        .parse::<u64>()
        .ok()?
        .checked_mul(base.pow(power as u32))
}

/// A whole number within bounds.
#[derive(Clone, Copy)]
pub struct Number<const MIN: u32 = 0, const MAX: u32 = { u32::MAX }>(pub u32);

impl<const MIN: u32, const MAX: u32> Value for Number<MIN, MAX> {
    fn parse(text: &str) -> Parsed<Self> {
        let number = scaled(text, 1024).and_then(|number| u32::try_from(number).ok());
        number
            .filter(|number| (MIN..=MAX).contains(number))
            .map(Self)
            .ok_or_else(|| {
                format!("write a whole number from {MIN} to {MAX}; K, M or G may follow it")
            })
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// A size.
#[derive(Clone, Copy)]
pub struct Bytes(pub u64);

impl Value for Bytes {
    fn parse(text: &str) -> Parsed<Self> {
        scaled(text, 1024)
            .map(Self)
            .ok_or("write a whole number of bytes; K, M, G or T may follow it".into())
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// File name patterns in a list. Many files have | between them.
#[derive(Clone)]
pub struct Commas(pub Vec<String>);

impl Value for Commas {
    fn parse(text: &str) -> Parsed<Self> {
        let patterns = split(&text.replace('|', ","))?;
        let trimmed = patterns.iter().map(|it| it.trim_matches('/').into());
        Ok(Self(trimmed.collect()))
    }

    fn show(&self) -> String {
        join(self.0.iter().cloned())
    }
}

/// A TCP port.
#[derive(Clone, Copy)]
pub struct Port(pub u16);

impl Value for Port {
    fn parse(text: &str) -> Parsed<Self> {
        // Samba's lists usually have the NetBIOS port beside the one that matters.
        let mut ports = split(unquote(text))?;
        if ports.len() > 1 {
            ports.retain(|port| port != "139" && port != "nbt");
        }
        let port = match &ports[..] {
            [port] if port == "tcp" => Some(445),
            [port] => port
                .trim_start_matches("tcp:")
                .parse()
                .ok()
                .filter(|&port| port != 0),
            _ => None,
        };
        port.map(Self)
            .ok_or("write one port, from 1 to 65535".into())
    }

    fn show(&self) -> String {
        self.0.to_string()
    }
}

/// Unix permission bits.
#[derive(Clone, Copy)]
pub struct Mode(pub u32);

impl Value for Mode {
    fn parse(text: &str) -> Parsed<Self> {
        let mode = u32::from_str_radix(unquote(text), 8)
            .ok()
            .filter(|&mode| mode <= 0o7777);
        mode.map(Self)
            .ok_or("write an octal mode, such as 0644".into())
    }

    fn show(&self) -> String {
        format!("{:04o}", self.0)
    }
}

/// A list of words in lower case.
#[derive(Clone)]
pub struct Words(pub Vec<String>);

impl Words {
    pub fn has(&self, word: &str) -> bool {
        self.0.iter().any(|own| own == word)
    }
}

impl Value for Words {
    fn parse(text: &str) -> Parsed<Self> {
        split(&text.replace('"', " ").to_lowercase()).map(Self)
    }

    fn show(&self) -> String {
        self.0.join(" ")
    }
}

/// Users, and groups with @ or + before them.
#[derive(Clone)]
pub struct Names(pub Vec<String>);

impl Value for Names {
    fn parse(text: &str) -> Parsed<Self> {
        let names = split(text)?;
        for name in &names {
            if name.starts_with('&') || name.starts_with("+&") {
                return Err("netgroups are not supported; use a Unix group, as in @staff".into());
            }
            if name.contains([';', '#', '=']) || name.trim_start_matches(['@', '+']).is_empty() {
                return Err(format!(
                    "\"{name}\" is not a user or @group; separate names with commas or spaces, \
                     and put a space before a comment"
                ));
            }
        }
        Ok(Self(names))
    }

    fn show(&self) -> String {
        join(self.0.iter().cloned())
    }
}

/// File name patterns between slashes.
#[derive(Clone)]
pub struct Patterns(pub Vec<String>);

impl Value for Patterns {
    fn parse(text: &str) -> Parsed<Self> {
        let text = unquote(text);
        if !text.is_empty() && !text.contains('/') {
            return Err("put the names between slashes, as in /*.tmp/.git/".into());
        }
        let patterns = text.split('/').filter(|pattern| !pattern.is_empty());
        Ok(Self(patterns.map(String::from).collect()))
    }

    fn show(&self) -> String {
        if self.0.is_empty() {
            String::new()
        } else {
            format!("/{}/", self.0.join("/")).show()
        }
    }
}

/// An enum whose variants have several spellings, the usual one first. A variant that is spelled
/// `yes` or `no` takes every other spelling of that too.
macro_rules! choice {
    ($name:ident { $($variant:ident = $usual:literal $(| $other:literal)*,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
        pub enum $name {
            $($variant,)*
        }

        impl Value for $name {
            fn parse(text: &str) -> Parsed<Self> {
                let spellings = [$((Self::$variant, &[$usual $(, $other)*][..]),)*];
                let find = |text: &str| {
                    let matches = |known: &&str| fold_key(known) == fold_key(text);
                    spellings.iter().find(|(_, known)| known.iter().any(matches))
                };
                let found = find(unquote(text)).or_else(|| find(&bool::parse(text).ok()?.show()));
                let expected = || format!("write one of: {}", [$($usual),*].join(", "));
                found.map(|(variant, _)| *variant).ok_or_else(expected)
            }

            fn show(&self) -> String {
                match self {
                    $(Self::$variant => $usual.into(),)*
                }
            }
        }
    };
}

choice!(Protocol {
    Smb1 = "NT1" | "CORE" | "COREPLUS" | "LANMAN1" | "LANMAN2",
    Smb202 = "SMB2_02" | "2.0.2",
    Smb210 = "SMB2_10" | "SMB2" | "SMB2_22" | "SMB2_24" | "2.1",
    Smb300 = "SMB3_00" | "3.0",
    Smb302 = "SMB3_02" | "3.0.2",
    Smb311 = "SMB3_11" | "SMB3" | "SMB3_10" | "3.1.1",
});

impl Protocol {
    pub fn dialect(self) -> u16 {
        match self {
            Self::Smb1 | Self::Smb202 => 0x202,
            Self::Smb210 => 0x210,
            Self::Smb300 => 0x300,
            Self::Smb302 => 0x302,
            Self::Smb311 => 0x311,
        }
    }
}

choice!(Signing {
    Disabled = "disabled" | "no",
    Offered = "auto" | "default" | "if_required" | "desired" | "yes",
    Required = "mandatory" | "required" | "force" | "forced" | "enforced",
});

choice!(Encryption {
    Disabled = "disabled" | "no",
    Offered = "auto" | "default" | "if_required",
    Desired = "desired" | "yes",
    Required = "mandatory" | "required" | "force" | "forced" | "enforced",
});

impl Encryption {
    pub fn code(self) -> u32 {
        match self {
            Self::Disabled => encryption_value::DISABLED,
            Self::Offered => encryption_value::OFFERED,
            Self::Desired => encryption_value::DESIRED,
            Self::Required => encryption_value::REQUIRED,
        }
    }
}

choice!(MapToGuest {
    Never = "never" | "no",
    BadUser = "bad user",
    BadPassword = "bad password",
    BadUid = "bad uid",
});

choice!(Security {
    Auto = "auto",
    User = "user",
    Ads = "ads",
});

choice!(Role {
    Auto = "auto",
    Standalone = "standalone server" | "standalone",
    Member = "member server" | "member",
});

choice!(Case {
    Auto = "auto" | "no",
    Sensitive = "yes",
});

choice!(OfflineFiles {
    Manual = "manual",
    Documents = "documents",
    Programs = "programs",
    None = "disable" | "no",
});

impl OfflineFiles {
    pub fn code(self) -> u32 {
        match self {
            Self::Manual => offline_files_value::MANUAL,
            Self::Documents => offline_files_value::DOCUMENTS,
            Self::Programs => offline_files_value::PROGRAMS,
            Self::None => offline_files_value::NONE,
        }
    }
}

choice!(StreamsFormat {
    Samba = "samba",
    Ksmbd = "ksmbd",
});

choice!(Ntlm {
    Version2 = "ntlmv2-only" | "mschapv2-and-ntlmv2-only" | "ntlmv1-permitted" | "yes" | "no",
    Disabled = "disabled",
});

choice!(IoMode {
    Cached = "cached",
    DropBehind = "drop-behind",
    Direct = "direct",
});

choice!(Encoding {
    Private = "private",
    Native = "native",
});

choice!(FinderStore {
    Netatalk = "netatalk",
    Stream = "stream",
});

choice!(ForkStore {
    File = "file",
    Stream = "stream",
});
