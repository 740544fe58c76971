// SPDX-License-Identifier: GPL-2.0

//! `share acl`: the permissions of a share itself, as Samba's sharesec prints them.

use super::value::{split, unquote, Parsed, Value};
use crate::sid::{self, Sid};
use proto::{
    access::Access,
    security::{Ace, AceFlags, Acl, Control, Descriptor, Effect},
    wire::SliceSink,
};
use std::fmt;

/// The names that sharesec has for the three levels of Windows' dialog.
const LEVELS: [(&str, u32); 3] = [
    ("READ", 0x0012_00a9),
    ("CHANGE", 0x0013_01ff),
    ("FULL", ShareAcl::FULL),
];
/// One entry, which allows or denies the rights in `mask`.
#[derive(Clone, PartialEq)]
pub struct ShareAce {
    pub sid: Sid,
    pub allows: bool,
    pub mask: u32,
}

/// The entries in their order. Without any, the share has no ACL and so no limit.
#[derive(Clone, Default)]
pub struct ShareAcl(pub Vec<ShareAce>);

impl ShareAcl {
    pub const FULL: u32 = Access::FILE_ALL.0;

    /// The rights of a user to whom the entries apply that `applies` picks (MS-DTYP 2.5.3.2).
    pub fn rights(&self, applies: impl Fn(&ShareAce) -> bool) -> u32 {
        if self.0.is_empty() {
            return u32::MAX;
        }
        let (mut allowed, mut denied) = (0, 0);
        for entry in self.0.iter().filter(|entry| applies(entry)) {
            if entry.allows {
                allowed |= entry.mask & !denied;
            } else {
                denied |= entry.mask;
            }
        }
        allowed
    }

    /// It as a security descriptor, unless it has more entries than one can hold.
    pub fn descriptor(&self) -> Option<Vec<u8>> {
        const LONGEST_ENTRY: usize = 76;
        let open = [ShareAce::new(sid::EVERYONE, true, Self::FULL)];
        let entries = if self.0.is_empty() {
            &open[..]
        } else {
            &self.0
        };
        let mut memory = vec![0; (entries.len() + 1) * LONGEST_ENTRY];
        let mut list = SliceSink::new(&mut memory);
        let built = Acl::EMPTY.build(&mut list, |add| {
            entries.iter().try_for_each(|it| {
                let effect = if it.allows {
                    Effect::Allow
                } else {
                    Effect::Deny
                };
                add(Ace::new(effect, AceFlags::NONE, Access(it.mask), it.sid))
            })
        });
        built.ok()?;
        let descriptor = Descriptor {
            control: Control::DACL_PRESENT,
            dacl: Some(Acl::parse(list.finish()).ok()?),
            ..Descriptor::default()
        };
        let mut memory = vec![0; (entries.len() + 1) * LONGEST_ENTRY];
        let mut whole = SliceSink::new(&mut memory);
        descriptor.encode(&mut whole).ok()?;
        Some(whole.finish().to_vec())
    }
}

impl ShareAce {
    /// `mask` may have generic rights.
    pub fn new(sid: Sid, allows: bool, mask: u32) -> Self {
        let mask = Access(mask).map_generic().0;
        Self { sid, allows, mask }
    }

    /// `SID:ALLOWED/READ`. sharesec has flags in the middle, which mean nothing on a share.
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_uppercase();
        let (sid, rest) = text.split_once(':')?;
        let (kind, rights) = match rest.split('/').collect::<Vec<_>>()[..] {
            [kind, rights] | [kind, "0" | "0X0", rights] => (kind, rights),
            _ => return None,
        };
        let mask = match LEVELS.iter().find(|(name, _)| *name == rights) {
            Some((_, mask)) => *mask,
            None => u32::from_str_radix(rights.strip_prefix("0X")?, 16).ok()?,
        };
        let allows = kind == "ALLOWED";
        (allows || kind == "DENIED").then_some(Self::new(sid.parse().ok()?, allows, mask))
    }

    fn show(&self) -> String {
        let kind = if self.allows { "ALLOWED" } else { "DENIED" };
        match LEVELS.iter().find(|(_, mask)| *mask == self.mask) {
            Some((level, _)) => format!("{}:{kind}/{level}", self.sid),
            None => format!("{}:{kind}/{:#x}", self.sid, self.mask),
        }
    }
}

impl Value for ShareAcl {
    fn parse(text: &str) -> Parsed<Self> {
        let entry = |text: &String| {
            ShareAce::parse(text).ok_or_else(|| {
                format!("\"{text}\" is not SID:ALLOWED or SID:DENIED with /READ, /CHANGE or /FULL")
            })
        };
        let entries = split(unquote(text))?;
        entries.iter().map(entry).collect::<Parsed<_>>().map(Self)
    }

    fn show(&self) -> String {
        self.to_string()
    }
}

impl fmt::Display for ShareAcl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.0.iter().map(ShareAce::show).collect();
        f.write_str(&entries.join(" "))
    }
}
