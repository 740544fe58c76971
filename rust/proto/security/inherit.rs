// SPDX-License-Identifier: GPL-2.0

//! The descriptor of a new file or directory (MS-DTYP 2.5.3.4).

use super::{Ace, AceFlags, Acl, Control, Descriptor, Effect, CREATOR_GROUP, CREATOR_OWNER};
use crate::{sid::Sid, wire::Sink, Result};

/// The object that is being created.
pub struct Child {
    pub is_directory: bool,
    pub owner: Sid,
    pub group: Sid,
}

impl Child {
    /// Whether a child of this kind gets any entry from the DACL of `parent`.
    pub fn inherits(is_directory: bool, parent: &Descriptor<'_>) -> bool {
        passes_on(parent.dacl, is_directory)
    }

    /// Whether it gets any from the SACL.
    pub fn inherits_sacl(is_directory: bool, parent: &Descriptor<'_>) -> bool {
        passes_on(parent.sacl, is_directory)
    }

    /// Whether one of those entries allows.
    pub fn inherits_access(is_directory: bool, parent: &Descriptor<'_>) -> bool {
        let entries = parent.dacl.unwrap_or(Acl::EMPTY).entries();
        entries
            .filter(|ace| ace.effect() == Some(Effect::Allow))
            .any(|ace| inherited_flags(ace.flags, is_directory).is_some())
    }

    /// Combines what `parent` passes on with what `creator` asks for. The DACL and the SACL are
    /// built in `scratch`, which is empty.
    pub fn descriptor<'a, S: Sink>(
        &self,
        parent: &Descriptor<'_>,
        creator: &Descriptor<'_>,
        [for_dacl, for_sacl]: &'a mut [S; 2],
    ) -> Result<Descriptor<'a>> {
        let is_automatic = |automatic, protected| {
            parent.control.contains(automatic) && !creator.control.contains(protected)
        };
        let mut descriptor = Descriptor {
            owner: Some(self.owner),
            group: Some(self.group),
            ..Descriptor::default()
        };

        let merges = is_automatic(Control::DACL_AUTO_INHERITED, Control::DACL_PROTECTED);
        descriptor.control |= Control::DACL_PRESENT
            | (creator.control & Control::DACL_PROTECTED)
            | Control::DACL_AUTO_INHERITED.when(merges);
        if creator.dacl.is_some() || !creator.control.contains(Control::DACL_PRESENT) {
            descriptor.dacl = Some(self.list(parent.dacl, creator.dacl, merges, for_dacl)?);
        }

        if creator.sacl.is_some() || Self::inherits_sacl(self.is_directory, parent) {
            let merges = is_automatic(Control::SACL_AUTO_INHERITED, Control::SACL_PROTECTED);
            descriptor.control |= Control::SACL_PRESENT
                | (creator.control & Control::SACL_PROTECTED)
                | Control::SACL_AUTO_INHERITED.when(merges);
            descriptor.sacl = Some(self.list(parent.sacl, creator.sacl, merges, for_sacl)?);
        }
        Ok(descriptor)
    }

    /// One of the child's two lists (MS-DTYP 2.5.3.4.2). An `explicit` one takes the place of what
    /// is inherited, unless inheritance `is_automatic`.
    fn list<'a>(
        &self,
        parents: Option<Acl<'_>>,
        explicit: Option<Acl<'_>>,
        is_automatic: bool,
        scratch: &'a mut impl Sink,
    ) -> Result<Acl<'a>> {
        let inheritable = parents.filter(|_| is_automatic || explicit.is_none());
        let inheritable = inheritable.unwrap_or(Acl::EMPTY);
        explicit.unwrap_or(inheritable).build(scratch, |add| {
            for ace in explicit.unwrap_or(Acl::EMPTY).entries() {
                if !(is_automatic && ace.flags.contains(AceFlags::INHERITED)) {
                    self.resolve(ace, add)?;
                }
            }
            for mut ace in inheritable.entries() {
                if let Some(flags) = inherited_flags(ace.flags, self.is_directory) {
                    ace.flags = flags
                        | (ace.flags & AceFlags::AUDITED_OUTCOMES)
                        | AceFlags::INHERITED.when(is_automatic);
                    self.resolve(ace, add)?;
                }
            }
            Ok(())
        })?;
        Acl::parse(scratch.written())
    }

    /// Adds `ace` in concrete terms. One that names the creator and is inherited further becomes
    /// two, since the next creator may be somebody else.
    fn resolve<'e>(&self, mut ace: Ace<'e>, add: &mut dyn FnMut(Ace<'e>) -> Result) -> Result {
        if !ace.is_effective() {
            return add(ace);
        }
        let mut concrete = ace;
        concrete.mask = ace.mask.map_generic();
        concrete.sid = match ace.sid {
            CREATOR_OWNER => self.owner,
            CREATOR_GROUP => self.group,
            _ => return add(concrete),
        };
        concrete.flags = ace.flags.without(AceFlags::INHERITANCE);
        add(concrete)?;
        if self.is_directory && ace.flags.intersects(AceFlags::INHERIT) {
            ace.flags |= AceFlags::INHERIT_ONLY;
            add(ace)?;
        }
        Ok(())
    }
}

fn passes_on(list: Option<Acl<'_>>, is_directory: bool) -> bool {
    let mut entries = list.unwrap_or(Acl::EMPTY).entries();
    entries.any(|ace| inherited_flags(ace.flags, is_directory).is_some())
}

/// The flags of the child's copy of an entry, if it gets one (the table in MS-DTYP 2.5.3.4.4).
fn inherited_flags(flags: AceFlags, is_directory: bool) -> Option<AceFlags> {
    let applies = flags.contains(if is_directory {
        AceFlags::CONTAINER_INHERIT
    } else {
        AceFlags::OBJECT_INHERIT
    });
    let propagates = is_directory && !flags.contains(AceFlags::NO_PROPAGATE_INHERIT);
    let onward = (flags & AceFlags::INHERIT).when(propagates);
    (applies || !onward.is_empty()).then_some(onward | AceFlags::INHERIT_ONLY.when(!applies))
}
