// SPDX-License-Identifier: GPL-2.0

//! The TCP transport (MS-SMB2 2.1).

use super::{fault::require, stream::Timed, Deadline, Fault, Result, Transport};
use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream, ToSocketAddrs},
    sync::mpsc,
    thread,
};

/// A TCP connection to the server.
pub struct Tcp(Timed<TcpStream>);

/// The resolver has no time limit, so it gets a thread that can be left behind.
fn look_up(host: &str, port: u16, deadline: &Deadline) -> Result<Vec<SocketAddr>> {
    let ((sender, receiver), name) = (mpsc::channel(), host.to_string());
    thread::spawn(move || sender.send((name, port).to_socket_addrs()));
    let failed = |why: String| {
        let check = "the spelling and DNS, or give the server's address";
        Fault::explained(format!("cannot look up {host}: {why}"), check)
    };
    let found = receiver.recv_timeout(deadline.left()?);
    let found = found.map_err(|_| failed("no answer".into()))?;
    Ok(found.map_err(|error| failed(error.to_string()))?.collect())
}

impl Tcp {
    /// Each of the host's addresses gets its part of the time.
    pub fn connect(host: &str, port: u16, deadline: &Deadline) -> Result<Self> {
        let (addresses, mut fault) = (look_up(host, port, deadline)?, Fault::Timeout);
        for (index, address) in addresses.iter().enumerate() {
            let time = deadline.left()? / (addresses.len() - index) as u32;
            match TcpStream::connect_timeout(address, time) {
                Ok(socket) => {
                    socket.set_nodelay(true)?;
                    let deadline = deadline.clone();
                    return Ok(Self(Timed { socket, deadline }));
                }
                Err(error) => fault = error.into(),
            }
        }
        Err(fault)
    }

    /// The local address and the server's.
    pub fn addresses(&self) -> Result<(SocketAddr, SocketAddr)> {
        Ok((self.0.socket.local_addr()?, self.0.socket.peer_addr()?))
    }
}

impl Transport for Tcp {
    fn send(&mut self, message: &[u8]) -> Result {
        let length = (message.len() as u32).to_be_bytes();
        Ok(self.0.write_all(&[&length, message].concat())?)
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        let mut length = [0; 4];
        self.0.read_exact(&mut length)?;
        require(length[0] == 0, "what it sent is not SMB")?;
        let mut message = vec![0; u32::from_be_bytes(length) as usize];
        self.0.read_exact(&mut message)?;
        Ok(message)
    }
}
