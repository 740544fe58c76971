// SPDX-License-Identifier: GPL-2.0

//! An audit record as text: a line in Samba's form, and named fields.

use super::label::Label;
use crate::{
    config::{audit::OPERATIONS, substitute},
    identity::Identity,
    netlink::Attributes,
    status::Status,
    text,
    uapi::{audit_operation_value as operation, audit_record::*},
    unix,
};
use chrono::{DateTime, Local, SecondsFormat, Utc};
use std::fmt::Write;

const DISPOSITIONS: [&str; 6] = [
    "supersede",
    "open",
    "create",
    "open_if",
    "overwrite",
    "overwrite_if",
];
const ACTIONS: [&str; 4] = ["superseded", "opened", "created", "overwritten"];

/// One record, ready for the log. No value has a line break or a separator of a client's choosing.
pub struct Record {
    pub number: u64,
    pub label: Label,
    pub message: String,
    /// By their names in the journal.
    pub fields: Vec<(&'static str, String)>,
}

/// Writes as `\xHH` each byte that is not UTF-8, is not printable, is one of `separators`, or would
/// be mistaken for such an escape. Replacing the escapes gives the bytes back.
fn escape_with(bytes: &[u8], separators: &[char]) -> String {
    let mut escaped = String::new();
    let put_bytes = |escaped: &mut String, bytes: &[u8]| {
        for byte in bytes {
            let _ = write!(escaped, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.utf8_chunks() {
        let valid = chunk.valid();
        for (index, c) in valid.char_indices() {
            let looks_escaped = matches!(
                &valid.as_bytes()[index..],
                [b'\\', b'x', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit()
            );
            if looks_escaped || separators.contains(&c) || text::is_unprintable(c) {
                put_bytes(&mut escaped, c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                escaped.push(c);
            }
        }
        put_bytes(&mut escaped, chunk.invalid());
    }
    escaped
}

fn escape(text: impl AsRef<[u8]>) -> String {
    escape_with(text.as_ref(), &['|'])
}

/// In the last name of a path, only the colon before a stream stays as it is.
fn escape_path(bytes: &[u8]) -> String {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let path = parts.next().unwrap_or_default();
    let last = path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
    let stream = parts
        .next()
        .map(|name| format!(":{}", escape_with(name, &['|', '/'])));
    escape(&path[..last]) + &escape_with(&path[last..], &['|', ':']) + &stream.unwrap_or_default()
}

fn status_name(status: Status) -> String {
    let number = || format!("{:#010x}", status.0);
    status
        .name()
        .map_or_else(number, |name| format!("NT_STATUS_{name}"))
}

/// What the variables of a prefix stand for.
struct Origin<'a> {
    label: &'a Label,
    user: Identity,
    address: String,
    time: DateTime<Utc>,
}

impl Origin<'_> {
    fn value(&self, variable: char) -> Option<String> {
        let user = &self.user;
        Some(match variable {
            'u' => user.name.clone(),
            'U' => user.short_name(),
            'D' => user.domain.clone(),
            'm' if !user.workstation.is_empty() => user.workstation.clone(),
            'I' | 'M' | 'm' => self.address.clone(),
            'S' => self.label.share.clone(),
            'L' => self.label.server.clone(),
            'h' => unix::host_name(),
            'v' => crate::VERSION.into(),
            'T' => self
                .time
                .with_timezone(&Local)
                .format("%Y/%m/%d %H:%M:%S")
                .to_string(),
            _ => return None,
        })
    }

    fn prefix(&self) -> String {
        substitute::expand(&self.label.prefix, |it| self.value(it).map(escape))
    }
}

impl Record {
    pub fn read(attributes: Attributes) -> Self {
        let label = Label::read(attributes.bytes(LABEL).unwrap_or_default());
        let origin = Origin {
            label: &label,
            user: Identity::read(attributes.nest(IDENTITY)),
            address: attributes
                .address(PEER)
                .map(|it| it.to_string())
                .unwrap_or_default(),
            time: DateTime::from_timestamp_nanos(attributes.count(TIME)),
        };
        let (number, time) = (attributes.count::<u64>(NUMBER), origin.time);
        let (message, what) = match attributes.number::<u64>(DROPPED) {
            Some(count) => (
                format!("{count} audit records were dropped, since the log did not keep up"),
                vec![
                    ("RSMBD_OPERATION", "dropped".into()),
                    ("RSMBD_DROPPED", count.to_string()),
                ],
            ),
            None => {
                let what = describe(attributes);
                let said = what.iter().filter(|(name, _)| *name != "RSMBD_STATUS");
                let message = said.fold(origin.prefix(), |line, (_, value)| line + "|" + value);
                (message, [what, identify(attributes, &origin)].concat())
            }
        };
        let mut fields = vec![
            ("RSMBD_NUMBER", number.to_string()),
            (
                "RSMBD_TIME",
                time.to_rfc3339_opts(SecondsFormat::Micros, true),
            ),
        ];
        fields.extend(what.into_iter().filter(|(_, value)| !value.is_empty()));
        Self {
            number,
            label,
            message,
            fields,
        }
    }
}

/// The fields that say who acted.
fn identify(attributes: Attributes, origin: &Origin) -> Vec<(&'static str, String)> {
    let user = &origin.user;
    let shown = |value: Option<u64>| value.map(|it| it.to_string()).unwrap_or_default();
    vec![
        ("RSMBD_SHARE", escape(&origin.label.share)),
        ("RSMBD_ADDRESS", origin.address.clone()),
        ("RSMBD_USER", escape(&user.name)),
        ("RSMBD_ACCOUNT", escape(&user.account)),
        ("RSMBD_MACHINE", escape(&user.workstation)),
        (
            "RSMBD_UID",
            shown(attributes.flag(IDENTITY).then_some(user.uid.into())),
        ),
        (
            "RSMBD_SID",
            user.sids
                .first()
                .map(|it| it.to_string())
                .unwrap_or_default(),
        ),
        ("RSMBD_SESSION", shown(attributes.number(SESSION))),
        ("RSMBD_OPEN", shown(attributes.number(OPEN))),
    ]
}

/// The fields that say what was done, in the order in which the message has them.
fn describe(attributes: Attributes) -> Vec<(&'static str, String)> {
    let (bit, status) = (
        attributes.count(OPERATION),
        Status(attributes.count(STATUS)),
    );
    let name = OPERATIONS
        .iter()
        .find(|it| it.bit == bit)
        .map_or("unknown", |it| it.name);
    let result = match status {
        Status::SUCCESS => "ok".into(),
        _ => format!("fail ({})", status_name(status)),
    };
    let mut fields = vec![
        ("RSMBD_OPERATION", name.into()),
        ("RSMBD_RESULT", result),
        ("RSMBD_STATUS", status_name(status)),
    ];
    let path = |kind| attributes.bytes(kind).map(escape_path).unwrap_or_default();
    let named = |kind, names: &[&str]| {
        let name = attributes.number(kind).and_then(|it: usize| names.get(it));
        name.map(|it| it.to_string()).unwrap_or_default()
    };
    match bit {
        operation::LOGON => {
            let user = Identity::read(attributes.nest(IDENTITY)).name;
            let claimed = attributes
                .bytes(CLAIMED_NAME)
                .filter(|_| status != Status::SUCCESS);
            let name = claimed.unwrap_or(user.as_bytes());
            fields.push(("RSMBD_NAME", escape(name)));
        }
        operation::CONNECT | operation::DISCONNECT => {
            let label = Label::read(attributes.bytes(LABEL).unwrap_or_default());
            fields.push(("RSMBD_NAME", escape(label.share)));
        }
        operation::OPEN => fields.extend([
            (
                "RSMBD_ACCESS",
                format!("{:#x}", attributes.count::<u32>(ACCESS)),
            ),
            (
                "RSMBD_KIND",
                if attributes.flag(DIRECTORY) {
                    "dir"
                } else {
                    "file"
                }
                .into(),
            ),
            ("RSMBD_DISPOSITION", named(DISPOSITION, &DISPOSITIONS)),
            ("RSMBD_PATH", path(PATH)),
            ("RSMBD_ACTION", named(ACTION, &ACTIONS)),
        ]),
        operation::COPY => fields.extend([
            ("RSMBD_SOURCE", path(OTHER_PATH)),
            ("RSMBD_PATH", path(PATH)),
        ]),
        _ => {
            fields.push(("RSMBD_PATH", path(PATH)));
            fields.extend(
                attributes
                    .flag(OTHER_PATH)
                    .then(|| ("RSMBD_NEW_PATH", path(OTHER_PATH))),
            );
        }
    }
    fields
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::netlink::Builder;

    fn unescape(mut text: &str) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(c) = text.chars().next() {
            let digits = text.strip_prefix("\\x").and_then(|rest| rest.get(..2));
            let (value, len) = match digits.and_then(|it| hex::decode(it).ok()) {
                Some(byte) => (byte, 4),
                None => (c.to_string().into_bytes(), c.len_utf8()),
            };
            bytes.extend(value);
            text = &text[len..];
        }
        bytes
    }

    #[test]
    fn any_name_is_one_printable_field_that_gives_the_name_back() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let pieces: [&[u8]; 12] = [
                b"\\",
                b"x",
                b"0a",
                b"|",
                b"\n",
                b"\0",
                b"\x1b",
                b"\xff",
                b"\xed\xa0\x80",
                "é".as_bytes(),
                "\u{2028}".as_bytes(),
                "\u{202e}".as_bytes(),
            ];
            let name: Vec<u8> = (0..6)
                .flat_map(|_| *random.choice(&pieces).unwrap())
                .copied()
                .collect();
            let escaped = escape(&name);
            assert!(
                !escaped.contains(|c| c == '|' || text::is_unprintable(c)),
                "{escaped}"
            );
            assert_eq!(unescape(&escaped), name, "{escaped}");
        }
        assert_eq!(escape(r"FIRM\xavier é"), r"FIRM\xavier é");
    }

    #[test]
    fn a_file_cannot_pass_for_a_stream() {
        assert_eq!(escape_path(b"/at 12:00/a:b"), r"/at 12:00/a\x3ab");
        assert_eq!(escape_path(b"/at 12:00/a\0b"), "/at 12:00/a:b");
    }

    #[test]
    fn a_record_has_sambas_form_and_escapes_its_prefix() {
        let user = Identity {
            name: "a|b".into(),
            ..Identity::default()
        };
        let attributes = Builder::default()
            .uint(NUMBER, 7)
            .u32(OPERATION, operation::RENAME)
            .u32(STATUS, Status::ACCESS_DENIED.0)
            .bytes(PEER, &[192, 0, 2, 1])
            .nest(IDENTITY, user.encode())
            .bytes(PATH, b"/s/old")
            .bytes(OTHER_PATH, b"/s/new\n");
        let record = Record::read(Attributes(attributes.encoded().unwrap()));
        assert_eq!(
            record.message,
            r"a\x7cb|192.0.2.1|renameat|fail (NT_STATUS_ACCESS_DENIED)|/s/old|/s/new\x0a"
        );
        assert!(record
            .fields
            .contains(&("RSMBD_NEW_PATH", r"/s/new\x0a".into())));
        assert_eq!(record.number, 7);
    }
}
