// SPDX-License-Identifier: GPL-2.0

//! Information classes and file system controls (MS-FSCC), and the commands that carry them.

mod apple;
mod attributes;
mod chain;
mod metadata;
mod posix;

pub mod change;
pub mod command;
pub mod control;
pub mod directory;
pub mod ea;
pub mod file;
pub mod integrity;
pub mod offload;
pub mod quota;
pub mod regions;
pub mod reparse;
pub mod sectors;
pub mod short_name;
pub mod volume;

pub use apple::AppleFields;
pub use attributes::Attributes;
pub use chain::Chain;
pub use metadata::{FileNumber, Metadata, Summary, Times};

#[cfg(test)]
mod tests {
    use super::*;
    use crate::xattr;

    /// Mostly small numbers, so that lengths and offsets are often nearly right.
    #[test]
    fn no_input_makes_a_parser_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let len = random.usize(..100);
            let mut byte = || {
                *random
                    .choice(b"\0\0\0\0\0\0\x01\x02\x05\x10a\x80\xff")
                    .unwrap()
            };
            let input: Vec<u8> = (0..len).map(|_| byte()).collect();
            accepted += (0..=40)
                .flat_map(|class| change::Change::parse(class, &input))
                .count();
            accepted += ea::requested_names(&input).flatten().count();
            accepted += [
                control::parse_copy(&input).is_ok(),
                control::parse_trim(&input).is_ok(),
                control::parse_zero_data(&input).is_ok(),
                control::CopyRange::parse_duplicate(0, &input).is_ok(),
                quota::Query::parse(&input).is_ok(),
                reparse::ReparsePoint::parse(&input).is_ok(),
                short_name::ShortName::of(&input).is_some(),
                xattr::DosInfo::parse(&input).is_some(),
            ]
            .map(usize::from)
            .iter()
            .sum::<usize>();
        }
        assert!(accepted > 20_000);
    }
}
