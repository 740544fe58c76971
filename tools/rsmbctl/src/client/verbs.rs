// SPDX-License-Identifier: GPL-2.0

//! Runs rsmbd-rdma, which holds one RDMA connection. rsmbd-rdma.c describes the orders.

use super::{stream::Timed, Deadline, Fault, Memory, Result, VerbsFault};
use nix::{
    errno::Errno,
    libc::ENOMEM,
    sys::memfd::{memfd_create, MFdFlags},
};
use serde::Serialize;
use std::{
    collections::VecDeque,
    env,
    fs::File,
    io::{self, BufReader, Read, Write},
    net::{IpAddr, Shutdown},
    os::{
        fd::OwnedFd,
        unix::{fs::FileExt, net::UnixStream},
    },
    process::{Child, Command, Stdio},
    time::Duration,
};
use zerocopy::IntoBytes;

const PROGRAM: &str = "rsmbd-rdma";
/// MS-SMBD 1.9, and MS-SMB2 2.1.
const IWARP_PORT: u16 = 5445;
const INFINIBAND_PORT: u16 = 445;
/// The time that the program gets to disconnect in order.
const DISCONNECT_TIME: Duration = Duration::from_millis(500);

/// What rsmbd-rdma can be told to do, numbered as its `enum order`.
enum Order {
    FindDevices,
    ResolveAddress,
    ResolveRoute,
    Connect,
    Register,
    BindWindow,
    Send,
}

const DONE: u32 = 0;
const RECEIVED: u32 = 1;

type Values = [i64; 4];

/// The local end of a connection, and the port that goes with its protocol.
#[derive(Clone, Serialize)]
pub struct Endpoint {
    pub device: String,
    pub device_port: u8,
    pub address: String,
    pub iwarp: bool,
    pub rdma_mtu: u32,
    pub server_port: u16,
}

/// How many RDMA Reads may be in flight, as the connection manager reports it.
#[derive(Clone, Copy, Serialize)]
pub struct ReadDepths {
    responder_resources: u8,
    initiator_depth: u8,
}

/// The running program. It ends when this is dropped.
pub struct Verbs {
    child: Child,
    socket: BufReader<Timed<UnixStream>>,
    memory: File,
    diagnostics: File,
    /// Messages that arrived while an order was waiting for its answer.
    received: VecDeque<Vec<u8>>,
}

fn file_in_memory() -> io::Result<File> {
    Ok(memfd_create(PROGRAM, MFdFlags::MFD_CLOEXEC)?.into())
}

fn failure([source, status, detail, _]: Values, text: &[u8]) -> Fault {
    let (text, status) = (String::from_utf8_lossy(text).into_owned(), status as i32);
    Fault::Verbs(match source {
        0 => VerbsFault::Call {
            function: text,
            errno: status,
        },
        1 => VerbsFault::ConnectionManager {
            event: text,
            status,
        },
        2 => VerbsFault::Completion {
            text,
            status,
            vendor_code: detail as u32,
        },
        _ => VerbsFault::Adapter { event: text },
    })
}

impl Verbs {
    pub fn start(deadline: &Deadline) -> Result<Self> {
        deadline.left()?;
        let (socket, theirs) = UnixStream::pair()?;
        let (memory, diagnostics) = (file_in_memory()?, file_in_memory()?);
        let child = Command::new(env::current_exe()?.with_file_name(PROGRAM))
            .stdin(Stdio::from(OwnedFd::from(theirs)))
            .stdout(memory.try_clone()?)
            .stderr(diagnostics.try_clone()?)
            .spawn()
            .map_err(|error| {
                Fault::explained(
                    format!("cannot run {PROGRAM}, which belongs beside rsmbctl: {error}"),
                    "that the headers of librdmacm (librdmacm-dev) were there for the build; \
                     install them, then build and install again",
                )
            })?;
        let deadline = deadline.clone();
        Ok(Self {
            child,
            socket: BufReader::new(Timed { socket, deadline }),
            memory,
            diagnostics,
            received: VecDeque::new(),
        })
    }

    /// The number of devices that the library can use.
    pub fn count_devices(&mut self) -> Result<usize> {
        Ok(self.call(Order::FindDevices, [0; 4], &[])?.0[0] as usize)
    }

    /// The port depends on the device, which is known only once the address is resolved.
    pub fn resolve_address(&mut self, server: IpAddr) -> Result<Endpoint> {
        let endpoint = self.resolve(server, INFINIBAND_PORT)?;
        if endpoint.iwarp {
            return self.resolve(server, IWARP_PORT);
        }
        Ok(endpoint)
    }

    fn resolve(&mut self, server: IpAddr, server_port: u16) -> Result<Endpoint> {
        let values = [server_port.into(), self.milliseconds()?, 0, 0];
        let ([iwarp, port, mtu, _], text) =
            self.call(Order::ResolveAddress, values, server.to_string().as_bytes())?;
        let text = String::from_utf8_lossy(&text);
        let (device, address) = text.rsplit_once(' ').unwrap_or_default();
        Ok(Endpoint {
            device: device.into(),
            device_port: port as u8,
            address: address.into(),
            iwarp: iwarp != 0,
            rdma_mtu: mtu as u32,
            server_port,
        })
    }

    pub fn resolve_route(&mut self) -> Result {
        let values = [self.milliseconds()?, 0, 0, 0];
        self.call(Order::ResolveRoute, values, &[]).map(drop)
    }

    /// Less than is left, so that the connection manager gets to say what went wrong.
    fn milliseconds(&self) -> Result<i64> {
        Ok((self.socket.get_ref().deadline.left()? * 3 / 4).as_millis() as i64 + 1)
    }

    pub(super) fn connect(&mut self, receives: u16, sizes: [u32; 2]) -> Result<ReadDepths> {
        let values = [receives.into(), sizes[0].into(), sizes[1].into(), 0];
        let ([responder, initiator, ..], _) = self.call(Order::Connect, values, &[])?;
        Ok(ReadDepths {
            responder_resources: responder as u8,
            initiator_depth: initiator as u8,
        })
    }

    /// Registers the first of `sizes` that RLIMIT_MEMLOCK allows.
    pub fn register(&mut self, sizes: impl Iterator<Item = usize>) -> Result<Memory> {
        let mut refusal = Fault::Io(Errno::ENOMEM.into());
        for len in sizes {
            match self.call(Order::Register, [len as i64, 0, 0, 0], &[]) {
                Ok(([address, token, window, _], _)) => {
                    return Ok(Memory {
                        file: self.memory.try_clone()?,
                        len,
                        has_window: window != 0,
                        address: address as u64,
                        token: token as u32,
                    });
                }
                Err(fault @ Fault::Verbs(VerbsFault::Call { errno: ENOMEM, .. })) => {
                    refusal = fault
                }
                Err(fault) => return Err(fault),
            }
        }
        Err(refusal)
    }

    /// A token for the first `len` bytes of the memory, which the server can invalidate.
    pub fn bind_window(&mut self, len: usize) -> Result<u32> {
        Ok(self.call(Order::BindWindow, [len as i64, 0, 0, 0], &[])?.0[0] as u32)
    }

    pub(super) fn send(&mut self, message: &[u8]) -> Result {
        self.order(Order::Send, [0; 4], message)
    }

    pub(super) fn receive(&mut self) -> Result<Vec<u8>> {
        loop {
            if let Some(message) = self.received.pop_front() {
                return Ok(message);
            }
            self.next_event()?;
        }
    }

    fn call(&mut self, order: Order, values: Values, text: &[u8]) -> Result<(Values, Vec<u8>)> {
        self.order(order, values, text)?;
        loop {
            if let Some(answer) = self.next_event()? {
                return Ok(answer);
            }
        }
    }

    fn order(&mut self, order: Order, values: Values, data: &[u8]) -> Result {
        let head = [order as u32, data.len() as u32];
        let frame = [head.as_bytes(), values.as_bytes(), data].concat();
        match self.socket.get_mut().write_all(&frame).map_err(Fault::from) {
            // Its last event says why it has ended.
            Err(Fault::Closed) => loop {
                self.next_event()?;
            },
            outcome => outcome,
        }
    }

    /// Returns the event if it answers an order.
    fn next_event(&mut self) -> Result<Option<(Values, Vec<u8>)>> {
        let (mut head, mut values) = ([0u32; 2], Values::default());
        self.read(head.as_mut_bytes())?;
        self.read(values.as_mut_bytes())?;
        let mut data = vec![0; head[1] as usize];
        self.read(&mut data)?;
        match head[0] {
            DONE => Ok(Some((values, data))),
            RECEIVED => {
                self.received.push_back(data);
                Ok(None)
            }
            _ => Err(failure(values, &data)),
        }
    }

    fn read(&mut self, buffer: &mut [u8]) -> Result {
        match self.socket.read_exact(buffer).map_err(Fault::from) {
            Err(Fault::Closed) => Err(self.sudden_end()),
            outcome => outcome,
        }
    }

    fn sudden_end(&self) -> Fault {
        let mut said = [0; 512];
        let len = self.diagnostics.read_at(&mut said, 0).unwrap_or(0);
        let said = String::from_utf8_lossy(&said[..len]);
        Fault::explained(
            format!("{PROGRAM} ended early: {}", said.trim()),
            "that librdmacm, libibverbs and the adapter's provider are installed \
             (librdmacm1 and ibverbs-providers)",
        )
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        let stream = self.socket.get_mut();
        stream.deadline = Deadline::after(DISCONNECT_TIME);
        let _ = stream.socket.shutdown(Shutdown::Write);
        let _ = io::copy(stream, &mut io::sink());
        // A driver that hangs must not hang the report, so this does not wait.
        let _ = self.child.kill();
        let _ = self.child.try_wait();
    }
}
