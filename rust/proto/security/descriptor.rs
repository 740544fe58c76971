// SPDX-License-Identifier: GPL-2.0

//! Self-relative security descriptors (MS-DTYP 2.4.6), and querying and setting their parts.

use super::{Ace, Acl};
use crate::{
    access::Access,
    sid::Sid,
    wire::{narrow, to_usize, view, Sink, U16, U32},
    Result, Status,
};

const REVISION: u8 = 1;

flags! {
    /// The control bits of a descriptor.
    pub struct Control: u16 {
        OWNER_DEFAULTED = 0x1,
        GROUP_DEFAULTED = 0x2,
        DACL_PRESENT = 0x4,
        DACL_DEFAULTED = 0x8,
        SACL_PRESENT = 0x10,
        SACL_DEFAULTED = 0x20,
        DACL_AUTO_INHERIT_REQUIRED = 0x100,
        SACL_AUTO_INHERIT_REQUIRED = 0x200,
        DACL_AUTO_INHERITED = 0x400,
        SACL_AUTO_INHERITED = 0x800,
        DACL_PROTECTED = 0x1000,
        SACL_PROTECTED = 0x2000,
        SELF_RELATIVE = 0x8000,
    }
}

flags! {
    /// The parts of a descriptor that a request is about (MS-DTYP 2.4.7).
    pub struct Information: u32 {
        OWNER = 0x1,
        GROUP = 0x2,
        DACL = 0x4,
        SACL = 0x8,
        LABEL = 0x10,
        ATTRIBUTE = 0x20,
        SCOPE = 0x40,
        BACKUP = 0x1_0000,
    }
}

impl Information {
    const IDENTITY: Self = Self::OWNER.with(Self::GROUP);

    /// Takes the bits of a request, in which `BACKUP` stands for every part.
    pub fn new(bits: u32) -> Self {
        let all = Self::IDENTITY | Self::DACL | Self::SACL;
        Self(bits) | all.when(Self(bits).contains(Self::BACKUP))
    }

    /// MS-FSA 2.1.5.14.
    pub fn access_to_query(self) -> Access {
        Access::READ_CONTROL.when(self.intersects(Self::IDENTITY | Self::DACL | Self::LABEL))
            | Access::SYSTEM_SECURITY.when(self.contains(Self::SACL))
    }

    /// MS-SMB2 3.3.5.21.3.
    pub fn access_to_set(self) -> Access {
        Access::WRITE_OWNER.when(self.intersects(Self::IDENTITY | Self::LABEL))
            | Access::WRITE_DAC.when(self.intersects(Self::DACL | Self::ATTRIBUTE))
            | Access::SYSTEM_SECURITY.when(self.intersects(Self::SACL | Self::SCOPE))
    }

    /// The control bits that belong to these parts.
    fn control(self) -> Control {
        let dacl = Control::DACL_PRESENT
            | Control::DACL_DEFAULTED
            | Control::DACL_AUTO_INHERITED
            | Control::DACL_PROTECTED;
        let sacl = Control::SACL_PRESENT
            | Control::SACL_DEFAULTED
            | Control::SACL_AUTO_INHERITED
            | Control::SACL_PROTECTED;
        Control::OWNER_DEFAULTED.when(self.contains(Self::OWNER))
            | Control::GROUP_DEFAULTED.when(self.contains(Self::GROUP))
            | dacl.when(self.contains(Self::DACL))
            | sacl.when(self.contains(Self::SACL))
    }
}

wire_struct! {
    /// The start of a descriptor, with the offsets of its parts.
    struct Header {
        revision: u8,
        sbz1: u8,
        control: U16,
        owner: U32,
        group: U32,
        sacl: U32,
        dacl: U32,
    }
}

/// A security descriptor, decoded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Descriptor<'a> {
    pub control: Control,
    pub owner: Option<Sid>,
    pub group: Option<Sid>,
    pub sacl: Option<Acl<'a>>,
    /// Without one, everything is allowed.
    pub dacl: Option<Acl<'a>>,
}

impl<'a> Descriptor<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        Self::parse_at(bytes, 0)
    }

    /// Whether a list of it is beyond [`super::MAX_ACES`], for which [`Self::parse`] refuses it.
    pub fn has_too_many_entries(bytes: &[u8]) -> bool {
        let offsets = view::<Header>(bytes).map(|header| [header.sacl, header.dacl].map(to_usize));
        let offsets = offsets.into_iter().flatten().filter(|&offset| offset != 0);
        offsets
            .filter_map(|offset| bytes.get(offset..))
            .any(Acl::has_too_many_entries)
    }

    /// Decodes one that begins at `start`, though its offsets count from the start of `bytes`.
    pub(super) fn parse_at(bytes: &'a [u8], start: usize) -> Result<Self> {
        let header = bytes
            .get(start..)
            .and_then(|rest| view::<Header>(rest).ok());
        let header = header.ok_or(Status::INVALID_SECURITY_DESCR)?;
        if header.revision != REVISION {
            return Err(Status::UNKNOWN_REVISION);
        }
        let body = start.saturating_add(size_of::<Header>());
        // ksmbd adds `start` to the zero offset of an absent part too.
        let part = |offset: U32| match to_usize(offset) {
            offset if offset == 0 || offset == start => Ok(None),
            offset => match bytes.get(offset..) {
                Some(part) if offset >= body => Ok(Some(part)),
                _ => Err(Status::INVALID_SECURITY_DESCR),
            },
        };
        let sacl = part(header.sacl)?.map(Acl::parse).transpose()?;
        let dacl = part(header.dacl)?.map(Acl::parse).transpose()?;
        Ok(Self {
            control: Control(header.control.get()).without(Control::SELF_RELATIVE)
                | Control::SACL_PRESENT.when(sacl.is_some())
                | Control::DACL_PRESENT.when(dacl.is_some()),
            owner: part(header.owner)?.map(Sid::parse).transpose()?,
            group: part(header.group)?.map(Sid::parse).transpose()?,
            sacl,
            dacl,
        })
    }

    pub fn encode(&self, sink: &mut impl Sink) -> Result {
        let origin = sink.position();
        self.encode_from(origin, sink)
    }

    /// Appends it, with offsets that count from the position `origin`.
    pub(super) fn encode_from<S: Sink>(&self, origin: usize, sink: &mut S) -> Result {
        let start = sink.position();
        sink.put_value(&Header::default())?;
        let offset = |sink: &mut S| narrow(sink.position().saturating_sub(origin)).map(U32::new);
        let mut header = Header {
            revision: REVISION,
            control: (self.control | Control::SELF_RELATIVE).0.into(),
            ..Header::default()
        };
        for (field, sid) in [
            (&mut header.owner, &self.owner),
            (&mut header.group, &self.group),
        ] {
            if let Some(sid) = sid {
                *field = offset(sink)?;
                sid.encode(sink)?;
            }
        }
        for (field, acl) in [(&mut header.sacl, self.sacl), (&mut header.dacl, self.dacl)] {
            if let Some(acl) = acl {
                *field = offset(sink)?;
                acl.encode(sink)?;
            }
        }
        sink.patch(start, &header)
    }

    /// A copy with only these parts.
    pub fn select(&self, parts: Information) -> Self {
        Self {
            control: self.control & parts.control(),
            owner: self.owner.filter(|_| parts.contains(Information::OWNER)),
            group: self.group.filter(|_| parts.contains(Information::GROUP)),
            sacl: self.sacl.filter(|_| parts.contains(Information::SACL)),
            dacl: self.dacl.filter(|_| parts.contains(Information::DACL)),
        }
    }

    /// Replaces these parts by those of `new` (MS-FSA 2.1.5.17). The DACL is built in `scratch`,
    /// which is empty.
    pub fn set<S: Sink>(&mut self, parts: Information, new: &Self, scratch: &'a mut S) -> Result {
        if parts.contains(Information::OWNER) {
            self.owner = Some(new.owner.ok_or(Status::INVALID_OWNER)?);
        }
        if parts.contains(Information::GROUP) {
            self.group = Some(new.group.ok_or(Status::INVALID_PRIMARY_GROUP)?);
        }
        if parts.contains(Information::SACL) {
            self.sacl = new.sacl;
        }
        if parts.contains(Information::DACL) {
            self.dacl = new.dacl.map(|acl| map_generic(acl, scratch)).transpose()?;
        }
        // A list counts as automatically inherited only if the request says that it must be.
        let lacks = |required| !new.control.contains(required);
        let manual = Control::DACL_AUTO_INHERITED.when(lacks(Control::DACL_AUTO_INHERIT_REQUIRED))
            | Control::SACL_AUTO_INHERITED.when(lacks(Control::SACL_AUTO_INHERIT_REQUIRED));
        self.control = self.control.without(parts.control())
            | (new.control.without(manual) & parts.control())
            | Control::DACL_PRESENT;
        Ok(())
    }
}

fn map_generic<'a>(acl: Acl<'_>, scratch: &'a mut impl Sink) -> Result<Acl<'a>> {
    acl.build(scratch, |add| {
        acl.entries().try_for_each(|mut ace: Ace<'_>| {
            if ace.is_effective() {
                ace.mask = ace.mask.map_generic();
            }
            add(ace)
        })
    })?;
    Acl::parse(scratch.written())
}
