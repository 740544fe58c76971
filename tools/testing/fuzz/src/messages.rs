// SPDX-License-Identifier: GPL-2.0

//! SMB 2 requests, the framing of SMB Direct, and netlink attributes.

use crate::encoded;
use proto::{
    file::{context::Contexts, create, lock},
    netlink::Attributes,
    smb2::{
        self, credits::Window, data, ioctl::Ioctl, negotiate, session, transform::TransformHeader,
        Command, Dialect, Header,
    },
    smbd::{Device, Fragment, Offer, Parameters, Protocol, ReadDepths, Reassembly},
    wire::Sink,
    Result,
};
use std::hint::black_box;

const MAX_MESSAGE: u32 = 1 << 20;
const IWARP: Device = Device {
    protocol: Some(Protocol::Iwarp),
    connection_manager: true,
    fast_registration: true,
    active: true,
    bounces: false,
    max_fast_reg_page_list_len: 256,
    max_qp_wr: 1024,
    max_cqe: 1024,
    max_send_sge: 4,
    max_sge_rd: 1,
    max_qp_rd_atom: 16,
    max_qp_init_rd_atom: 16,
};
/// The commands whose bodies point into their message, and the sizes that they state.
const BODIES: [(Command, u16); 8] = [
    (Command::Negotiate, negotiate::Request::SIZE),
    (Command::SessionSetup, session::SetupRequest::SIZE),
    (Command::TreeConnect, session::TreeConnectRequest::SIZE),
    (Command::Create, create::Request::SIZE),
    (Command::Read, data::ReadRequest::SIZE),
    (Command::Write, data::WriteRequest::SIZE),
    (Command::Lock, lock::Request::SIZE),
    (Command::Ioctl, 57),
];

fn request(command: Command, size: u16, message: &[u8], dialect: Dialect) -> Result {
    match command {
        Command::Negotiate => {
            let request: &negotiate::Request = smb2::body(message, size)?;
            black_box(Dialect::choose(
                request.dialects(message)?,
                Dialect::SMB202,
                dialect,
            ));
            let allowed = negotiate::Allowed {
                multichannel: true,
                signing: !0,
                ciphers: !0,
                compression: true,
            };
            let contexts = negotiate::Contexts::choose(request, message, allowed)?;
            assert!(encoded(512, |sink| contexts.encode(&[0; 32], sink)).is_some());
        }
        Command::SessionSetup => {
            black_box(smb2::body::<session::SetupRequest>(message, size)?.token(message)?);
        }
        Command::TreeConnect => {
            let request: &session::TreeConnectRequest = smb2::body(message, size)?;
            let name = request.share_name(message)?;
            black_box(encoded(1024, |sink| name.put_utf8(sink)));
        }
        Command::Create => {
            let request: &create::Request = smb2::body(message, size)?;
            let _ = black_box((request.parameters(), request.name(message)));
            black_box(request.contexts(message, dialect)?);
        }
        Command::Read => {
            black_box(smb2::body::<data::ReadRequest>(message, size)?.region(message, dialect)?);
        }
        Command::Write => {
            let request: &data::WriteRequest = smb2::body(message, size)?;
            black_box(request.source(message, dialect)?.data_len());
        }
        Command::Lock => {
            let (lock::Operation::Unlock(elements) | lock::Operation::Lock { elements, .. }) =
                smb2::body::<lock::Request>(message, size)?.operation(message)?;
            for element in elements {
                let _ = black_box((element.lock(), element.unlock()));
            }
        }
        _ => drop(black_box(Ioctl::parse(message)?.referral_request())),
    }
    Ok(())
}

fn compound(input: &[u8]) {
    let (mut window, mut covered) = (Window::default(), 0);
    for (header, message) in smb2::elements(input).flatten() {
        covered += message.len();
        let (id, charge) = (header.message_id.get(), header.credit_charge.get().max(1));
        if window.consume(id, charge) {
            assert!(!window.consume(id, 1), "a message id was taken twice");
            window.grant(charge.saturating_mul(3), 512);
        }
        let body = BODIES.iter().find(|it| Some(it.0) == header.command());
        if let Some(&(command, size)) = body {
            for dialect in [Dialect::SMB202, Dialect::SMB302, Dialect::SMB311] {
                let _ = request(command, size, message, dialect);
            }
        }
    }
    assert!(covered <= input.len());
}

fn smb_direct(input: &[u8]) {
    let offer = Offer {
        max_placement: MAX_MESSAGE,
        max_message: MAX_MESSAGE,
    };
    if let Ok(parameters) = Parameters::negotiate(input, offer) {
        assert!(parameters.fragment_len() != 0 && parameters.receive_size() <= 8192);
    }
    if let [initiator, responder, ref private_data @ ..] = *input {
        let asked = ReadDepths {
            initiator,
            responder,
        };
        if let Some((depths, _)) = asked.accept(private_data, &IWARP) {
            assert!((1..=IWARP.max_qp_init_rd_atom).contains(&depths.initiator.into()));
        }
    }
    let (mut reassembly, mut room) = (Reassembly::default(), 0);
    for fragment in input.chunks(32).map_while(|it| Fragment::parse(it).ok()) {
        let Ok(starts) = reassembly.add(&fragment, 1024) else {
            return;
        };
        room = starts.unwrap_or(room);
        assert!(fragment.data.len() <= room && room <= 1024);
        room -= fragment.data.len();
    }
}

fn attributes(list: Attributes<'_>, depth: u8) {
    for kind in 0..4 {
        let _ = black_box((list.uint(kind), list.c_str(kind), list.text(kind)));
        if let (Ok(nested), 1..) = (list.nested(kind), depth) {
            attributes(nested, depth - 1);
        }
    }
}

pub fn check(input: &[u8]) {
    compound(input);
    smb_direct(input);
    let _ = black_box(Contexts::parse(input, Dialect::SMB311));
    black_box(TransformHeader::parse(input));
    black_box(negotiate::choose_from_smb1(
        input,
        Dialect::SMB202,
        Dialect::SMB311,
    ));
    if let Ok(list) = Attributes::parse(input) {
        attributes(list, 2);
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let message = |(command, size): (Command, u16)| {
        encoded(256, |sink| {
            sink.put_value(&Header::from_server(command, 0))?;
            sink.put_value(&size)?;
            sink.put_zeros(128)
        })
    };
    let context = |tag: &[u8; 4]| {
        let header = [
            &[0, 0, 0, 0, 16, 0, 4, 0, 0, 0, 24, 0, 32, 0, 0, 0],
            &tag[..],
        ];
        [header.concat(), vec![0; 36]].concat()
    };
    let contexts = [b"RqLs", b"DH2Q", b"AAPL"].map(context);
    BODIES
        .into_iter()
        .flat_map(message)
        .chain(contexts)
        .collect()
}
