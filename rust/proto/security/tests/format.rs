// SPDX-License-Identifier: GPL-2.0

//! Descriptors on the wire and on disk.

use super::*;
use crate::{
    security::posix::{Entry, Inode, Permissions, Tag},
    Status,
};

fn hex(text: &str) -> Vec<u8> {
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn samples() -> impl Iterator<Item = (&'static str, Vec<u8>)> {
    let lines = include_str!("samples.txt").lines();
    lines.filter(|line| !line.starts_with('#')).map(|line| {
        let fields: Vec<_> = line.split(' ').collect();
        (fields[0], hex(fields[2]))
    })
}

fn sample(wanted: &str) -> Vec<u8> {
    samples().find(|(name, _)| *name == wanted).unwrap().1
}

fn encoded(descriptor: &Descriptor<'_>) -> Vec<u8> {
    let mut bytes = Vec::new();
    descriptor.encode(&mut bytes).unwrap();
    bytes
}

#[test]
fn descriptors_round_trip() {
    for mut rng in seeds() {
        let mut descriptor = with_dacl(Control::DACL_PROTECTED, &random_entries(&mut rng));
        descriptor.owner = rng.bool().then(|| user(1));
        descriptor.group = rng.bool().then(|| group(1));
        let part = descriptor.select(Information(rng.u32(..8)));
        assert_eq!(Descriptor::parse(&encoded(&part)), Ok(part));
    }
}

#[test]
fn both_servers_entries_are_read() {
    for name in ["samba-unix.txt", "ksmbd-unix.txt"] {
        let value = sample(name);
        let descriptor = ntacl::parse(&value).unwrap().descriptor;
        let first = [
            deny(user(1002), Access::READ_DATA),
            allow(EVERYONE, Access(0x12_00a9)),
        ];
        assert_eq!(entries(&descriptor)[..2], first);
        assert_eq!(descriptor.owner.is_some(), name.starts_with("samba"));
    }
}

#[test]
fn what_is_written_is_what_samba_writes() {
    for (_, mut value) in samples().filter(|(name, _)| name.starts_with("samba")) {
        value[14..78].fill(0);
        let stored = ntacl::parse(&value).unwrap();
        let mut written = Vec::new();
        ntacl::encode(
            &stored.descriptor,
            stored.fingerprint.unwrap(),
            &mut written,
        )
        .unwrap();
        assert_eq!(written, value);
    }
}

#[test]
fn older_versions_are_read() {
    let descriptor = with_dacl(Control::NONE, &[allow(EVERYONE, Access::FILE_READ)]);
    for (version, start) in [(1, 8), (2, 28), (3, 80)] {
        let mut value = vec![version, 0, version, 0, 0, 0, 2, 0];
        value.resize(start, 0);
        descriptor.encode_from(0, &mut value).unwrap();
        let stored = ntacl::parse(&value).unwrap();
        assert_eq!((stored.descriptor, stored.fingerprint), (descriptor, None));
    }
}

/// The SHA-256 of these bytes is the fingerprint in samba-plain.txt and ksmbd-plain.txt.
#[test]
fn the_fingerprint_has_the_bytes_that_both_servers_hash() {
    let access = [
        (Tag::Owner, 7),
        (Tag::User(1001), 7),
        (Tag::OwningGroup, 5),
        (Tag::Group(1001), 5),
        (Tag::Mask, 7),
        (Tag::Other, 5),
    ]
    .map(|(tag, bits)| Entry {
        tag,
        permissions: Permissions(bits),
    });
    let inode = Inode {
        uid: 1001,
        gid: 1001,
        mode: 0o100_775,
        access: &access,
        default: &[],
    };
    let expected = hex(concat!(
        "0000020000000000e903000000000000e903000000000000fd810000060000000600000000000000",
        "02000200070000000100010000000000e90300000000000007000000000000000400040005000000",
        "0300030000000000e903000000000000050000000000000006000600070000000500050005000000",
    ));
    for writer in [ntacl::Writer::Samba, ntacl::Writer::Ksmbd] {
        let mut bytes = Vec::new();
        ntacl::put_fingerprint(&inode, writer, &mut bytes).unwrap();
        assert_eq!(bytes, expected);
    }
}

#[test]
fn a_truncated_value_is_refused() {
    for (name, value) in samples() {
        assert!(ntacl::parse(&value).is_ok(), "{name}");
        for len in 0..value.len() {
            assert!(ntacl::parse(&value[..len]).is_err(), "{name} at {len}");
        }
    }
}

#[test]
fn a_damaged_value_is_refused_or_encodes_again() {
    let samples: Vec<_> = samples().collect();
    for mut rng in seeds() {
        let mut value = rng.choice(&samples).unwrap().1.clone();
        for _ in 0..rng.u8(1..4) {
            let at = rng.usize(150..value.len());
            value[at] = rng.u8(..);
        }
        if let Ok(stored) = ntacl::parse(&value) {
            assert_eq!(
                Descriptor::parse(&encoded(&stored.descriptor)),
                Ok(stored.descriptor)
            );
        }
    }
}

#[test]
fn lists_are_bounded() {
    let build = |count| {
        let entries = std::iter::repeat_n(allow(EVERYONE, Access::NONE), count);
        Acl::EMPTY.build(&mut Vec::new(), |add| entries.clone().try_for_each(add))
    };
    assert_eq!(build(MAX_ACES), Ok(()));
    assert_eq!(build(MAX_ACES + 1), Err(Status::INVALID_ACL));
}
