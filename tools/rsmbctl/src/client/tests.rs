// SPDX-License-Identifier: GPL-2.0

//! The client against a server in this process, whose replies are damaged in every way.

use super::{direct::DirectParameters, *};
use crate::{
    auth::{self, initiator::Credentials, Conversation, Step},
    policy::Policy,
    testing::policy,
};
use proto::{
    smb2::{
        self,
        data::ReadResponse,
        keys::Purpose,
        negotiate::{self, Allowed, Contexts, RdmaTransforms},
        placement::Transform,
        session::{SessionFlags, SetupRequest, SetupResponse},
        Command, Dialect, Header, HeaderFlags, SIGNATURE,
    },
    smbd::{self, Offer, Parameters},
    wire::SliceSink,
    Status,
};
use smb_crypto::{extend_hash, Derivation, Signer};
use std::{
    io::Write,
    net::TcpListener,
    thread,
    time::{Duration, Instant},
};
use zerocopy::IntoBytes;

type Damage = Box<dyn FnMut(usize, &mut Vec<u8>)>;

/// Negotiates and logs on. `damage` gets each reply with its number.
struct Server<'a> {
    policy: &'a Policy,
    damage: Damage,
    replies: usize,
    reply: Vec<u8>,
    preauth: [u8; 64],
    conversation: Option<Conversation>,
}

fn negotiate_reply(header: &Header, request: &[u8]) -> Vec<u8> {
    let any = Allowed {
        signing: !0,
        ciphers: !0,
        compression: false,
        multichannel: true,
    };
    let contexts = Contexts::choose(smb2::body(request, 36).unwrap(), request, any).unwrap();
    let mut room = [0; 256];
    let mut sink = SliceSink::new(&mut room);
    let response = negotiate::Response {
        structure_size: negotiate::Response::SIZE.into(),
        dialect: Dialect::SMB311.0.into(),
        context_count: contexts.encode(&[0; 32], &mut sink).unwrap().into(),
        context_offset: 128.into(),
        max_read_size: (1 << 20).into(),
        max_write_size: (1 << 20).into(),
        ..Default::default()
    };
    [header.as_bytes(), response.as_bytes(), sink.finish()].concat()
}

fn setup_reply(header: &Header, token: &[u8]) -> Vec<u8> {
    let response = SetupResponse::new(SessionFlags::NONE, token).unwrap();
    [header.as_bytes(), response.as_bytes(), token].concat()
}

impl Server<'_> {
    fn set_up(&mut self, mut header: Header, request: &[u8]) -> Vec<u8> {
        let body: &SetupRequest = smb2::body(request, SetupRequest::SIZE).unwrap();
        match auth::step(
            self.policy,
            self.conversation.take(),
            body.token(request).unwrap(),
        ) {
            Ok(Step::Continue(conversation, token)) => {
                self.conversation = Some(conversation);
                header.status = Status::MORE_PROCESSING_REQUIRED.0.into();
                setup_reply(&header, &token)
            }
            Ok(Step::Done(logon)) => {
                header.add_flags(HeaderFlags::SIGNED);
                let mut reply = setup_reply(&header, &logon.token);
                let (label, context) = Purpose::Signing.inputs(Dialect::SMB311, &self.preauth);
                let key = &logon.key.try_into().unwrap();
                let signature = Signer::aes_cmac(Derivation {
                    key,
                    label,
                    context,
                })
                .sign(&reply);
                reply[SIGNATURE].copy_from_slice(&signature);
                reply
            }
            Err(refusal) => setup_reply(&header.reply(refusal.status), &[]),
        }
    }
}

impl Transport for Server<'_> {
    fn send(&mut self, request: &[u8]) -> Result {
        let mut header = Header::parse(request).unwrap().reply(Status::SUCCESS);
        header.credits = 1.into();
        self.preauth = extend_hash(&self.preauth, request);
        self.reply = match header.command() {
            Some(Command::Negotiate) => negotiate_reply(&header, request),
            _ => self.set_up(header, request),
        };
        self.preauth = extend_hash(&self.preauth, &self.reply);
        (self.damage)(self.replies, &mut self.reply);
        self.replies += 1;
        Ok(())
    }

    fn receive(&mut self) -> Result<Vec<u8>> {
        Ok(std::mem::take(&mut self.reply))
    }
}

fn log_on(policy: &Policy, damage: Damage) -> Result<Negotiated> {
    let server = Server {
        policy,
        damage,
        replies: 0,
        reply: Vec::new(),
        preauth: [0; 64],
        conversation: None,
    };
    let mut channel = Channel::negotiate(server, [1; 16])?;
    channel.log_on(&Credentials::new("daemon", "Password"))?;
    Ok(channel.negotiated)
}

#[test]
fn a_logon_agrees_on_both_transforms() {
    let negotiated = log_on(&policy(""), Box::new(|_, _| ())).unwrap();
    assert!(negotiated.rdma_signing && negotiated.rdma_encryption && negotiated.cipher.is_some());
}

#[test]
fn any_damage_to_a_reply_of_the_logon_is_an_error() {
    let policy = policy("");
    for (number, place) in (0..3).flat_map(|number| (0..240).map(move |place| (number, place))) {
        let cut = move |at, reply: &mut Vec<u8>| {
            reply.truncate(if at == number {
                place % reply.len()
            } else {
                usize::MAX
            })
        };
        let flip = move |at, reply: &mut Vec<u8>| {
            let place = place % reply.len();
            reply[place] ^= if at == number { 0xff } else { 0 };
        };
        assert!(
            log_on(&policy, Box::new(cut)).is_err(),
            "reply {number} cut at {place}"
        );
        assert!(
            log_on(&policy, Box::new(flip)).is_err(),
            "reply {number} flipped at {place}"
        );
    }
}

#[test]
fn reads_the_interface_list_and_survives_damage_to_it() {
    let addresses = ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap());
    let sent = addresses.map(|ip| smbd::Interface {
        ip,
        index: 3,
        rss: false,
        rdma: true,
        speed: 9,
    });
    let mut list = [0; 304];
    smbd::put_interfaces(&mut SliceSink::new(&mut list), sent.into_iter(), 304).unwrap();
    let expected = addresses.map(|address| Interface {
        address,
        index: 3,
        rss: false,
        rdma: true,
        speed: 9,
    });
    assert_eq!(interfaces::parse(&list).unwrap(), expected);
    for place in 0..list.len() {
        assert_eq!(interfaces::parse(&list[..place]).is_ok(), place % 152 == 0);
        for value in [1, 0xff] {
            let mut damaged = list;
            damaged[place] = value;
            assert!(interfaces::parse(&damaged).unwrap_or_default().len() <= 2);
        }
    }
}

#[test]
fn a_transform_that_windows_would_refuse_is_refused() {
    let (kind, signature, nonce) = (RdmaTransforms::ENCRYPTION, &[7; 16], &[9; 12]);
    let (header, mut info) = (Header::from_server(Command::Read, 0), [0; 56]);
    let transform = Transform {
        kind,
        signature,
        nonce,
    };
    transform.encode(&mut SliceSink::new(&mut info)).unwrap();
    let body = ReadResponse::placed(1, info.len()).unwrap();
    let message = [header.as_bytes(), body.as_bytes(), &info].concat();
    let parse = |message| Reply { header, message }.transform(kind, nonce.len());
    let [tag, padded] = parse(message.clone()).unwrap();
    assert_eq!((&tag, &padded[..12]), (signature, &nonce[..]));
    // The flag, the count of transforms, the type, and the lengths of signature and nonce.
    for place in [76, 88, 96, 98, 100] {
        let mut damaged = message.clone();
        damaged[place] ^= 1;
        assert!(parse(damaged).is_err(), "byte {place}");
    }
}

#[test]
fn smb_direct_parameters_out_of_range_are_refused() {
    let request = hex::decode("000100010000ff00540500000020000000001000").unwrap();
    let offer = Offer {
        max_placement: 1 << 20,
        max_message: 1 << 20,
    };
    let good = Parameters::negotiate(&request, offer).unwrap().response(9);
    let parameters = DirectParameters::parse(good.as_bytes()).unwrap();
    assert_eq!(parameters.fragment_lens(), [1340, 8168]);
    assert!(DirectParameters::parse(&good.as_bytes()[..31]).is_err());
    let mut bad = [good; 4];
    bad[0].max_receive_size = 24.into();
    bad[1].credits_granted = 0.into();
    bad[2].preferred_send_size = 8193.into();
    bad[3].status = Status::NOT_SUPPORTED.0.into();
    assert!(bad
        .iter()
        .all(|it| DirectParameters::parse(it.as_bytes()).is_err()));
}

#[test]
fn a_server_that_trickles_does_not_stretch_the_deadline() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (port, deadline) = (
        listener.local_addr().unwrap().port(),
        Deadline::after(Duration::from_secs(600)),
    );
    let mut tcp = Tcp::connect("127.0.0.1", port, &deadline).unwrap();
    let (mut peer, _) = listener.accept().unwrap();
    thread::spawn(move || {
        while peer.write_all(&[0, 0xff, 0xff, 0xff]).is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
    });
    deadline.set(Instant::now() + Duration::from_millis(200));
    assert!(matches!(tcp.receive(), Err(Fault::Timeout)));
}
