// SPDX-License-Identifier: GPL-2.0

//! The running copies of rsmbd-winbind.
//!
//! While one of them is overdue, all questions fail at once. So a winbind or a controller that
//! hangs holds up the helper's threads for one timeout, however many clients try to log on.

use super::OFF_SWITCH;
use crate::expiring::lock;
use std::{
    env,
    io::{self, BufRead, BufReader, ErrorKind, Write},
    os::{fd::OwnedFd, unix::net::UnixStream},
    process::{Child, Command},
    sync::{Condvar, Mutex, PoisonError},
    time::{Duration, Instant},
};

const PROGRAM: &str = "rsmbd-winbind";
/// winbind has one connection to a controller by default, so more would only wait there.
const MAX_BUSY: usize = 4;
const SILENT: &str = "winbind or the domain controller does not answer";

pub fn command() -> io::Result<Command> {
    Ok(Command::new(env::current_exe()?.with_file_name(PROGRAM)))
}

/// One copy, which answers one question at a time.
struct Program {
    child: Child,
    socket: BufReader<UnixStream>,
}

impl Program {
    fn start(mut command: Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        command.env_remove(OFF_SWITCH);
        command.stdin(OwnedFd::from(theirs.try_clone()?));
        Ok(Self {
            child: command.stdout(OwnedFd::from(theirs)).spawn()?,
            socket: BufReader::new(ours),
        })
    }

    fn ask(&mut self, question: &str, limit: Duration) -> io::Result<String> {
        let mut socket = self.socket.get_ref();
        socket.set_read_timeout(Some(limit))?;
        socket.write_all(format!("{question}\n").as_bytes())?;
        let mut answer = String::new();
        self.socket.read_line(&mut answer)?;
        match answer.pop() {
            Some('\n') => Ok(answer),
            _ => Err(ErrorKind::UnexpectedEof.into()),
        }
    }

    fn is_still_waiting(&mut self) -> bool {
        let answer = (self.socket.get_ref().set_nonblocking(true))
            .and_then(|()| self.socket.fill_buf().map(drop));
        answer.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[derive(Default)]
struct State {
    idle: Vec<Program>,
    busy: usize,
    /// They are kept to learn when winbind answers again.
    overdue: Vec<Program>,
}

/// A few copies, and the threads that wait for one.
#[derive(Default)]
pub struct Pool {
    state: Mutex<State>,
    changed: Condvar,
}

impl Pool {
    /// The line that answers `question`, or why none came.
    pub fn ask(&self, question: &str, limit: Duration) -> Result<String, String> {
        self.ask_through(command, question, limit)
    }

    fn ask_through(
        &self,
        command: impl FnOnce() -> io::Result<Command>,
        question: &str,
        limit: Duration,
    ) -> Result<String, String> {
        let deadline = Instant::now() + limit;
        let idle = self.take_turn(deadline)?;
        // A socket takes no timeout of zero.
        let limit =
            (deadline.saturating_duration_since(Instant::now())).max(Duration::from_millis(1));
        let program = idle.map_or_else(|| Program::start(command()?), Ok);
        let outcome = program.map(|mut program| (program.ask(question, limit), program));
        let mut state = lock(&self.state);
        state.busy -= 1;
        self.changed.notify_all();
        match outcome {
            Ok((Ok(answer), program)) => {
                state.idle.push(program);
                Ok(answer)
            }
            Ok((Err(error), program)) if error.kind() == ErrorKind::WouldBlock => {
                state.overdue.push(program);
                Err(SILENT.into())
            }
            Ok((Err(_), _)) => Err(format!("{PROGRAM} ended; is winbind's library installed?")),
            Err(error) => Err(format!(
                "cannot run {PROGRAM}, which belongs beside rsmbctl: {error}"
            )),
        }
    }

    /// Counts the caller as busy, and gives it an idle copy if there is one.
    fn take_turn(&self, deadline: Instant) -> Result<Option<Program>, String> {
        let mut state = lock(&self.state);
        loop {
            state.overdue.retain_mut(Program::is_still_waiting);
            if !state.overdue.is_empty() {
                return Err(SILENT.into());
            }
            if state.busy < MAX_BUSY {
                state.busy += 1;
                return Ok(state.idle.pop());
            }
            let left = deadline
                .checked_duration_since(Instant::now())
                .ok_or(SILENT)?;
            (state, _) =
                (self.changed.wait_timeout(state, left)).unwrap_or_else(PoisonError::into_inner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LONG: Duration = Duration::from_secs(600);

    fn shell(script: &'static str) -> impl FnOnce() -> io::Result<Command> {
        move || {
            let mut command = Command::new("sh");
            command.args(["-c", script]);
            Ok(command)
        }
    }

    #[test]
    fn one_copy_answers_many_questions() {
        let pool = Pool::default();
        let answers = ["a", "b"].map(|it| pool.ask_through(shell("exec cat"), it, LONG).unwrap());
        assert_eq!(answers, ["a", "b"]);
        assert_eq!(lock(&pool.state).idle.len(), 1);
    }

    #[test]
    fn questions_fail_at_once_until_the_overdue_answer_comes() {
        let pool = Pool::default();
        let slow = shell("read first; read second; echo late");
        let outcome = pool.ask_through(slow, "a", Duration::from_millis(1));
        assert_eq!(outcome, Err(SILENT.into()));
        let ask = || pool.ask_through(shell("exec cat"), "b", LONG);
        assert_eq!(ask(), Err(SILENT.into()));
        {
            let late = &mut lock(&pool.state).overdue[0];
            writeln!(late.socket.get_ref()).unwrap();
            late.child.wait().unwrap();
        }
        assert_eq!(ask(), Ok("b".into()));
    }

    #[test]
    fn the_wait_for_a_turn_ends_with_the_limit() {
        let pool = Pool::default();
        lock(&pool.state).busy = MAX_BUSY;
        let outcome = pool.ask_through(shell("exec cat"), "a", Duration::from_millis(5));
        assert_eq!(outcome, Err(SILENT.into()));
        assert_eq!(lock(&pool.state).busy, MAX_BUSY);
    }

    #[test]
    fn a_copy_that_ends_is_replaced() {
        let pool = Pool::default();
        assert!(pool.ask_through(shell("exit"), "a", LONG).is_err());
        assert!(pool.ask_through(shell("exec cat"), "a", LONG).is_ok());
    }
}
