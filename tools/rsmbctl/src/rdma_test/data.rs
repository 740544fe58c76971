// SPDX-License-Identifier: GPL-2.0

//! Moves random data over an RDMA channel, and checks every byte.

use super::{
    advice,
    cases::{self, Case},
    steps::Failure,
};
use crate::client::{Buffer, Channel, Direct, Fault, Memory, Reply, Result, Tcp};
use proto::smb2::FileId;
use std::io;

/// What memory holds before a read.
pub const FILLER: u8 = 0xa5;
/// Each transfer takes its data from another place in the random bytes.
const STRIDE: usize = 61;
const MAX_TRANSFERS: usize = 128;

/// An RDMA channel, with all that it takes to move data.
pub struct Transfers<'a> {
    pub rdma: &'a mut Channel<Direct>,
    /// The witness of what is in the file.
    pub tcp: &'a mut Channel<Tcp>,
    pub memory: &'a Memory,
    pub file: FileId,
    pub samples: &'a Samples,
}

/// Random data.
pub struct Samples(Vec<u8>);

impl Samples {
    pub fn new(largest: usize) -> Result<Self> {
        let mut bytes = vec![0; largest + STRIDE * MAX_TRANSFERS];
        getrandom::fill(&mut bytes).map_err(io::Error::from)?;
        Ok(Self(bytes))
    }

    /// Another `number` gives other data.
    pub fn get(&self, number: usize, len: usize) -> &[u8] {
        &self.0[number % MAX_TRANSFERS * STRIDE..][..len]
    }
}

/// `what` names the data that was found.
pub fn compare(what: &str, found: &[u8], expected: &[u8]) -> Result {
    if found == expected {
        return Ok(());
    }
    let mut wrong = (0..)
        .zip(found.iter().zip(expected))
        .filter(|(_, (a, b))| a != b);
    let first: usize = wrong.next().map_or(0, |(index, _)| index);
    let count = wrong.count() + 1;
    Err(advice::wrong_data(format!(
        "{what} is wrong from byte {first} on, in {count} of its bytes"
    )))
}

fn during(case: &Case) -> impl FnOnce(Fault) -> Failure + '_ {
    move |fault| Failure {
        fault,
        transfer: Some(case.to_string()),
    }
}

impl<'a> Transfers<'a> {
    /// Does `work` with each case and its data. The data of the first has the number `first`.
    fn each(
        &mut self,
        cases: &[Case],
        first: usize,
        work: impl Fn(&mut Self, &Case, &[u8]) -> Result,
    ) -> std::result::Result<(), Failure> {
        let samples = self.samples;
        (first..).zip(cases).try_for_each(|(number, case)| {
            work(self, case, samples.get(number, case.len)).map_err(during(case))
        })
    }

    pub fn check_messages(&mut self, cases: &[Case]) -> std::result::Result<(), Failure> {
        self.each(cases, MAX_TRANSFERS / 2, |this, case, data| {
            this.rdma.write(this.file, case.offset, data)?;
            let found = this.rdma.read(this.file, case.offset, case.len)?;
            compare("the data that came back", &found, data)
        })
    }

    pub fn check_writes(&mut self, cases: &[Case]) -> std::result::Result<(), Failure> {
        self.each(cases, 0, |this, case, data| this.write(case, data, None))
    }

    /// Reads what [`Self::check_writes`] has written.
    pub fn check_reads(&mut self, cases: &[Case]) -> std::result::Result<(), Failure> {
        self.each(cases, 0, |this, case, data| this.read(case, data, None))
    }

    /// The server ends each with a Send with Invalidate, as Windows has it do.
    pub fn check_invalidation(&mut self) -> std::result::Result<(), Failure> {
        let cases = [cases::through_a_window()];
        self.each(&cases, MAX_TRANSFERS - 1, |this, case, data| {
            let window = this.rdma.transport.verbs.bind_window(cases::SLACK)?;
            this.write(case, data, Some(window))?;
            let window = this.rdma.transport.verbs.bind_window(cases::SLACK)?;
            this.read(case, data, Some(window))?;
            // An adapter binds a window again only if it was invalidated, which proves both.
            let verbs = &mut this.rdma.transport.verbs;
            verbs.bind_window(cases::SLACK).map(drop)
        })
    }

    fn buffer(&self, case: &Case, window: Option<u32>) -> Buffer<'a> {
        Buffer {
            memory: self.memory,
            pieces: case.pieces(),
            window,
        }
    }

    fn write(&mut self, case: &Case, data: &[u8], window: Option<u32>) -> Result {
        let buffer = self.buffer(case, window);
        let transform = self.rdma.load(&buffer, data)?;
        self.rdma
            .start_write(self.file, case.offset, &buffer, &transform)?;
        self.rdma.finish(case.len)?;
        let found = self.tcp.read(self.file, case.offset, case.len)?;
        compare("the data that reached the file", &found, data)
    }

    fn read(&mut self, case: &Case, data: &[u8], window: Option<u32>) -> Result {
        let (buffer, surroundings) = (self.buffer(case, window), case.surroundings());
        let end = surroundings.last().map_or(0, |last| last.end);
        self.memory.put(0, &vec![FILLER; end])?;
        self.rdma.start_read(self.file, case.offset, &buffer)?;
        let reply = self.rdma.finish(case.len)?;
        self.check_placed(&buffer, &reply, data)?;
        for gap in surroundings {
            if self.memory.get(gap.clone())? != vec![FILLER; gap.len()] {
                return Err(advice::wrong_data(
                    "the server wrote outside the descriptors",
                ));
            }
        }
        Ok(())
    }

    /// Whether the read that ended with `reply` has placed `data`.
    pub fn check_placed(&self, buffer: &Buffer<'_>, reply: &Reply, data: &[u8]) -> Result {
        let found = self.rdma.unload(buffer, reply)?;
        let found = found
            .ok_or_else(|| advice::wrong_data("the data that came back has a wrong signature"))?;
        compare("the data that came back", &found, data)
    }
}
