// SPDX-License-Identifier: GPL-2.0

//! Compressed messages (MS-SMB2 2.2.42, 3.1.4.4).

pub mod lz77;

use crate::{
    wire::{self, narrow, to_usize, Sink, SliceSink, U16, U32},
    Result, Status,
};

const PROTOCOL_ID: [u8; 4] = *b"\xfcSMB";
const CHAINED: u16 = 1;
const NONE: u16 = 0;
pub(crate) const LZ77: u16 = 2;
pub(crate) const PATTERN_V1: u16 = 4;
/// Shorter runs save nothing as a payload of their own.
const MIN_PATTERN: usize = 64;
const MALFORMED: Status = Status::INVALID_PARAMETER;

/// The compression algorithms that a connection has negotiated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Algorithms {
    pub lz77: bool,
    /// It is used only in chains.
    pub pattern: bool,
    /// Whether the client has named Pattern_V1 before LZ77. The reply keeps its order.
    pub pattern_first: bool,
    pub chained: bool,
}

wire_struct! {
    /// The start that both forms of the compression transform header have.
    struct Header {
        protocol_id: [u8; 4],
        original_size: U32,
    }

    /// The header of one payload. In a message that is not chained, `length` is that of the part
    /// that is not compressed.
    struct PayloadHeader {
        algorithm: U16,
        flags: U16,
        length: U32,
    }

    /// The payload of Pattern_V1: a run of one byte.
    struct Pattern {
        byte: u8,
        reserved: [u8; 3],
        repetitions: U32,
    }
}

#[inline]
pub fn is_compressed(message: &[u8]) -> bool {
    message.starts_with(&PROTOCOL_ID)
}

/// The length that a compressed message claims to expand to.
pub fn expanded_len(message: &[u8]) -> Result<usize> {
    let (header, rest) = wire::split::<Header>(message)?;
    let first = wire::view::<PayloadHeader>(rest)?;
    let plain = if first.flags == CHAINED {
        0
    } else {
        to_usize(first.length)
    };
    to_usize(header.original_size)
        .checked_add(plain)
        .ok_or(MALFORMED)
}

/// The part of the expanded message that is still to be filled.
struct Output<'a>(&'a mut [u8]);

impl<'a> Output<'a> {
    fn take(&mut self, len: usize) -> Result<&'a mut [u8]> {
        let part;
        (part, self.0) = core::mem::take(&mut self.0)
            .split_at_mut_checked(len)
            .ok_or(MALFORMED)?;
        Ok(part)
    }
}

impl Algorithms {
    pub fn is_any(self) -> bool {
        self.lz77 || self.pattern
    }

    /// Fills all of `output`, whose length is [`expanded_len`], or fails.
    pub fn expand(self, message: &[u8], output: &mut [u8]) -> Result {
        let mut output = Output(output);
        let (_, mut rest) = wire::split::<Header>(message)?;
        let is_chained = wire::view::<PayloadHeader>(rest)?.flags == CHAINED;
        if is_chained && !self.chained {
            return Err(MALFORMED);
        }
        while !rest.is_empty() {
            let (header, body) = wire::split::<PayloadHeader>(rest)?;
            let payload;
            (payload, rest) = body
                .split_at_checked(to_usize(header.length))
                .ok_or(MALFORMED)?;
            match header.algorithm.get() {
                LZ77 if self.lz77 && !is_chained => {
                    output.take(payload.len())?.copy_from_slice(payload);
                    return lz77::decompress(rest, output.0);
                }
                _ if !is_chained => return Err(MALFORMED),
                NONE => output.take(payload.len())?.copy_from_slice(payload),
                LZ77 if self.lz77 => {
                    let (len, data) = wire::split::<U32>(payload)?;
                    lz77::decompress(data, output.take(to_usize(*len))?)?;
                }
                PATTERN_V1 if self.pattern => {
                    let pattern = wire::view::<Pattern>(payload)?;
                    output
                        .take(to_usize(pattern.repetitions))?
                        .fill(pattern.byte);
                }
                _ => return Err(MALFORMED),
            }
        }
        output.0.is_empty().then_some(()).ok_or(MALFORMED)
    }

    /// Compresses all but the first `plain` bytes of `message` into `output`, and returns the new
    /// length. `None` if that does not fit, or there is no algorithm for it.
    pub fn compress(
        self,
        message: &[u8],
        plain: usize,
        table: &mut [u32],
        output: &mut [u8],
    ) -> Option<usize> {
        let (head, data) = message.split_at_checked(plain).filter(|_| self.lz77)?;
        let sink = &mut SliceSink::new(output);
        let original_size = if self.chained {
            message.len()
        } else {
            data.len()
        };
        let header = Header {
            protocol_id: PROTOCOL_ID,
            original_size: U32::new(narrow(original_size).ok()?),
        };
        sink.put_value(&header).ok()?;
        if self.chained {
            self.put_chain(head, data, table, sink).ok()?;
        } else {
            put_payload(sink, LZ77, 0, |sink| sink.put(head)).ok()?;
            lz77::compress(data, table, sink).ok()?;
        }
        Some(sink.position())
    }

    fn put_chain(
        self,
        head: &[u8],
        data: &[u8],
        table: &mut [u32],
        sink: &mut SliceSink<'_>,
    ) -> Result {
        let worthwhile = |len| {
            if self.pattern && len >= MIN_PATTERN {
                len
            } else {
                0
            }
        };
        let leading = data.iter().take_while(|&byte| Some(byte) == data.first());
        let (front, rest) = data.split_at(worthwhile(leading.count()));
        let trailing = rest
            .iter()
            .rev()
            .take_while(|&byte| Some(byte) == rest.last());
        let (middle, back) = rest.split_at(rest.len().saturating_sub(worthwhile(trailing.count())));
        put_payload(sink, NONE, CHAINED, |sink| sink.put(head))?;
        put_pattern(sink, front)?;
        if !middle.is_empty() {
            put_payload(sink, LZ77, 0, |sink| {
                sink.put_value(&U32::new(narrow(middle.len())?))?;
                lz77::compress(middle, table, sink)
            })?;
        }
        put_pattern(sink, back)
    }
}

fn put_payload<S: Sink>(
    sink: &mut S,
    algorithm: u16,
    flags: u16,
    put: impl FnOnce(&mut S) -> Result,
) -> Result {
    sink.put_value(&[algorithm, flags].map(U16::new))?;
    wire::put_counted(sink, put)
}

fn put_pattern(sink: &mut impl Sink, run: &[u8]) -> Result {
    let Some(&byte) = run.first() else {
        return Ok(());
    };
    let pattern = Pattern {
        byte,
        reserved: [0; 3],
        repetitions: U32::new(narrow(run.len())?),
    };
    put_payload(sink, PATTERN_V1, 0, |sink| sink.put_value(&pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALL: Algorithms = Algorithms {
        lz77: true,
        pattern: true,
        pattern_first: false,
        chained: true,
    };
    const UNCHAINED: Algorithms = Algorithms {
        lz77: true,
        pattern: false,
        pattern_first: false,
        chained: false,
    };

    fn compress(algorithms: Algorithms, message: &[u8]) -> Option<Vec<u8>> {
        let mut output = vec![0; message.len()];
        let len = algorithms.compress(message, 80, &mut [0; lz77::TABLE_LEN], &mut output)?;
        Some(output[..len].to_vec())
    }

    fn expand(algorithms: Algorithms, message: &[u8]) -> Result<Vec<u8>> {
        let mut output = vec![0xee; expanded_len(message)?.min(1 << 20)];
        algorithms.expand(message, &mut output).map(|()| output)
    }

    fn sample() -> Vec<u8> {
        [
            &[1; 80][..],
            &[0; 5000],
            &b"some text ".repeat(300),
            &[7; 900],
        ]
        .concat()
    }

    #[test]
    fn round_trips_in_both_forms() {
        for algorithms in [ALL, UNCHAINED] {
            let compressed = compress(algorithms, &sample()).unwrap();
            assert!(is_compressed(&compressed) && compressed.len() < 200);
            assert_eq!(expand(algorithms, &compressed), Ok(sample()));
        }
    }

    #[test]
    fn a_run_becomes_a_pattern() {
        let compressed = compress(ALL, &[&[1; 80][..], &[9; 4096]].concat()).unwrap();
        assert_eq!(
            compressed[96..],
            [4, 0, 0, 0, 8, 0, 0, 0, 9, 0, 0, 0, 0, 16, 0, 0]
        );
    }

    #[test]
    fn noise_stays_as_it_is() {
        let mut noise = vec![0; 4096];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert_eq!(
            (compress(ALL, &noise), compress(UNCHAINED, &noise)),
            (None, None)
        );
    }

    #[test]
    fn refuses_what_was_not_agreed_and_sizes_that_do_not_add_up() {
        let chained = compress(ALL, &sample()).unwrap();
        assert!(expand(UNCHAINED, &chained).is_err());
        assert!(expand(
            Algorithms {
                pattern: false,
                ..ALL
            },
            &chained
        )
        .is_err());
        for algorithms in [ALL, UNCHAINED] {
            for change in [1, 255] {
                let mut message = compress(algorithms, &sample()).unwrap();
                message[4] = message[4].wrapping_add(change);
                assert!(expand(algorithms, &message).is_err());
            }
        }
    }
}
