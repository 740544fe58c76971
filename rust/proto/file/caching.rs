// SPDX-License-Identifier: GPL-2.0

//! What clients may cache, and when they lose it (MS-FSA 2.1.4.12 and 2.1.5.18).
//!
//! An oplock is handled as a lease that belongs to one open and has fewer states.

use crate::{access::Access, Result, Status};

flags! {
    pub struct Caching: u32 {
        READ = 0x1,
        HANDLE = 0x2,
        WRITE = 0x4,
        ALL = 0x7,
    }
}

impl Caching {
    /// Nothing can be cached without reads.
    #[inline]
    fn usable(self) -> Self {
        self.when(self.contains(Self::READ))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OplockLevel(pub u8);

impl OplockLevel {
    pub const NONE: Self = Self(0);
    pub const II: Self = Self(1);
    pub const EXCLUSIVE: Self = Self(8);
    pub const BATCH: Self = Self(9);
    pub const LEASE: Self = Self(0xff);

    #[inline]
    pub fn caching(self) -> Caching {
        match self {
            Self::II => Caching::READ,
            Self::EXCLUSIVE => Caching::READ | Caching::WRITE,
            Self::BATCH => Caching::ALL,
            _ => Caching::NONE,
        }
    }

    /// The highest level within `state`.
    #[inline]
    pub fn of(state: Caching) -> Self {
        let mut levels = [Self::BATCH, Self::EXCLUSIVE, Self::II].into_iter();
        levels
            .find(|level| state.contains(level.caching()))
            .unwrap_or(Self::NONE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Oplock,
    LeaseV1,
    LeaseV2,
}

/// A break to tell the client of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    pub from: Caching,
    pub to: Caching,
    pub epoch: u16,
}

impl Notice {
    #[inline]
    pub fn needs_acknowledgment(&self) -> bool {
        self.from != Caching::READ
    }
}

/// What someone other than its holder is about to do to a grant's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contention {
    /// An open that the share modes allow.
    Open { access: Access, truncates: bool },
    /// An open that the share modes refuse, unless the holder closes its handles.
    Violation { truncates: bool },
    /// A rename or deletion, which cached handles should not hold up.
    Unlink,
    /// A write, a new size or a byte-range lock, or any change to a directory's entries.
    Change,
}

impl Contention {
    /// One of each kind that some grant tells apart from the others.
    pub(super) const KINDS: [Self; 6] = [
        Self::Open {
            access: Access::READ_CONTROL,
            truncates: false,
        },
        Self::Open {
            access: Access::READ_DATA,
            truncates: false,
        },
        Self::Open {
            access: Access::WRITE_DATA,
            truncates: true,
        },
        Self::Violation { truncates: true },
        Self::Unlink,
        Self::Change,
    ];

    /// Its place in [`Self::KINDS`], unless it leaves every grant alone.
    #[inline]
    pub(super) fn kind(self) -> Option<usize> {
        Some(match self {
            Self::Open {
                truncates: true, ..
            } => 2,
            Self::Open { access, .. } => match access.without(ATTRIBUTE_ACCESS) {
                Access::NONE => return None,
                Access::READ_CONTROL => 0,
                _ => 1,
            },
            Self::Violation { truncates: true } => 3,
            Self::Violation { .. } | Self::Unlink => 4,
            Self::Change => 5,
        })
    }
}

/// What an open may have beside another's exclusive oplock.
const ATTRIBUTE_ACCESS: Access = Access::READ_ATTRIBUTES
    .with(Access::WRITE_ATTRIBUTES)
    .with(Access::SYNCHRONIZE);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Breaking {
    /// What the client was told that it may keep.
    offered: Caching,
    /// What it may keep after all that happened since.
    required: Caching,
    /// Opens wait for the whole series of breaks that began with cached writes.
    began_with_writes: bool,
}

/// What one oplock or lease lets its client cache, and how far a break of that has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    kind: Kind,
    state: Caching,
    epoch: u16,
    breaking: Option<Breaking>,
}

impl Grant {
    /// It caches nothing yet.
    #[inline]
    pub fn new(kind: Kind, epoch: u16) -> Self {
        Self {
            kind,
            state: Caching::NONE,
            epoch,
            breaking: None,
        }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// What the client may still be caching, also during a break.
    #[inline]
    pub fn state(&self) -> Caching {
        self.state
    }

    #[inline]
    pub fn epoch(&self) -> u16 {
        self.epoch
    }

    #[inline]
    pub fn is_breaking(&self) -> bool {
        self.breaking.is_some()
    }

    /// What the client may cache if the server ends now. Cached writes outlast a break that is
    /// unanswered, but nobody has waited to change what is cached for reading.
    pub fn lasting_state(&self) -> Caching {
        match self.breaking {
            Some(breaking) if !self.state.contains(Caching::WRITE) => breaking.required,
            _ => self.state,
        }
    }

    /// How it was before the break that is under way, for a client that is yet to be told of that.
    pub fn before_break(&self) -> Self {
        let has_advanced = self.is_breaking() && self.kind == Kind::LeaseV2;
        Self {
            epoch: self.epoch.wrapping_sub(has_advanced.into()),
            breaking: None,
            ..*self
        }
    }

    pub fn set_epoch(&mut self, epoch: u16) {
        if self.kind == Kind::LeaseV2 {
            self.epoch = epoch;
        }
    }

    /// For a client that is back with `epoch`, after a time in which no break could reach it. A new
    /// epoch makes it drop the reads that it has cached (MS-SMB2 3.3.5.9.12).
    pub fn resume(&mut self, epoch: u16, has_locks: bool) {
        if self.is_breaking() {
            return;
        }
        self.set_epoch(epoch);
        if !self.state.contains(Caching::WRITE) {
            self.state = self.state.when(!has_locks);
            if !self.state.is_empty() {
                self.advance_epoch();
            }
        }
    }

    fn advance_epoch(&mut self) {
        self.epoch = self.epoch.wrapping_add((self.kind == Kind::LeaseV2).into());
    }

    /// Grants the part of `requested` that is `allowed`.
    pub fn promote(&mut self, requested: Caching, allowed: Caching) {
        let state = match self.kind {
            Kind::Oplock => OplockLevel::of(requested & allowed).caching(),
            Kind::LeaseV1 | Kind::LeaseV2 => (requested & allowed).usable(),
        };
        if state != self.state && state.contains(self.state) && !self.is_breaking() {
            self.state = state;
            self.advance_epoch();
        }
    }

    /// What remains of the state without the rights outside `keep`.
    fn reduced(&self, keep: Caching) -> Caching {
        match self.kind {
            Kind::Oplock if !keep.contains(self.state) => keep & self.state & Caching::READ,
            _ => (keep & self.state).usable(),
        }
    }

    fn notify(&mut self, breaking: Breaking) -> Notice {
        let notice = Notice {
            from: self.state,
            to: breaking.offered,
            epoch: self.epoch,
        };
        if notice.needs_acknowledgment() {
            self.breaking = Some(breaking);
        } else {
            self.state = notice.to;
        }
        notice
    }

    /// Takes away all but `keep`. During a break that is put off until the acknowledgment.
    pub fn revoke(&mut self, keep: Caching) -> Option<Notice> {
        let to = self.reduced(keep);
        if let Some(breaking) = &mut self.breaking {
            breaking.required = (breaking.required & to).usable();
            return None;
        }
        (to != self.state).then(|| {
            self.advance_epoch();
            let began_with_writes = self.state.contains(Caching::WRITE);
            self.notify(Breaking {
                offered: to,
                required: to,
                began_with_writes,
            })
        })
    }

    /// What the holder may keep, and whether the contender waits until it has given up the rest.
    pub fn verdict(&self, contention: Contention) -> (Caching, bool) {
        let has = |right| self.state.contains(right);
        let is_lease = self.kind != Kind::Oplock;
        match contention {
            Contention::Open { access, truncates } => {
                let harmless = ATTRIBUTE_ACCESS | Access::READ_CONTROL.when(is_lease);
                if harmless.contains(access) && !truncates {
                    return (Caching::ALL, false);
                }
                let flushing = self
                    .breaking
                    .is_some_and(|breaking| breaking.began_with_writes);
                let keep = (Caching::READ | Caching::HANDLE).when(!truncates);
                (keep, flushing || has(Caching::WRITE))
            }
            Contention::Violation { truncates: true } if !is_lease && has(Caching::HANDLE) => {
                (Caching::NONE, true)
            }
            Contention::Violation { .. } | Contention::Unlink => {
                (Caching::READ | Caching::WRITE, has(Caching::HANDLE))
            }
            Contention::Change => (Caching::NONE, false),
        }
    }

    /// The client keeps only `state` of a lease (MS-SMB2 3.3.5.22.2). Another break may follow.
    pub fn acknowledge(&mut self, state: Caching) -> Result<Option<Notice>> {
        let breaking = self.breaking.ok_or(Status::UNSUCCESSFUL)?;
        if !breaking.offered.contains(state) {
            return Err(Status::REQUEST_NOT_ACCEPTED);
        }
        (self.state, self.breaking) = (state.usable(), None);
        if breaking.required.contains(self.state) {
            return Ok(None);
        }
        // Like Windows, take the reads last and by themselves.
        let reads = Caching::READ.when(self.state != Caching::READ);
        let offered = self.reduced(breaking.required | reads);
        Ok(Some(self.notify(Breaking {
            offered,
            ..breaking
        })))
    }

    /// The same for an oplock, which a wrong level ends (MS-SMB2 3.3.5.22.1).
    pub fn acknowledge_level(&mut self, level: OplockLevel) -> Result<Option<Notice>> {
        if !self.is_breaking() {
            return Err(self.refuse_unasked(level));
        }
        let result = match level {
            OplockLevel::LEASE => Err(Status::INVALID_PARAMETER),
            OplockLevel::EXCLUSIVE if self.state == Caching::ALL => self.acknowledge(Caching::NONE),
            OplockLevel::NONE | OplockLevel::II => self
                .acknowledge(level.caching())
                .map_err(|_| Status::INVALID_OPLOCK_PROTOCOL),
            _ => Err(Status::INVALID_OPLOCK_PROTOCOL),
        };
        result.inspect_err(|_| self.forfeit())
    }

    /// The status for an answer that no break waits for. Like Windows, this looks at the level first,
    /// and counts an answer to a break from level II, which needs none, against the protocol.
    fn refuse_unasked(&self, level: OplockLevel) -> Status {
        match level {
            OplockLevel::LEASE => Status::INVALID_PARAMETER,
            OplockLevel::NONE | OplockLevel::II if !level.caching().contains(self.state) => {
                Status::INVALID_DEVICE_STATE
            }
            _ => Status::INVALID_OPLOCK_PROTOCOL,
        }
    }

    /// The client did not answer, or cannot be reached.
    pub fn forfeit(&mut self) {
        (self.state, self.breaking) = (Caching::NONE, None);
    }

    /// The most that a grant may have beside someone else's open of its stream.
    #[inline]
    pub fn allowed_beside_open(access: Access) -> Caching {
        Caching::ALL.without(Caching::WRITE.when(!ATTRIBUTE_ACCESS.contains(access)))
    }

    /// The most that a grant of `kind` may have beside this one. Oplocks and cached handles do not
    /// go together.
    pub fn allows(&self, kind: Kind) -> Caching {
        let excluding = Caching::WRITE | Caching::HANDLE.when(kind == Kind::Oplock);
        match self.state {
            Caching::NONE => Caching::ALL,
            state if state.intersects(excluding) => Caching::NONE,
            _ => Caching::READ | Caching::HANDLE.when(self.kind != Kind::Oplock),
        }
    }
}

#[cfg(test)]
mod tests;
