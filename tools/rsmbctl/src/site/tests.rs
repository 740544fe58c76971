// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::{
    status::Status,
    testing::{site, PEER},
};

fn access(site: &Site, user: &Identity, share: &str) -> &'static str {
    match site.view(user, PEER, share).map(|view| view.grant()) {
        None => "unknown",
        Some(Err(Status::ACCESS_DENIED)) => "denied",
        Some(grant) => ["read", "write"][usize::from(grant.unwrap().writable)],
    }
}

#[test]
fn lists_decide_who_reads_and_writes() {
    for (options, expected) in [
        ("", ["read", "read", "denied"]),
        (
            "guest ok = yes\nread only = no",
            ["write", "write", "write"],
        ),
        (
            "guest ok = yes\nvalid users = @daemon",
            ["read", "denied", "denied"],
        ),
        (
            "valid users = LAB\\DAEMON other\\bin",
            ["read", "denied", "denied"],
        ),
        (
            "valid users = daemon bin\ninvalid users = +bin",
            ["read", "denied", "denied"],
        ),
        (
            "write list = daemon bin\nread list = S-1-5-21-1-2-3-1001",
            ["write", "read", "denied"],
        ),
        ("hosts deny = 10.0.0.0/24", ["denied"; 3]),
        (
            "hosts allow = ALL\n[global]\nhosts allow = 11.",
            ["denied"; 3],
        ),
    ] {
        let site = site(&format!("[s]\npath = /tmp\n{options}"));
        let users = [site.user("daemon"), site.user("bin"), site.anonymous()];
        assert_eq!(
            users.map(|user| access(&site, &user.unwrap(), "S")),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_home_is_for_its_owner_alone() {
    let site =
        site("[homes]\npath = /srv/%S/%U\nbrowseable = no\nvalid users = %S\nguest ok = yes");
    let (bin, guest) = (site.user("bin").unwrap(), site.guest().unwrap());
    for name in ["BIN", "homes"] {
        let grant = site.view(&bin, PEER, name).unwrap().grant().unwrap();
        assert_eq!(
            (grant.name, grant.path.unwrap().as_str()),
            ("bin", "/srv/bin/bin")
        );
    }
    assert_eq!(
        [
            access(&site, &bin, "daemon"),
            access(&site, &guest, "homes")
        ],
        ["unknown"; 2]
    );
    let listed: Vec<_> = site
        .browse(&bin, PEER)
        .iter()
        .map(|view| view.name)
        .collect();
    assert_eq!(listed, ["bin", "IPC$"]);
}

#[test]
fn only_a_change_of_terms_changes_the_fingerprint() {
    let grant = |options| {
        let site = site(&format!("[s]\npath = /tmp\n{options}"));
        let user = site.user("daemon").unwrap();
        let grant = site.view(&user, PEER, "s").unwrap().grant().unwrap();
        (
            grant.fingerprint(),
            grant.forced.map(|who| (who.uid, who.gid)),
        )
    };
    assert_eq!(
        grant("comment = new\nvalid users = daemon\nmax connections = 3"),
        grant("")
    );
    assert_eq!(grant("force group = +bin"), grant(""));
    assert_eq!(
        (grant("force user = bin").1, grant("force group = bin").1),
        (Some((2, 2)), Some((1, 2)))
    );
    for options in [
        "read only = no",
        "veto files = /a/",
        "force user = bin",
        "smb encrypt = required",
    ] {
        assert_ne!(grant(options).0, grant("").0, "{options}");
    }
}

#[test]
fn a_new_account_of_the_same_name_is_another_user() {
    let mut site = site("");
    let before = site.user("bin").unwrap();
    assert!(site.still_accepts(&before));
    site.accounts.find_mut("bin").unwrap().rid += 1;
    assert!(!site.still_accepts(&before));
}

#[test]
fn maps_sids_and_never_gives_a_guest_a_users() {
    let mut site = site("");
    let sid = |text: &str| text.parse::<Sid>().unwrap();
    assert_eq!(site.sid_of(UnixId::User(2)), sid("S-1-5-21-1-2-3-1001"));
    assert_eq!(site.sid_of(UnixId::User(0)), sid("S-1-22-1-0"));
    assert_eq!(site.id_of(&sid("S-1-5-21-1-2-4-1001")), None);
    site.accounts.find_mut("bin").unwrap().rid = GUEST_RID;
    assert_eq!(
        site.id_of(&sid("S-1-5-21-1-2-3-501")),
        Some(UnixId::User(2))
    );
    assert!(!site
        .guest()
        .unwrap()
        .sids
        .contains(&sid("S-1-5-21-1-2-3-501")));
}
