// SPDX-License-Identifier: GPL-2.0

//! The file information classes that can be set (MS-FSCC 2.4, MS-FSA 2.1.5.15).

use super::{ea, Attributes, Times};
use crate::{
    access::Access,
    filetime::FileTime,
    wire::{field, split, Utf16, Wire, I64, U32, U64},
    Result, Status,
};

/// What a time in FileBasicInformation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeChange {
    Keep,
    /// Operations on this open no longer update the time.
    Freeze,
    /// They update it again.
    Thaw,
    /// Sets the time, and freezes it.
    Set(FileTime),
}

impl TimeChange {
    fn parse(time: I64) -> Result<Self> {
        match time.get() {
            0 => Ok(Self::Keep),
            -1 => Ok(Self::Freeze),
            -2 => Ok(Self::Thaw),
            time @ 1.. => Ok(Self::Set(FileTime(time))),
            _ => Err(Status::INVALID_PARAMETER),
        }
    }

    #[inline]
    pub fn time(self) -> Option<FileTime> {
        match self {
            Self::Set(time) => Some(time),
            _ => None,
        }
    }

    /// Whether the time is frozen afterwards, if that changes.
    #[inline]
    pub fn freezes(self) -> Option<bool> {
        (self != Self::Keep).then_some(self != Self::Thaw)
    }
}

/// A request to set FileBasicInformation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BasicChange {
    pub creation: TimeChange,
    pub access: TimeChange,
    pub write: TimeChange,
    pub change: TimeChange,
    /// The new attributes, or empty to keep the old ones.
    pub attributes: Attributes,
}

impl BasicChange {
    /// The attributes of a file that had `old`, after this change (MS-FSA 2.1.5.15.2).
    pub fn apply(&self, old: Attributes) -> Result<Attributes> {
        let forbidden = if old.contains(Attributes::DIRECTORY) {
            Attributes::TEMPORARY
        } else {
            Attributes::DIRECTORY
        };
        if self.attributes.intersects(forbidden) {
            return Err(Status::INVALID_PARAMETER);
        }
        let settable = Attributes::SETTABLE.when(!self.attributes.is_empty());
        Ok(old.without(settable) | (self.attributes & settable))
    }
}

flags! {
    /// The create options that FileModeInformation shows (MS-FSCC 2.4.31).
    pub struct Mode: u32 {
        WRITE_THROUGH = 0x2,
        SEQUENTIAL_ONLY = 0x4,
        NO_INTERMEDIATE_BUFFERING = 0x8,
        SYNCHRONOUS_IO_ALERT = 0x10,
        SYNCHRONOUS_IO_NONALERT = 0x20,
        DELETE_ON_CLOSE = 0x1000,
    }
}

impl Mode {
    /// The server ignores the options for synchronous I/O (MS-SMB2 2.2.13).
    pub fn from_create_options(options: u32) -> Self {
        let shown = Self::WRITE_THROUGH | Self::SEQUENTIAL_ONLY | Self::DELETE_ON_CLOSE;
        Self(options) & (shown | Self::NO_INTERMEDIATE_BUFFERING)
    }

    /// MS-FSA 2.1.5.15.8.
    pub fn change(self, new: Self) -> Result<Self> {
        if !(Self::WRITE_THROUGH | Self::SEQUENTIAL_ONLY).contains(new) {
            return Err(Status::INVALID_PARAMETER);
        }
        let buffered = !self.contains(Self::NO_INTERMEDIATE_BUFFERING);
        let settable = Self::SEQUENTIAL_ONLY | Self::WRITE_THROUGH.when(buffered);
        Ok(self.without(settable) | (new & settable))
    }
}

/// The new name of a rename or link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target<'a> {
    pub name: Utf16<'a>,
    pub replace: bool,
}

wire_struct! {
    /// FileBasicInformation without the reserved field at its end, which clients may leave out.
    struct BasicInput {
        times: Times,
        attributes: U32,
    }

    /// FileRenameInformation or FileLinkInformation, up to the name.
    struct TargetInput {
        replace_if_exists: u8,
        reserved: [u8; 7],
        root_directory: U64,
        name_length: U32,
    }
}

/// A SET_INFO request for a file, decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Basic(BasicChange),
    Rename(Target<'a>),
    Link(Target<'a>),
    Disposition { delete: bool },
    Position(u64),
    FullEa(ea::List<'a>),
    Mode(Mode),
    Allocation(u64),
    EndOfFile(u64),
    ValidDataLength(u64),
}

fn input<T: Wire>(bytes: &[u8]) -> Result<(&T, &[u8])> {
    split(bytes).map_err(|_| Status::INFO_LENGTH_MISMATCH)
}

fn parse_offset(bytes: &[u8]) -> Result<u64> {
    super::control::unsigned(*input(bytes)?.0)
}

fn parse_basic(bytes: &[u8]) -> Result<BasicChange> {
    let (BasicInput { times, attributes }, _) = input(bytes)?;
    Ok(BasicChange {
        creation: TimeChange::parse(times.creation)?,
        access: TimeChange::parse(times.access)?,
        write: TimeChange::parse(times.write)?,
        change: TimeChange::parse(times.change)?,
        attributes: Attributes(attributes.get()),
    })
}

fn parse_target(bytes: &[u8]) -> Result<Target<'_>> {
    let (target, rest) = input::<TargetInput>(bytes)?;
    if target.root_directory != 0 || target.name_length == 0 {
        return Err(Status::INVALID_PARAMETER);
    }
    Ok(Target {
        name: Utf16::new(field(rest, 0u32, target.name_length)?)?,
        replace: target.replace_if_exists != 0,
    })
}

impl<'a> Change<'a> {
    /// MS-SMB2 3.3.5.21.1.
    pub fn parse(class: u8, bytes: &'a [u8]) -> Result<Self> {
        Ok(match class {
            4 => Self::Basic(parse_basic(bytes)?),
            10 => Self::Rename(parse_target(bytes)?),
            11 => Self::Link(parse_target(bytes)?),
            13 => Self::Disposition {
                delete: *input::<u8>(bytes)?.0 != 0,
            },
            14 => Self::Position(parse_offset(bytes)?),
            15 => Self::FullEa(ea::List::parse(bytes)?),
            16 => Self::Mode(Mode(input::<U32>(bytes)?.0.get())),
            19 => Self::Allocation(parse_offset(bytes)?),
            20 => Self::EndOfFile(parse_offset(bytes)?),
            39 => Self::ValidDataLength(parse_offset(bytes)?),
            // Short names follow from long ones, so the file system lacks this class (MS-FSCC 2.4).
            40 => return Err(Status::INVALID_PARAMETER),
            23 | 29 | 32 | 44 | 64 | 65 => return Err(Status::NOT_SUPPORTED),
            _ => return Err(Status::INVALID_INFO_CLASS),
        })
    }

    pub fn required_access(&self) -> Access {
        match self {
            Self::Basic(_) => Access::WRITE_ATTRIBUTES,
            Self::Rename(_) | Self::Disposition { .. } => Access::DELETE,
            Self::FullEa(_) => Access::WRITE_EA,
            Self::Allocation(_) | Self::EndOfFile(_) | Self::ValidDataLength(_) => {
                Access::WRITE_DATA
            }
            Self::Link(_) | Self::Position(_) | Self::Mode(_) => Access::NONE,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn basic(times: [i64; 4], attributes: u32) -> Result<BasicChange> {
        let mut bytes: Vec<u8> = times.iter().flat_map(|time| time.to_le_bytes()).collect();
        bytes.extend(attributes.to_le_bytes());
        parse_basic(&bytes)
    }

    #[test]
    fn times_below_one_are_commands() {
        let change = basic([-1, 0, -2, 7], 0).unwrap();
        let times = [change.creation, change.access, change.write, change.change];
        assert_eq!(
            times.map(TimeChange::time),
            [None, None, None, Some(FileTime(7))]
        );
        assert_eq!(
            times.map(TimeChange::freezes),
            [Some(true), None, Some(false), Some(true)]
        );
        assert_eq!(basic([0, 0, -3, 0], 0), Err(Status::INVALID_PARAMETER));
    }

    #[test]
    fn only_settable_attributes_change() {
        let apply = |old, new| {
            basic([0; 4], new)
                .unwrap()
                .apply(Attributes(old))
                .map(|a| a.0)
        };
        assert_eq!(apply(0x222, 0), Ok(0x222));
        assert_eq!(apply(0x222, 0x80), Ok(0x200));
        assert_eq!(apply(0x10, 0xe11), Ok(0x11));
        assert_eq!(apply(0x20, 0x10), Err(Status::INVALID_PARAMETER));
        assert_eq!(apply(0x10, 0x100), Err(Status::INVALID_PARAMETER));
    }

    #[test]
    fn unbuffered_opens_keep_their_write_through() {
        assert_eq!(Mode(0).change(Mode(2)), Ok(Mode(2)));
        assert_eq!(Mode(0xa).change(Mode(4)), Ok(Mode(0xe)));
        assert_eq!(Mode(0).change(Mode(0x10)), Err(Status::INVALID_PARAMETER));
    }

    #[test]
    fn short_or_negative_input_is_refused() {
        assert_eq!(
            Change::parse(20, &[0; 7]),
            Err(Status::INFO_LENGTH_MISMATCH)
        );
        assert_eq!(
            Change::parse(20, &[0xff; 8]),
            Err(Status::INVALID_PARAMETER)
        );
        let mut rename = [0; 22];
        rename[16] = 4;
        assert_eq!(Change::parse(10, &rename), Err(Status::INVALID_PARAMETER));
        rename[16] = 2;
        assert!(matches!(Change::parse(10, &rename), Ok(Change::Rename(_))));
    }
}
