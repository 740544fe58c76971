// SPDX-License-Identifier: GPL-2.0

//! What must hold of the helper's parsers for any input. Each check panics where it does not.

use crate::{
    accounts::{foreign::Batch, Accounts},
    auth::{self, Step},
    config::{convert::Conversion, user_map::UserMap, Config, Dialect, Share},
    dfs,
    netlink::Attributes,
    pacemaker::status::Status,
    policy::Policy,
    rpc::{self, Pipe},
    samba,
    sid::{self, Sid},
    snapshots,
    testing::{policy, PEER},
    text,
    witness::samples::{self as witness, Fixture},
};
use regex_lite::Regex;
use std::{hint::black_box, path::Path, sync::LazyLock};

/// Divides one input into the messages of a conversation.
const SEPARATOR: u8 = 0xfb;
const MAX_REFERRAL: usize = 4096;

static POLICY: LazyLock<Policy> =
    LazyLock::new(|| policy("map to guest = bad user\n[share]\npath = /tmp\n"));

static SNAPSHOT_LAYOUTS: LazyLock<[(Share, Option<Regex>); 3]> = LazyLock::new(|| {
    let layouts: [&[_]; 3] = [
        &[("shadow:localtime", "yes")],
        &[("shadow:format", "%lu"), ("shadow:sscanf", "yes")],
        &[("shadow:snapprefix", "^a"), ("shadow:format", "_GMT-%F")],
    ];
    layouts.map(|options| {
        let share = Share::build(|name| options.iter().find(|it| it.0 == name).map(|it| it.1));
        let prefix = snapshots::prefix(&share).unwrap();
        (share, prefix)
    })
});

fn messages(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|&byte| byte == SEPARATOR)
}

pub fn logon(input: &[u8]) {
    let mut earlier = None;
    for token in messages(input) {
        match auth::step(&POLICY, earlier.take(), token) {
            Ok(Step::Continue(conversation, _)) => earlier = Some(conversation),
            Ok(Step::Done(logon)) => {
                assert!(!logon.identity.is_authenticated(), "without a password")
            }
            Err(_) => {}
        }
    }
}

pub fn logon_seeds() -> Vec<Vec<u8>> {
    let all = auth::samples::conversations();
    all.map(|tokens| tokens.join(&SEPARATOR)).into()
}

/// The name of a pipe and what is written to it, or a request for a referral.
pub fn pipes(input: &[u8]) {
    if let Ok(request) = dfs::Request::parse(input) {
        black_box(request.share());
        let answer = request.answer(Path::new("/dev/null"), MAX_REFERRAL);
        assert!(answer.unwrap_or_default().len() <= MAX_REFERRAL);
    }
    let mut messages = messages(input);
    let name = String::from_utf8_lossy(messages.next().unwrap_or_default());
    let Ok(mut pipe) = Pipe::open(&name, POLICY.user("bin").unwrap(), PEER) else {
        return;
    };
    for message in messages {
        if pipe.write(&POLICY, message).is_err() {
            return;
        }
        while let Ok((packet, is_cut)) = pipe.read(usize::from(u16::MAX)) {
            let stated = u16::from_le_bytes([packet[8], packet[9]]);
            assert!(!is_cut && packet.len() == usize::from(stated));
        }
    }
}

pub fn pipes_seeds() -> Vec<Vec<u8>> {
    let referral = [vec![4, 0], text::to_utf16("\\server\\share\\link\0")].concat();
    let calls = rpc::samples::conversations().map(|packets| packets.join(&SEPARATOR));
    calls.chain([referral]).collect()
}

/// Packets from a stranger. Then each as an operation and its stub data, from a user.
pub fn witness(input: &[u8]) {
    let fixture = Fixture::new();
    let mut stranger = fixture.connect();
    for message in messages(input) {
        if stranger.send(message.into()).is_err() {
            break;
        }
    }
    assert!(fixture.registrations().is_empty(), "without a password");
    let mut user = fixture.log_on("bin", rpc::samples::PRIVACY);
    for (&operation, stub) in messages(input).filter_map(|it| it.split_first()) {
        let _ = black_box(user.call(operation, &stub[..stub.len().min(1 << 14)]));
    }
    drop(user);
    assert!(fixture.registrations().is_empty(), "without a connection");
    let _ = black_box(Status::parse(&String::from_utf8_lossy(input)));
}

pub fn witness_seeds() -> Vec<Vec<u8>> {
    let all = witness::conversations();
    all.map(|packets| packets.join(&SEPARATOR)).into()
}

/// A DFS link, the name of a snapshot, or snapper's record of one.
fn found_in_a_share(text: &str) {
    for target in dfs::targets(text).unwrap_or_default() {
        assert!(target.starts_with('\\') && !target.ends_with('\\') && !target.contains('/'));
    }
    for (share, prefix) in SNAPSHOT_LAYOUTS.iter() {
        black_box(snapshots::time_in_name(share, prefix.as_ref(), text));
    }
    black_box(snapshots::time_in_info(text));
}

/// A configuration, a list of accounts, text from a share, or the kernel's attributes.
pub fn settings(input: &[u8]) {
    let attributes = Attributes(input).nest(1);
    black_box((attributes.text(1), attributes.address(2)));
    black_box((attributes.count::<u32>(3), sid::from_bytes(input)));

    let text = text::decode(input);
    let _ = black_box((Batch::parse("input", &text), text.parse::<Sid>()));
    let _ = black_box(serde_json::from_str::<Accounts>(&text));
    let _ = black_box((
        samba::accounts::records(&text),
        samba::accounts::groups(&text),
    ));
    let _ = black_box(samba::shares::acls(&text));
    let map = UserMap::parse(Path::new("input"), &text, &mut Default::default());
    black_box(map.account("bin"));
    found_in_a_share(&text);
    // That would read this machine's files and devices.
    let letters = text.replace(|it: char| !it.is_alphabetic(), "");
    let letters = letters.to_lowercase();
    if letters.contains("include") || letters.contains("usernamemap") {
        return;
    }
    let path = Path::new("input");
    let (config, problems) = Config::parse(path, &text);
    let shown = format!("{config}{problems}");
    assert!(!shown.contains(|it| text::is_unprintable(it) && !"\n\t".contains(it)));
    for dialect in [Dialect::Ksmbd, Dialect::Samba] {
        let _ = black_box(Conversion::new(path, &text, dialect).and_then(|it| it.text()));
    }
}

pub fn settings_seeds() -> Vec<Vec<u8>> {
    let accounts = serde_json::to_string(&POLICY.accounts).unwrap();
    let hash = "A4F49C406510BDCAB6824EE7C30FD852";
    let seeds = [
        include_str!("../examples/rsmbd.conf"),
        &POLICY.config.to_string(),
        "[s]\npath=/tmp\nvfs objects=shadow_copy2 recycle fruit\nhosts allow=10.1. EXCEPT ::1/64",
        &accounts,
        "\nUnix username: bin\nUser SID: S-1-5-21-1-2-3-1001\n",
        "[s]\nCONTROL:SR|DP\nACL:S-1-1-0:ALLOWED/0x0/READ\n",
        "!bin = \"A B\" FIRM\\b\n* = *@FIRM.TEST\n",
        r"msdfs:one\a, two/b/c",
        "@GMT-2001.02.03-04.05.06",
        "a_GMT-2001-02-03",
        "<date>2001-02-03 04:05:06</date>",
        "bin:pPScQGUQvcq2gk7nww/YUg==\n",
        &format!(
            "bin:2:{}:{hash}:[U          ]:LCT-6000000A:\n",
            "X".repeat(32)
        ),
    ];
    seeds.map(Into::into).into()
}
