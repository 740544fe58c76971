// SPDX-License-Identifier: GPL-2.0

//! Sockets that give up at a deadline, however slowly their peer trickles.

use nix::sys::{
    socket::{setsockopt, sockopt},
    time::{TimeVal, TimeValLike},
};
use std::{
    cell::Cell,
    io::{self, ErrorKind, Read, Write},
    os::fd::AsFd,
    rc::Rc,
    time::{Duration, Instant},
};

/// When waiting ends. All clones move together.
#[derive(Clone)]
pub struct Deadline(Rc<Cell<Instant>>);

impl Deadline {
    pub fn after(time: Duration) -> Self {
        Self(Rc::new(Cell::new(Instant::now() + time)))
    }

    pub fn set(&self, end: Instant) {
        self.0.set(end);
    }

    /// At least a millisecond, since sockets take zero for no limit.
    pub fn left(&self) -> io::Result<Duration> {
        let left = self.0.get().saturating_duration_since(Instant::now());
        if left < Duration::from_millis(1) {
            return Err(ErrorKind::TimedOut.into());
        }
        Ok(left)
    }

    fn timeval(&self) -> io::Result<TimeVal> {
        Ok(TimeVal::microseconds(self.left()?.as_micros() as i64))
    }
}

/// A stream socket with a deadline.
pub struct Timed<S> {
    pub socket: S,
    pub deadline: Deadline,
}

impl<S: AsFd + Read> Read for Timed<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        setsockopt(
            &self.socket,
            sockopt::ReceiveTimeout,
            &self.deadline.timeval()?,
        )?;
        self.socket.read(buffer)
    }
}

impl<S: AsFd + Write> Write for Timed<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        setsockopt(
            &self.socket,
            sockopt::SendTimeout,
            &self.deadline.timeval()?,
        )?;
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
