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
    /// Whether a child of this kind gets any entry from `parent`.
    pub fn inherits(is_directory: bool, parent: &Descriptor<'_>) -> bool {
        let mut entries = parent.dacl.unwrap_or(Acl::EMPTY).entries();
        entries.any(|ace| inherited_flags(ace.flags, is_directory).is_some())
    }

    /// Whether one of those entries allows.
    pub fn inherits_access(is_directory: bool, parent: &Descriptor<'_>) -> bool {
        let entries = parent.dacl.unwrap_or(Acl::EMPTY).entries();
        entries
            .filter(|ace| ace.effect() == Some(Effect::Allow))
            .any(|ace| inherited_flags(ace.flags, is_directory).is_some())
    }

    /// Combines what `parent` passes on with what `creator` asks for. The DACL is built in
    /// `scratch`, which is empty.
    pub fn descriptor<'a>(
        &self,
        parent: &Descriptor<'_>,
        creator: &Descriptor<'a>,
        scratch: &'a mut impl Sink,
    ) -> Result<Descriptor<'a>> {
        let is_explicit = creator.control.contains(Control::DACL_PRESENT);
        let protected = creator.control & Control::DACL_PROTECTED;
        let is_automatic =
            parent.control.contains(Control::DACL_AUTO_INHERITED) && protected.is_empty();
        let mut descriptor = Descriptor {
            control: Control::DACL_PRESENT
                | protected
                | Control::DACL_AUTO_INHERITED.when(is_automatic)
                | (creator.control & Control::SACL_PRESENT),
            owner: Some(self.owner),
            group: Some(self.group),
            sacl: creator.sacl,
            dacl: None,
        };
        if is_explicit && creator.dacl.is_none() {
            return Ok(descriptor);
        }

        let explicit = creator.dacl.unwrap_or(Acl::EMPTY);
        let inheritable = parent.dacl.filter(|_| is_automatic || !is_explicit);
        let inheritable = inheritable.unwrap_or(Acl::EMPTY);
        let template = if is_explicit { explicit } else { inheritable };
        template.build(scratch, |add| {
            for ace in explicit.entries() {
                if !(is_automatic && ace.flags.contains(AceFlags::INHERITED)) {
                    self.resolve(ace, add)?;
                }
            }
            for mut ace in inheritable.entries() {
                if let Some(flags) = inherited_flags(ace.flags, self.is_directory) {
                    ace.flags = flags | AceFlags::INHERITED.when(is_automatic);
                    self.resolve(ace, add)?;
                }
            }
            Ok(())
        })?;
        descriptor.dacl = Some(Acl::parse(scratch.written())?);
        Ok(descriptor)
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
