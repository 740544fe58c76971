// SPDX-License-Identifier: GPL-2.0

use super::{samples::*, *};
use crate::testing::{policy, PEER};

fn bound(policy: &Policy, user: Identity, interface: &Interface) -> Pipe {
    let mut pipe = Pipe::open(interface.pipe, user, PEER).unwrap();
    pipe.write(policy, &bind(interface)).unwrap();
    let (answer, _) = pipe.read(1024).unwrap();
    assert!(answer.ends_with(&Ndr::encode(&[Ndr::Long(0), NDR_SYNTAX.encode()])));
    pipe
}

#[test]
fn fragments_go_both_ways() {
    let shares: String = (0..300)
        .map(|n| format!("[share{n}]\npath = /tmp\n"))
        .collect::<Vec<_>>()
        .concat();
    let policy = policy(&shares);
    let mut pipe = bound(&policy, policy.user("bin").unwrap(), &srvsvc::INTERFACE);
    let stub = Ndr::encode(&[0, 1, 1, 4, 0, 0, u32::MAX, 0].map(Ndr::Long));
    let bytes = [
        request(pdu::FIRST, 15, &stub[..8]),
        request(pdu::LAST, 15, &stub[8..]),
    ]
    .concat();
    bytes
        .chunks(5)
        .for_each(|part| pipe.write(&policy, part).unwrap());
    assert_eq!(pipe.write(&policy, &bytes), Err(Status::PIPE_BUSY));

    let (mut stub, mut flags) = (Vec::new(), Vec::new());
    while let Ok((head, is_cut)) = pipe.read(24) {
        let (rest, is_still_cut) = pipe.read(1000).unwrap();
        assert!(is_cut && !is_still_cut);
        flags.push(head[3]);
        stub.extend(rest);
    }
    assert!(matches!(&flags[..], [pdu::FIRST, 0, .., 0, pdu::LAST]));
    assert!(stub.ends_with(&Ndr::encode(&[301, 0, 0].map(Ndr::Long))));
}

#[test]
fn guests_cannot_look_up_users() {
    let policy = policy("");
    let mut pipe = bound(&policy, policy.guest().unwrap(), &samr::INTERFACE);
    pipe.write(&policy, &request(WHOLE, 64, &[])).unwrap();
    assert_eq!(
        pipe.read(99).unwrap().0[24..28],
        FAULT_ACCESS_DENIED.to_le_bytes()
    );
}

#[test]
fn every_method_answers_or_faults_on_any_stub() {
    let (policy, mut random) = (policy(""), fastrand::Rng::with_seed(1));
    for interface in INTERFACES {
        let mut pipe = bound(&policy, policy.user("bin").unwrap(), interface);
        for &(operation, _) in interface.methods.iter().cycle().take(3000) {
            let words = (0..random.usize(..20))
                .map(|_| Ndr::Long([0, 0, 1, 2, 0x0101, u32::MAX][random.usize(..6)]));
            let stub = Ndr::encode(&words.collect::<Vec<_>>());
            pipe.write(&policy, &request(WHOLE, operation as u8, &stub))
                .unwrap();
            assert!(matches!(pipe.read(4096).unwrap().0[2], 2 | 3));
            pipe.output.clear();
        }
    }
}

#[test]
fn an_endless_request_ends_the_pipe() {
    let policy = policy("");
    let mut pipe = bound(&policy, policy.anonymous().unwrap(), &srvsvc::INTERFACE);
    let outcome = (0..100).try_for_each(|_| pipe.write(&policy, &request(0, 15, &[0; 4000])));
    assert_eq!(outcome, Err(Status::PIPE_DISCONNECTED));
}
