// SPDX-License-Identifier: GPL-2.0

//! Measures the rate in each direction, with several requests in flight.
//!
//! This machine must not be what limits it. So each slot of the memory is signed or encrypted once
//! for all its writes, and only its last read is checked.

use super::{
    cases::MIB,
    data::{Transfers, FILLER},
};
use crate::client::{Buffer, Channel, Direct, Reply, Result};
use serde::Serialize;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

const MAX_REQUEST: usize = MIB;
const MAX_SLOTS: usize = 16;
/// Each slot has this many blocks of the file, which bounds that at 64 MiB.
const BLOCKS_PER_SLOT: usize = 4;

/// The memory that it takes to fill a fast link with requests of at most `largest` bytes.
pub fn wanted_memory(largest: usize) -> usize {
    MAX_SLOTS * largest.min(MAX_REQUEST)
}

/// The result of measuring one direction.
#[derive(Clone, Copy, Serialize)]
pub struct Rate {
    bytes: u64,
    seconds: f64,
    pub bytes_per_second: u64,
    pub request_size: usize,
    pub requests_in_flight: usize,
}

/// A part of the memory, which has one request in flight at a time.
struct Slot<'a> {
    buffer: Buffer<'a>,
    /// The requests that have ended since the direction changed, and the reply to the last.
    done: usize,
    last: Option<Reply>,
}

/// Keeps requests in flight for a time, and counts those that end.
pub struct Meter<'a> {
    slots: Vec<Slot<'a>>,
    request_size: usize,
    duration: Duration,
}

impl<'a> Meter<'a> {
    pub fn new(transfers: &Transfers<'a>, largest: usize, duration: Duration) -> Self {
        let (memory, request_size) = (transfers.memory, largest.min(MAX_REQUEST));
        let room = memory.len.min(transfers.rdma.allowance());
        let slot = |index: usize| {
            let piece = index * request_size..(index + 1) * request_size;
            let buffer = Buffer {
                memory,
                pieces: vec![piece],
                window: None,
            };
            Slot {
                buffer,
                done: 0,
                last: None,
            }
        };
        let slots = (0..(room / request_size).clamp(1, MAX_SLOTS))
            .map(slot)
            .collect();
        Self {
            slots,
            request_size,
            duration,
        }
    }

    pub fn write(&mut self, transfers: &mut Transfers<'_>) -> Result<Rate> {
        let mut transforms = Vec::new();
        for (index, slot) in self.slots.iter().enumerate() {
            let data = transfers.samples.get(index, self.request_size);
            transforms.push(transfers.rdma.load(&slot.buffer, data)?);
        }
        let (file, blocks) = (transfers.file, vec![BLOCKS_PER_SLOT; self.slots.len()]);
        self.measure(transfers.rdma, &blocks, |rdma, index, offset, buffer| {
            rdma.start_write(file, offset, buffer, &transforms[index])
        })
    }

    /// Reads the blocks that [`Self::write`] has reached.
    pub fn read(&mut self, transfers: &mut Transfers<'_>) -> Result<Rate> {
        let reached = |slot: &mut Slot<'_>| std::mem::take(&mut slot.done).min(BLOCKS_PER_SLOT);
        let (file, blocks) = (
            transfers.file,
            self.slots.iter_mut().map(reached).collect::<Vec<_>>(),
        );
        transfers
            .memory
            .put(0, &vec![FILLER; self.slots.len() * self.request_size])?;
        let rate = self.measure(transfers.rdma, &blocks, |rdma, _, offset, buffer| {
            rdma.start_read(file, offset, buffer)
        })?;
        for (index, slot) in self.slots.iter().enumerate() {
            if let Some(reply) = &slot.last {
                let data = transfers.samples.get(index, self.request_size);
                transfers.check_placed(&slot.buffer, reply, data)?;
            }
        }
        Ok(rate)
    }

    /// Each slot makes one request at least, and goes round the first of its `blocks`.
    fn measure(
        &mut self,
        rdma: &mut Channel<Direct>,
        blocks: &[usize],
        start: impl Fn(&mut Channel<Direct>, usize, u64, &Buffer<'_>) -> Result<u64>,
    ) -> Result<Rate> {
        let (began, count) = (Instant::now(), self.slots.len());
        let (mut idle, mut busy) = ((0..count).collect::<Vec<_>>(), HashMap::new());
        while !idle.is_empty() || !busy.is_empty() {
            // A server may take credits back. With none in flight, starting says so.
            while busy.is_empty() || rdma.allowance() >= self.request_size {
                let Some(index) = idle.pop() else { break };
                let slot = &self.slots[index];
                let block = slot.done % blocks[index] * count + index;
                let offset = (block * self.request_size) as u64;
                busy.insert(start(rdma, index, offset, &slot.buffer)?, index);
            }
            let reply = rdma.finish(self.request_size)?;
            if let Some(index) = busy.remove(&reply.header.message_id.get()) {
                self.slots[index].done += 1;
                self.slots[index].last = Some(reply);
                if began.elapsed() < self.duration {
                    idle.push(index);
                }
            }
        }
        let seconds = began.elapsed().as_secs_f64();
        let requests: u64 = self.slots.iter().map(|slot| slot.done as u64).sum();
        let bytes = requests * self.request_size as u64;
        Ok(Rate {
            bytes,
            seconds,
            bytes_per_second: (bytes as f64 / seconds) as u64,
            request_size: self.request_size,
            requests_in_flight: count,
        })
    }
}
