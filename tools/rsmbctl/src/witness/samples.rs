// SPDX-License-Identifier: GPL-2.0

//! A witness and its clients without sockets, for the tests and the fuzz target.

use super::{
    methods::{self, VERSION_1, VERSION_2},
    session::{End, Notice, Session},
    state::State,
    Summary,
};
use crate::{
    expiring::lock,
    pacemaker::{status::Node, watch::Cluster},
    rpc::{self, epmapper, ndr::Ndr, samples::WHOLE, Syntax},
    testing::{policy, PEER},
};
use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Mutex},
    time::Instant,
};

pub const CONFIG: &str = "[a]\npath = /a\ncluster group = vms\ncluster addresses = 10.0.0.100\n\
                          [b]\npath = /b\ncluster group = sql\ncluster addresses = fd00::200\n";
pub const ADDRESS: &str = "10.0.0.100";

/// The nodes `here`, `b` and `c`, of which `host` serves the group `vms`.
pub fn cluster(host: Option<&str>) -> Cluster {
    let node = |(name, address): (&str, &str)| Node {
        name: name.into(),
        is_up: true,
        takes_groups: true,
        addresses: vec![address.parse().unwrap()],
    };
    let nodes = [("here", "10.0.0.11"), ("b", "10.0.0.12"), ("c", "fd00::13")];
    Cluster {
        own_name: "here".into(),
        nodes: nodes.map(node).into(),
        groups: [("vms".into(), host.map(Into::into))].into(),
    }
}

/// The witness on the node `here`, while `b` serves `vms`.
pub struct Fixture(pub(super) Arc<Mutex<State>>);

impl Fixture {
    pub fn new() -> Self {
        let resolve =
            |name: &str| Vec::from_iter((name == "alias").then(|| ADDRESS.parse().unwrap()));
        let mut state = State::new(Arc::new(policy(CONFIG)), resolve);
        state.port = Some(5135);
        state.set_cluster(Some(cluster(Some("b"))), Instant::now());
        Self(Arc::new(Mutex::new(state)))
    }

    pub fn connect_from(&self, peer: IpAddr) -> Result<Client, &'static str> {
        let (now, local) = (Instant::now(), ADDRESS.parse().unwrap());
        let ends = [SocketAddr::new(local, 135), SocketAddr::new(peer, 50000)];
        Ok(Client {
            session: Session::new(&self.0, ends, now)?,
            keys: None,
            now,
        })
    }

    pub fn connect(&self) -> Client {
        self.connect_from(PEER).unwrap()
    }

    pub fn log_on(&self, user: &str, level: u8) -> Client {
        self.log_on_from(PEER, user, level)
    }

    pub fn log_on_from(&self, peer: IpAddr, user: &str, level: u8) -> Client {
        let mut client = self.connect_from(peer).unwrap();
        client.send(rpc::samples::bind_to(methods::SYNTAX)).unwrap();
        client.output();
        let user = lock(&self.0).policy.user(user).unwrap();
        let association = &mut client.session.association;
        client.keys = Some(rpc::samples::Keys::new(association, user, level));
        let _ = client.session.logged_on(None);
        client
    }

    pub fn registrations(&self) -> Vec<Summary> {
        lock(&self.0).registry.summaries(Instant::now())
    }
}

/// Both ends of a connection, with a clock that stands still.
pub struct Client {
    pub(super) session: Session,
    pub keys: Option<rpc::samples::Keys>,
    pub now: Instant,
}

impl Client {
    pub fn send(&mut self, mut packet: Vec<u8>) -> Result<Notice, End> {
        self.session.receive(&mut packet, self.now)
    }

    pub fn output(&mut self) -> Vec<Vec<u8>> {
        std::mem::take(&mut self.session.association.output)
    }

    /// The stub data of the answer, which is empty while the call waits, or the code of a fault.
    pub fn call(&mut self, operation: u8, stub: &[u8]) -> Result<Vec<u8>, u32> {
        let packet = self.keys.as_mut().unwrap().request(WHOLE, operation, stub);
        let _ = self.send(packet);
        self.answer()
    }

    pub fn answer(&mut self) -> Result<Vec<u8>, u32> {
        let _ = self.session.poll(self.now);
        let output = self.output();
        self.keys.as_mut().unwrap().result(output)
    }
}

/// The stub data of Register, or with `keep_alive` that of RegisterEx.
pub fn registration(name: &str, address: &str, keep_alive: Option<u32>) -> Vec<u8> {
    let [name, share, address, client] = [name, "a", address, "pc\x1b"].map(Ndr::string);
    let (version, flags) = (Ndr::Long(VERSION_2), Ndr::Long(1));
    match keep_alive.map(Ndr::Long) {
        Some(time) => Ndr::encode(&[version, name, share, address, client, flags, time]),
        None => Ndr::encode(&[Ndr::Long(VERSION_1), name, address, client]),
    }
}

/// A call of ept_map.
pub fn map(interface: Syntax) -> Vec<u8> {
    let tower = epmapper::tower(interface, ([0; 4], 135).into()).pointer();
    let handle = Ndr::Struct(vec![Ndr::Bytes(vec![0; 20])]);
    let stub = Ndr::encode(&[Ndr::Null, tower, handle, Ndr::Long(4)]);
    rpc::samples::request(WHOLE, epmapper::MAP as u8, &stub)
}

/// Packets of strangers, and then operations with their stub data.
#[cfg(feature = "fuzz")]
pub fn conversations() -> [Vec<Vec<u8>>; 4] {
    use rpc::samples::{authenticate, bind_to, bind_with_ntlm, request, PRIVACY};
    let register = |keep_alive| registration("vms", ADDRESS, keep_alive);
    let call = |operation: u8, stub: &[u8]| [&[operation], stub].concat();
    [
        vec![bind_to(epmapper::SYNTAX), map(methods::SYNTAX)],
        vec![
            bind_with_ntlm(methods::SYNTAX, PRIVACY),
            authenticate(PRIVACY, &crate::auth::samples::authenticate()),
            request(WHOLE, methods::REGISTER, &register(None)),
        ],
        vec![
            call(methods::REGISTER, &register(None)),
            call(methods::REGISTER_EX, &register(Some(1))),
            call(methods::ASYNC_NOTIFY, &[0; 20]),
            call(methods::UNREGISTER_EX, &[0; 20]),
        ],
        vec![call(
            methods::GET_INTERFACE_LIST,
            &rpc::samples::verification(7),
        )],
    ]
}
