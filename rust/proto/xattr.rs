// SPDX-License-Identifier: GPL-2.0

//! The xattrs in which Samba and ksmbd keep what Unix files lack. See Documentation/on-disk.rst.

mod dos;
pub mod large;
mod stream;

pub use dos::DosInfo;
pub use stream::{stream_name, StreamFormat, STREAM_PREFIX, STREAM_SUFFIX};

use crate::fscc::ea;
use core::ffi::CStr;

pub const DOS_INFO: &CStr = c"user.DOSATTRIB";
pub const REPARSE_POINT: &CStr = c"user.SmbReparse";

/// A client's extended attribute is the xattr of that name in this namespace.
pub const EA_PREFIX: &[u8] = b"user.";

/// Whether an extended attribute of this name would be one of the servers' own xattrs.
pub fn is_reserved_ea(name: &[u8]) -> bool {
    const NAMES: [&[u8]; 5] = [
        b"DOSATTRIB",
        b"SmbReparse",
        b"SAMBA_PAI",
        b"SAMBA_STREAMS",
        b"org.netatalk.Metadata",
    ];
    const PREFIXES: [&[u8]; 2] = [b"DosStream.", b"DosStreamExt."];
    let begins_with = |prefix: &[u8]| {
        let start = name.get(..prefix.len());
        start.is_some_and(|start| start.eq_ignore_ascii_case(prefix))
    };
    NAMES.iter().any(|own| own.eq_ignore_ascii_case(name)) || PREFIXES.into_iter().any(begins_with)
}

/// The name under which clients see an xattr, if they do.
pub fn ea_name(xattr: &[u8]) -> Option<&[u8]> {
    let name = xattr.strip_prefix(EA_PREFIX)?;
    (!is_reserved_ea(name) && ea::is_valid_name(name)).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clients_see_only_their_own_xattrs() {
        assert_eq!(ea_name(b"user.Colour"), Some(&b"Colour"[..]));
        for hidden in [
            DOS_INFO.to_bytes(),
            REPARSE_POINT.to_bytes(),
            b"user.dosattrib",
            b"user.DosStream.s",
            b"user.a:b",
            b"security.NTACL",
            b"trusted.x",
        ] {
            assert_eq!(ea_name(hidden), None);
        }
    }
}
