// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::smbd::transfer::tests::encode;
use std::collections::VecDeque;

fn deliver(credits: &mut Credits, requested: u16, flow: FlowControl, data: bool) -> Result {
    let mut message = encode(flow, &[0][..usize::from(data)], 0);
    message[..2].copy_from_slice(&requested.to_le_bytes());
    credits.receive(&Fragment::parse(&message).unwrap())
}

fn grant(granted: u16) -> FlowControl {
    FlowControl {
        granted,
        probe: false,
    }
}

/// Windows' settings, after the first request was taken.
fn established() -> Credits {
    let (mut credits, granted) = Credits::new(255, MAX_BUFFERS);
    assert_eq!(granted, 255);
    deliver(&mut credits, 255, grant(255), true).unwrap();
    credits.release();
    credits
}

#[test]
fn a_message_without_a_credit_is_refused() {
    let (mut credits, granted) = Credits::new(1, MAX_BUFFERS);
    assert_eq!((granted, credits.spend()), (1, None));
    assert!(deliver(&mut credits, 1, grant(1), true).is_ok());
    assert!(deliver(&mut credits, 1, grant(1), true).is_err());
}

#[test]
fn replies_carry_the_grants_in_batches() {
    let mut credits = established();
    let mut grants = 0;
    for _ in 0..310 {
        assert!(!credits.wants_message());
        grants += u32::from(credits.spend().unwrap().granted != 0);
        deliver(&mut credits, 255, grant(1), true).unwrap();
        credits.release();
    }
    assert_eq!(grants, 10);
}

#[test]
fn a_keepalive_is_answered_while_all_buffers_are_held() {
    let mut credits = established();
    for _ in 0..253 {
        deliver(&mut credits, 255, grant(0), true).unwrap();
    }
    assert!(!credits.wants_message());
    let probe = FlowControl {
        granted: 0,
        probe: true,
    };
    deliver(&mut credits, 255, probe, false).unwrap();
    assert!(credits.wants_message());
    assert_eq!(credits.spend(), Some(grant(0)));
    assert!(!credits.wants_message());
}

#[test]
fn an_idle_peer_is_asked_after_two_minutes_and_has_one_tick_to_answer() {
    let mut credits = established();
    for answers in [true, false] {
        for _ in 0..120 / TICK_SECONDS {
            credits.tick().unwrap();
            assert!(!credits.wants_message());
        }
        credits.tick().unwrap();
        assert!(credits.wants_message() && credits.spend().unwrap().probe);
        if answers {
            deliver(&mut credits, 255, grant(1), false).unwrap();
        }
    }
    assert!(credits.tick().is_err());
}

/// A client that follows MS-SMBD 3.1.5 to the letter: it answers each message that lets it grant.
struct Peer {
    window: u16,
    own: u16,
    server: u16,
    unsent: u32,
    received: u32,
}

impl Peer {
    fn send(&mut self) -> Option<(FlowControl, bool)> {
        let data = self.unsent != 0;
        let granted = self.window.saturating_sub(self.server);
        let granted = granted.max(u16::from(data && self.own == 1));
        if self.own == 0 || !data && granted == 0 {
            return None;
        }
        self.own -= 1;
        self.server += granted;
        self.unsent -= u32::from(data);
        Some((grant(granted), data))
    }

    fn receive(&mut self, (flow, data): (FlowControl, bool)) {
        self.server = self.server.checked_sub(1).expect("sent with no credit");
        self.own += flow.granted;
        self.received += u32::from(data);
    }
}

/// Runs both sides in a random order. Each request gets a reply of a few fragments.
fn converse(random: &mut fastrand::Rng) {
    const REQUESTS: u32 = 400;
    let requested = random.choice([1, 2, 3, 10, 255, 1000]).unwrap();
    let (buffers, reply_len) = (random.u16(64..=MAX_BUFFERS), random.u32(1..4));
    let (mut credits, granted) = Credits::new(requested, buffers);
    let mut peer = Peer {
        window: random.choice([2, 3, 10, 255]).unwrap(),
        own: granted,
        server: 0,
        unsent: REQUESTS,
        received: 0,
    };
    let (mut inbound, mut outbound, mut unsent) = (VecDeque::new(), VecDeque::new(), 0);
    let mut quiet = 0;
    for _ in 0..200_000 {
        let acted = match random.u8(..5) {
            0 => peer.send().map(|message| inbound.push_back(message)),
            1 => outbound.pop_front().map(|message| peer.receive(message)),
            2 => inbound.pop_front().map(|(flow, data)| {
                deliver(&mut credits, requested, flow, data).unwrap();
            }),
            3 => (credits.held != 0).then(|| {
                credits.release();
                unsent += reply_len;
            }),
            _ if unsent != 0 || credits.wants_message() => credits.spend().map(|flow| {
                assert!(credits.own != 0 || flow.granted != 0);
                outbound.push_back((flow, unsent != 0));
                unsent = unsent.saturating_sub(1);
            }),
            _ => None,
        };
        assert!(credits.in_use() <= buffers);
        quiet = if acted.is_some() { 0 } else { quiet + 1 };
        if quiet == 200 {
            return assert_eq!(peer.received, REQUESTS * reply_len, "stalled: {credits:?}");
        }
    }
    panic!("the peers never fall silent: {credits:?}");
}

#[test]
fn conversations_end_complete_and_silent_with_any_windows() {
    for seed in 0..300 {
        converse(&mut fastrand::Rng::with_seed(seed));
    }
}
