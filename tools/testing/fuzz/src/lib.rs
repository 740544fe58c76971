// SPDX-License-Identifier: GPL-2.0

//! What must hold of each parser for any input. `make fuzz` searches with coverage guidance, and
//! the test below tries seeded damage.

#![forbid(unsafe_code)]

pub mod compression;
pub mod messages;
pub mod metadata;

use proto::wire::{Sink, SliceSink};
use rsmbctl::fuzz as helper;

pub struct Target {
    pub name: &'static str,
    /// Panics on a fault.
    pub check: fn(&[u8]),
    pub seeds: fn() -> Vec<Vec<u8>>,
}

const fn target(name: &'static str, check: fn(&[u8]), seeds: fn() -> Vec<Vec<u8>>) -> Target {
    Target { name, check, seeds }
}

pub const TARGETS: [Target; 7] = [
    target("messages", messages::check, messages::seeds),
    target("compression", compression::check, compression::seeds),
    target("metadata", metadata::check, metadata::seeds),
    target("logon", helper::logon, helper::logon_seeds),
    target("pipes", helper::pipes, helper::pipes_seeds),
    target("witness", helper::witness, helper::witness_seeds),
    target("settings", helper::settings, helper::settings_seeds),
];

/// What `put` appends, with room for `limit` bytes.
fn encoded<T>(
    limit: usize,
    put: impl FnOnce(&mut SliceSink<'_>) -> proto::Result<T>,
) -> Option<Vec<u8>> {
    let mut bytes = vec![0; limit];
    let mut sink = SliceSink::new(&mut bytes);
    put(&mut sink).ok()?;
    let len = sink.position();
    bytes.truncate(len);
    Some(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;
    use fastrand::Rng;

    const ROUNDS: usize = 1500;

    fn damage(input: &mut Vec<u8>, random: &mut Rng) {
        let at = random.usize(..=input.len());
        let end = input.len().min(at + random.usize(..5));
        let edge = random.choice([0, 1, 8, 0x40, 0x7f, 0x80, 0xff]).unwrap();
        match random.u8(..8) {
            0 => input.truncate(at),
            1 => input.insert(at, edge),
            2..5 => random.fill(&mut input[at..end]),
            _ => input[at..end].fill(edge),
        }
    }

    #[test]
    fn each_check_holds_for_damaged_seeds() {
        for target in TARGETS {
            let (seeds, mut random) = ((target.seeds)(), Rng::with_seed(1));
            for mut input in seeds.iter().cycle().take(ROUNDS).cloned() {
                (0..random.u8(..4)).for_each(|_| damage(&mut input, &mut random));
                let outcome = std::panic::catch_unwind(|| (target.check)(&input));
                assert!(outcome.is_ok(), "{}: {}", target.name, hex::encode(input));
            }
        }
    }
}
