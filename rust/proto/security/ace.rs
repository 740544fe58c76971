// SPDX-License-Identifier: GPL-2.0

//! Access control entries and their lists (MS-DTYP 2.4.4, 2.4.5).

use crate::{
    access::Access,
    sid::Sid,
    wire::{narrow, split, Sink, U16, U32},
    Result, Status,
};
use core::iter;

/// The most entries that a list may have. It bounds the work of one access check.
pub const MAX_ACES: usize = 1024;

const ACCESS_ALLOWED: u8 = 0x0;
const ACCESS_DENIED: u8 = 0x1;
const ACCESS_ALLOWED_COMPOUND: u8 = 0x4;
const ACCESS_DENIED_OBJECT: u8 = 0x6;
const ACCESS_DENIED_CALLBACK: u8 = 0xa;
const ACCESS_DENIED_CALLBACK_OBJECT: u8 = 0xc;
const SYSTEM_MANDATORY_LABEL: u8 = 0x11;
const SYSTEM_RESOURCE_ATTRIBUTE: u8 = 0x12;
const SYSTEM_ACCESS_FILTER: u8 = 0x15;

flags! {
    /// The flags of an entry, which say how it is inherited.
    pub struct AceFlags: u8 {
        OBJECT_INHERIT = 0x1,
        CONTAINER_INHERIT = 0x2,
        NO_PROPAGATE_INHERIT = 0x4,
        INHERIT_ONLY = 0x8,
        INHERITED = 0x10,
        /// Inherited by both files and directories.
        INHERIT = 0x3,
        /// All flags that steer inheritance.
        INHERITANCE = 0xf,
        /// Whether an entry of a SACL is about successes, and about failures.
        AUDITED_OUTCOMES = 0xc0,
    }
}

wire_struct! {
    /// ACE_HEADER, and the access mask that follows it.
    struct AceHeader {
        kind: u8,
        flags: u8,
        size: U16,
        mask: U32,
    }

    /// The start of an ACL, which its entries follow.
    struct AclHeader {
        revision: u8,
        sbz1: u8,
        size: U16,
        count: U16,
        sbz2: U16,
    }
}

/// Whether an entry allows or denies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    Allow,
    Deny,
}

/// An access control entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ace<'a> {
    kind: u8,
    pub flags: AceFlags,
    pub mask: Access,
    /// The flags and GUIDs of an object entry.
    object: &'a [u8],
    pub sid: Sid,
    /// A condition, an attribute or padding.
    data: &'a [u8],
}

impl<'a> Ace<'a> {
    pub fn new(effect: Effect, flags: AceFlags, mask: Access, sid: Sid) -> Self {
        Self {
            kind: match effect {
                Effect::Allow => ACCESS_ALLOWED,
                Effect::Deny => ACCESS_DENIED,
            },
            flags,
            mask,
            object: &[],
            sid,
            data: &[],
        }
    }

    /// Decodes the entry at the start of `bytes`, and returns what follows.
    fn parse(bytes: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (header, rest) = split::<AceHeader>(bytes).ok()?;
        let len = usize::from(header.size).checked_sub(size_of::<AceHeader>())?;
        let (body, rest) = rest.split_at_checked(len)?;
        let (object, body) = body.split_at_checked(object_len(header.kind, body)?)?;
        let sid = Sid::parse(body).ok()?;
        let ace = Self {
            kind: header.kind,
            flags: AceFlags(header.flags),
            mask: Access(header.mask.get()),
            object,
            sid,
            data: body.get(sid.wire_len()..)?,
        };
        Some((ace, rest))
    }

    pub fn encode(&self, sink: &mut impl Sink) -> Result {
        let parts = [self.object.len(), self.sid.wire_len(), self.data.len()];
        let size = parts
            .into_iter()
            .fold(size_of::<AceHeader>(), usize::saturating_add);
        sink.put_value(&AceHeader {
            kind: self.kind,
            flags: self.flags.0,
            size: narrow::<u16, _>(size)?.into(),
            mask: self.mask.0.into(),
        })?;
        sink.put(self.object)?;
        self.sid.encode(sink)?;
        sink.put(self.data)
    }

    /// Whether it allows or denies, if either. Conditions and object types are not evaluated, so an
    /// entry with them never allows and always denies.
    pub fn effect(&self) -> Option<Effect> {
        match self.kind {
            ACCESS_ALLOWED => Some(Effect::Allow),
            ACCESS_DENIED
            | ACCESS_DENIED_OBJECT
            | ACCESS_DENIED_CALLBACK
            | ACCESS_DENIED_CALLBACK_OBJECT => Some(Effect::Deny),
            _ => None,
        }
    }

    /// Whether it allows or denies with no condition or object type.
    pub fn is_plain(&self) -> bool {
        matches!(self.kind, ACCESS_ALLOWED | ACCESS_DENIED)
    }

    /// Whether it is one of those entries of a SACL that Windows lets any user set.
    pub fn is_label(&self) -> bool {
        matches!(
            self.kind,
            SYSTEM_MANDATORY_LABEL | SYSTEM_RESOURCE_ATTRIBUTE
        )
    }

    /// Whether it applies to the object that has it.
    pub fn is_effective(&self) -> bool {
        !self.flags.contains(AceFlags::INHERIT_ONLY)
    }
}

/// How many bytes lie between the mask and the SID, if the type is known.
fn object_len(kind: u8, body: &[u8]) -> Option<usize> {
    match kind {
        0x5..=0x8 | 0xb | 0xc | 0xf | 0x10 => Some(match body.first()? & 3 {
            0 => 4,
            3 => 36,
            _ => 20,
        }),
        ACCESS_ALLOWED_COMPOUND => None,
        _ => (kind <= SYSTEM_ACCESS_FILTER).then_some(0),
    }
}

/// An access control list whose entries are all well formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acl<'a> {
    revision: u8,
    count: u16,
    entries: &'a [u8],
}

impl<'a> Acl<'a> {
    /// The list that allows nothing.
    pub const EMPTY: Self = Self {
        revision: 2,
        count: 0,
        entries: &[],
    };

    /// The list that allows everyone everything, as the lack of a list does.
    pub const OPEN: Self = Self {
        count: 1,
        entries: b"\0\0\x14\0\xff\x01\x1f\0\x01\x01\0\0\0\0\0\x01\0\0\0\0",
        ..Self::EMPTY
    };

    /// Decodes the list at the start of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::try_parse(bytes).ok_or(Status::INVALID_ACL)
    }

    pub(super) fn has_too_many_entries(bytes: &[u8]) -> bool {
        split::<AclHeader>(bytes).is_ok_and(|(header, _)| usize::from(header.count) > MAX_ACES)
    }

    fn try_parse(bytes: &'a [u8]) -> Option<Self> {
        let (header, _) = split::<AclHeader>(bytes).ok()?;
        if !(2..=4).contains(&header.revision) || Self::has_too_many_entries(bytes) {
            return None;
        }
        let body = bytes.get(size_of::<AclHeader>()..header.size.into())?;
        let unused = (0..header.count.get()).try_fold(body, |rest, _| Some(Ace::parse(rest)?.1))?;
        Some(Self {
            revision: header.revision,
            count: header.count.get(),
            entries: body.get(..body.len().checked_sub(unused.len())?)?,
        })
    }

    pub fn entries(self) -> impl Iterator<Item = Ace<'a>> + Clone {
        let mut rest = self.entries;
        iter::from_fn(move || {
            let ace;
            (ace, rest) = Ace::parse(rest)?;
            Some(ace)
        })
    }

    pub fn is_empty(self) -> bool {
        self.count == 0
    }

    pub fn encode(self, sink: &mut impl Sink) -> Result {
        self.build(sink, |add| self.entries().try_for_each(add))
    }

    /// Appends a list of this one's revision, with the entries that `fill` adds.
    pub fn build<'e>(
        self,
        sink: &mut impl Sink,
        fill: impl FnOnce(&mut dyn FnMut(Ace<'e>) -> Result) -> Result,
    ) -> Result {
        let start = sink.position();
        sink.put_value(&AclHeader::default())?;
        let mut count = 0u16;
        fill(&mut |ace| {
            count = count.saturating_add(1);
            if usize::from(count) > MAX_ACES {
                return Err(Status::INVALID_ACL);
            }
            ace.encode(sink)
        })?;
        let size = u16::try_from(sink.position().saturating_sub(start));
        let header = AclHeader {
            revision: self.revision,
            size: size.map_err(|_| Status::INVALID_ACL)?.into(),
            count: count.into(),
            ..AclHeader::default()
        };
        sink.patch(start, &header)
    }
}
