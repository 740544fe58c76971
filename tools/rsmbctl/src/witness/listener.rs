// SPDX-License-Identifier: GPL-2.0

//! The sockets of the witness service. Each connection has a thread.

use super::{
    session::{End, Notice, Session},
    state::{State, MAX_CONNECTIONS},
};
use crate::{
    auth::{self, throttle::Throttle},
    expiring::lock,
    helper::port,
    rpc::pdu::Header,
};
use nix::{
    errno::Errno,
    poll::{poll, PollFd, PollFlags, PollTimeout},
    sys::{
        resource::{getrlimit, setrlimit, Resource},
        socket::{self, setsockopt, sockopt, AddressFamily, Backlog, SockFlag, SockType},
    },
};
use std::{
    io::{self, Read, Write},
    net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream},
    os::fd::{AsFd, AsRawFd},
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

const SEND_TIME: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(200);
const LOG_INTERVAL: Duration = Duration::from_secs(1);
/// A connection has up to three descriptors, and the rest of the helper must not run short.
const OPEN_FILES: u64 = 3 * MAX_CONNECTIONS as u64 + 1024;

/// Anybody can cause these lines, so there is at most one in each [`LOG_INTERVAL`].
fn complain(peer: SocketAddr, what: &str, reason: &str) {
    static LAST: Mutex<Option<Instant>> = Mutex::new(None);
    let mut last = lock(&LAST);
    if last.is_none_or(|it| it.elapsed() >= LOG_INTERVAL) {
        *last = Some(Instant::now());
        drop(last);
        log!("the witness {what} from {}: {reason}", peer.ip());
    }
}

/// One port, on all addresses, so that it needs no change when a group's address comes or goes.
pub struct Listener(Arc<TcpListener>);

fn bind(port: u16) -> nix::Result<TcpListener> {
    let open = |family| socket::socket(family, SockType::Stream, SockFlag::SOCK_CLOEXEC, None);
    let (socket, address) = match open(AddressFamily::Inet6) {
        Ok(socket) => {
            setsockopt(&socket, sockopt::Ipv6V6Only, &false)?;
            (socket, Ipv6Addr::UNSPECIFIED.into())
        }
        Err(_) => (open(AddressFamily::Inet)?, Ipv4Addr::UNSPECIFIED.into()),
    };
    setsockopt(&socket, sockopt::ReuseAddr, &true)?;
    // Connections inherit these. A client of version 1 is silent for as long as nothing happens.
    setsockopt(&socket, sockopt::KeepAlive, &true)?;
    setsockopt(&socket, sockopt::TcpKeepIdle, &60)?;
    setsockopt(&socket, sockopt::TcpKeepInterval, &10)?;
    setsockopt(&socket, sockopt::TcpKeepCount, &6)?;
    setsockopt(&socket, sockopt::TcpNoDelay, &true)?;
    let address = socket::SockaddrStorage::from(SocketAddr::new(address, port));
    socket::bind(socket.as_raw_fd(), &address)?;
    socket::listen(&socket, Backlog::MAXCONN)?;
    Ok(socket.into())
}

fn allow_open_files() -> nix::Result<()> {
    let (soft, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(
        Resource::RLIMIT_NOFILE,
        soft.max(OPEN_FILES.min(hard)),
        hard,
    )
}

impl Listener {
    /// Fails with the cause and the next step.
    pub fn open(
        port: u16,
        state: Arc<Mutex<State>>,
        throttle: Arc<Throttle>,
    ) -> Result<Self, String> {
        let socket = allow_open_files().and(bind(port)).map_err(|errno| {
            let cause = match errno {
                Errno::EADDRINUSE => format!("{}, and reload", port::holder(port, false)),
                _ => format!("cannot listen on TCP port {port}: {}", errno.desc()),
            };
            format!("clients are not told when a group moves: {cause}")
        })?;
        let listener = Self(Arc::new(socket));
        let socket = listener.0.clone();
        thread::spawn(move || loop {
            match socket.accept() {
                Ok((stream, _)) => _ = start(stream, &state, throttle.clone()),
                // It has been shut down.
                Err(error) if error.kind() == io::ErrorKind::InvalidInput => break,
                Err(_) => thread::sleep(ACCEPT_PAUSE),
            }
        });
        Ok(listener)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let _ = socket::shutdown(self.0.as_raw_fd(), socket::Shutdown::Both);
    }
}

fn start(stream: TcpStream, state: &Arc<Mutex<State>>, throttle: Arc<Throttle>) -> io::Result<()> {
    let ends = [stream.local_addr()?, stream.peer_addr()?];
    let ends @ [_, peer] = ends.map(|it| SocketAddr::new(it.ip().to_canonical(), it.port()));
    let session = match Session::new(state, ends, Instant::now()) {
        Ok(session) => session,
        Err(reason) => {
            complain(peer, "refused a connection", reason);
            return Ok(());
        }
    };
    stream.set_write_timeout(Some(SEND_TIME))?;
    let mut connection = Connection {
        stream,
        session,
        throttle,
        input: Vec::new(),
    };
    let serve = move || {
        if let Err(End::Broken(reason)) = connection.serve() {
            complain(peer, "closed a connection", reason);
        }
        let _ = connection.send();
    };
    thread::Builder::new().spawn(serve).map(drop)
}

struct Connection {
    stream: TcpStream,
    session: Session,
    throttle: Arc<Throttle>,
    /// What has arrived of packets that have not been handled.
    input: Vec<u8>,
}

impl Connection {
    fn serve(&mut self) -> Result<(), End> {
        loop {
            let deadline = self.session.poll(Instant::now())?;
            self.send()?;
            match self.next_packet()? {
                Some(mut packet) => self.handle(&mut packet)?,
                None => self.wait(deadline)?,
            }
        }
    }

    fn send(&mut self) -> Result<(), End> {
        let output = std::mem::take(&mut self.session.association.output);
        self.stream.write_all(&output.concat()).or(Err(End::Quiet))
    }

    fn next_packet(&mut self) -> Result<Option<Vec<u8>>, End> {
        let Some(start) = self.input.first_chunk() else {
            return Ok(None);
        };
        let length = Header::parse(start).ok_or("it is not DCE/RPC")?.length;
        Ok((self.input.len() >= length).then(|| self.input.drain(..length).collect()))
    }

    fn wait(&mut self, deadline: Option<Instant>) -> Result<(), End> {
        let timeout = deadline.map_or(PollTimeout::NONE, |deadline| {
            // poll() rounds down.
            let left =
                deadline.saturating_duration_since(Instant::now()) + Duration::from_millis(1);
            left.try_into().unwrap_or(PollTimeout::MAX)
        });
        let sources = [self.stream.as_fd(), self.session.waker.as_fd()];
        let mut sources = sources.map(|it| PollFd::new(it, PollFlags::POLLIN));
        if poll(&mut sources, timeout).is_err_and(|errno| errno != Errno::EINTR) {
            return Err(End::Quiet);
        }
        let _ = self.session.waker.read();
        if sources[0].any() != Some(false) {
            let mut bytes = [0; 4096];
            let count = self.stream.read(&mut bytes).ok().filter(|&it| it != 0);
            self.input.extend(&bytes[..count.ok_or(End::Quiet)?]);
        }
        Ok(())
    }

    fn handle(&mut self, packet: &mut [u8]) -> Result<(), End> {
        let peer = self.session.association.peer;
        let is_guess = match self.session.receive(packet, Instant::now())? {
            Notice::None => return Ok(()),
            Notice::Limited(who) => {
                complain(
                    peer,
                    "refused a registration",
                    &format!("{who} has too many"),
                );
                return Ok(());
            }
            Notice::LoggedOn => false,
            Notice::Refused(refusal) => {
                auth::log_failure(peer.ip(), &refusal.user, &refusal.reason);
                refusal.is_guess
            }
        };
        let Some(delay) = self.throttle.delay(peer.ip(), is_guess, Instant::now()) else {
            self.session.association.output.clear();
            return Err("too many of its logons have failed".into());
        };
        thread::sleep(delay);
        Ok(())
    }
}
