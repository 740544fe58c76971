// SPDX-License-Identifier: GPL-2.0

//! The values of the `full_audit:` options, which name operations as Samba's VFS does.

use super::value::{unquote, Parsed, Value, Words};
use crate::uapi::audit_operation_value::*;

/// An operation that can be recorded.
pub struct Operation {
    pub bit: u32,
    /// What its records are called.
    pub name: &'static str,
    /// Samba's other names for it, past and present.
    synonyms: &'static str,
    /// What it selects beside itself, since a client could otherwise do the same unseen.
    implies: u32,
}

const fn operation(
    bit: u32,
    name: &'static str,
    synonyms: &'static str,
    implies: u32,
) -> Operation {
    Operation {
        bit,
        name,
        synonyms,
        implies,
    }
}

#[rustfmt::skip]
pub const OPERATIONS: &[Operation] = &[
    operation(LOGON, "logon", "", 0),
    operation(CONNECT, "connect", "", LOGON),
    operation(DISCONNECT, "disconnect", "", 0),
    operation(OPEN, "create_file", "open openat", 0),
    operation(CLOSE, "close", "closedir", 0),
    operation(MAKE_DIRECTORY, "mkdirat", "mkdir", 0),
    operation(LIST, "readdir", "fdopendir opendir", 0),
    operation(READ, "pread", "read pread_send pread_recv sendfile offload_read_send offload_read_recv", 0),
    operation(WRITE, "pwrite", "write pwrite_send pwrite_recv recvfile", COPY | TRUNCATE),
    operation(COPY, "offload_write", "offload_write_send offload_write_recv", 0),
    operation(TRUNCATE, "ftruncate", "", 0),
    operation(RENAME, "renameat", "rename rename_stream", 0),
    operation(LINK, "linkat", "link", 0),
    operation(DELETE, "unlinkat", "unlink rmdir", 0),
    operation(SET_ACL, "fset_nt_acl", "chmod fchmod chown fchown lchown sys_acl_set_fd sys_acl_delete_def_fd", 0),
    operation(SET_TIMES, "fntimes", "ntimes", 0),
    operation(SET_ATTRIBUTES, "fset_dos_attributes", "set_dos_attributes", 0),
    operation(SET_EA, "fsetxattr", "setxattr removexattr fremovexattr", 0),
    operation(SET_REPARSE_POINT, "set_reparse_point", "symlink symlinkat mknod mknodat", 0),
];

fn find(word: &str) -> Option<&'static Operation> {
    let is_named =
        |it: &&Operation| it.name == word || it.synonyms.split_whitespace().any(|it| it == word);
    OPERATIONS.iter().find(is_named)
}

/// A list of operations. As in Samba, `!` takes one out again, and `none` ends the list.
#[derive(Clone)]
pub struct Operations(Words);

impl Operations {
    fn words(&self) -> impl Iterator<Item = &str> {
        let words = self.0 .0.iter().map(String::as_str);
        words.take_while(|&word| word != "none")
    }

    pub fn bits(&self) -> u32 {
        self.words()
            .fold(0, |bits, word| match word.strip_prefix('!') {
                Some(word) => bits & !find(word).map_or(0, |it| it.bit),
                None if word == "all" => OPERATIONS.iter().map(|it| it.bit).sum(),
                None => bits | find(word).map_or(0, |it| it.bit | it.implies),
            })
    }

    /// For each name whose records are not those of Samba, what differs.
    pub fn differences(&self) -> impl Iterator<Item = String> + '_ {
        let named = self
            .words()
            .filter(|&it| it != "all" && !it.starts_with('!'));
        named.filter_map(|word| match find(word) {
            None => Some(format!(
                "full_audit makes no record of \"{word}\"; rsmbd.conf(5) lists the operations"
            )),
            Some(found) => (found.name != word)
                .then(|| format!("full_audit records \"{word}\" as \"{}\"", found.name)),
        })
    }
}

impl Value for Operations {
    fn parse(text: &str) -> Parsed<Self> {
        Words::parse(text).map(Self)
    }

    fn show(&self) -> String {
        self.0.show()
    }
}

/// The index of `text` among `names`, of which the first is not for the audit log.
fn code(names: &[&str], text: &str, about_first: &str) -> Parsed<u8> {
    let text = unquote(text).to_lowercase();
    match names
        .iter()
        .position(|&name| name == text && !name.is_empty())
    {
        Some(0) => Err(about_first.into()),
        Some(index) => Ok(index as u8),
        None => {
            let known: Vec<_> = names[1..]
                .iter()
                .copied()
                .filter(|it| !it.is_empty())
                .collect();
            Err(format!("write one of: {}", known.join(", ")))
        }
    }
}

/// A facility of syslog, by its number.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Facility(pub u8);

impl Facility {
    const NAMES: [&str; 24] = [
        "kern", "user", "mail", "daemon", "auth", "syslog", "lpr", "news", "uucp", "cron",
        "authpriv", "ftp", "", "", "", "", "local0", "local1", "local2", "local3", "local4",
        "local5", "local6", "local7",
    ];
}

impl Value for Facility {
    fn parse(text: &str) -> Parsed<Self> {
        code(
            &Self::NAMES,
            text,
            "that is the kernel's own; write user, or local0 to local7",
        )
        .map(Self)
    }

    fn show(&self) -> String {
        Self::NAMES
            .get(usize::from(self.0))
            .unwrap_or(&"user")
            .to_string()
    }
}

/// A priority of syslog, by its number.
#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Priority(pub u8);

impl Priority {
    const NAMES: [&str; 8] = [
        "emerg", "alert", "crit", "err", "warning", "notice", "info", "debug",
    ];
}

impl Value for Priority {
    fn parse(text: &str) -> Parsed<Self> {
        let why_not = "such records are shown on every user's terminal; write alert";
        code(&Self::NAMES, text, why_not).map(Self)
    }

    fn show(&self) -> String {
        Self::NAMES
            .get(usize::from(self.0))
            .unwrap_or(&"notice")
            .to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn list(text: &str) -> Operations {
        Operations::parse(text).unwrap()
    }

    #[test]
    fn a_list_is_read_from_left_to_right() {
        let all = 2 * SET_REPARSE_POINT - 1;
        for (text, bits) in [
            ("", 0),
            ("unlinkat, RenameAt mkdir", DELETE | RENAME | MAKE_DIRECTORY),
            ("all !pread_recv !stat", all & !READ),
            ("pwrite !ftruncate connect", WRITE | COPY | CONNECT | LOGON),
            ("!close close none all", CLOSE),
        ] {
            assert_eq!(list(text).bits(), bits, "{text}");
        }
    }

    #[test]
    fn only_names_with_other_records_differ() {
        let differences: Vec<_> = list("all unlinkat !lstat stat openat")
            .differences()
            .collect();
        assert_eq!(differences.len(), 2);
        assert!(differences[0].contains("no record of \"stat\""));
        assert!(differences[1].ends_with("\"openat\" as \"create_file\""));
    }

    #[test]
    fn records_cannot_be_sent_to_every_terminal() {
        assert_eq!(Priority::parse("NOTICE").map(|it| it.0), Ok(5));
        assert_eq!(Facility::parse("Local7").map(|it| it.0), Ok(23));
        assert!(Priority::parse("emerg").is_err());
        assert!(Facility::parse("kern").is_err() && Facility::parse("").is_err());
    }
}
