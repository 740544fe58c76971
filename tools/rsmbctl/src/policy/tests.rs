// SPDX-License-Identifier: GPL-2.0

use super::*;
use crate::{
    accounts::Group,
    status::Status,
    testing::{directory, policy, PEER},
};

fn access(policy: &Policy, user: &Identity, share: &str) -> &'static str {
    match policy.view(user, PEER, share).map(|view| view.grant()) {
        None => "unknown",
        Some(Err(Status::ACCESS_DENIED)) => "denied",
        Some(Err(UNANSWERED)) => "unanswered",
        Some(grant) => ["read", "write"][usize::from(grant.unwrap().access & 0x2 != 0)],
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
        (
            "guest ok = yes\ninvalid users = S-1-5-7",
            ["read", "read", "denied"],
        ),
        (
            "guest ok = yes\nshare acl = S-1-5-7:DENIED/FULL S-1-1-0:ALLOWED/FULL",
            ["read", "read", "denied"],
        ),
        ("hosts deny = 10.0.0.0/24", ["denied"; 3]),
        (
            "hosts allow = ALL\n[global]\nhosts allow = 11.",
            ["denied"; 3],
        ),
    ] {
        let policy = policy(&format!("[s]\npath = /tmp\n{options}"));
        let users = [
            policy.user("daemon"),
            policy.user("bin"),
            policy.anonymous(),
        ];
        assert_eq!(
            users.map(|user| access(&policy, &user.unwrap(), "S")),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_share_acl_limits_what_the_lists_allow() {
    for (acl, expected) in [
        (
            "S-1-5-21-1-2-3-1000:ALLOWED/CHANGE",
            ["write", "denied", "denied"],
        ),
        (
            "S-1-22-2-2:DENIED/0x2 S-1-5-11:ALLOWED/0x0/FULL",
            ["write", "read", "denied"],
        ),
        ("S-1-1-0:ALLOWED/READ S-1-1-0:DENIED/FULL", ["read"; 3]),
        (
            "S-1-5-32-544:DENIED/FULL S-1-1-0:ALLOWED/FULL",
            ["write", "denied", "write"],
        ),
    ] {
        let mut policy = policy(&format!(
            "[s]\npath = /tmp\npublic = yes\nwritable = yes\nshare acl = {acl}"
        ));
        let (domain_group, alias) = (policy.accounts.sid(2000), sid::member(sid::BUILTIN, 544));
        for (sid, gid, members) in [
            (alias, None, vec![domain_group]),
            (domain_group, Some(2), vec![]),
        ] {
            let (name, is_alias) = (sid.to_string(), gid.is_none());
            policy.accounts.insert_group(Group {
                name,
                sid,
                gid,
                is_alias,
                members,
                keeps_defaults: false,
            });
        }
        let users = [
            policy.user("daemon"),
            policy.user("bin"),
            policy.anonymous(),
        ];
        assert_eq!(
            users.map(|user| access(&policy, &user.unwrap(), "s")),
            expected,
            "{acl}"
        );
    }
}

/// A server in the domain FIRM, with this user map and these options for its share.
fn member(map: &str, options: &str) -> Policy {
    let files = directory(&[("map", map)]);
    let mut policy = policy(&format!(
        "workgroup = FIRM\nrealm = FIRM.TEST\nmin domain uid = 1\nusername map = {}/map\n\
         [s]\npath = /tmp\n{options}",
        files.path().display()
    ));
    policy.config.global.kerberos = true;
    policy
}

#[test]
fn a_domain_user_is_a_local_one_only_while_mapped() {
    let (mapped, unmapped) = (member("bin = FIRM\\ann", ""), member("bin = FIRM\\eve", ""));
    let namesake = mapped.domain_user("bin@FIRM.TEST", "bin");
    assert_eq!(namesake, Err(Unmapped::Local("bin".into())));
    assert_eq!(
        mapped.domain_user("ann@FIRM.OTHER", ""),
        Err(Unmapped::Unknown)
    );
    let ann = mapped.domain_user("ann@FIRM.TEST", "ann").unwrap();
    assert!(
        ann.uid == 2
            && mapped.still_accepts(&ann, &[PEER])
            && !unmapped.still_accepts(&ann, &[PEER])
    );
}

#[test]
fn lists_keep_local_and_domain_names_apart() {
    // Local bin, ann who is mapped to bin, and local daemon.
    for (options, expected) in [
        ("valid users = FIRM\\daemon daemon@FIRM.TEST", ["denied"; 3]),
        ("valid users = FIRM\\bin", ["denied"; 3]),
        ("valid users = FIRM\\ann", ["read", "read", "denied"]),
        ("valid users = FIRM\\eve", ["read", "denied", "denied"]),
        ("valid users = bin", ["read", "read", "denied"]),
        ("valid users = @FIRM\\daemon @Everyone", ["denied"; 3]),
        ("write list = FIRM\\daemon", ["read"; 3]),
        (
            "invalid users = ann@firm.test",
            ["denied", "denied", "read"],
        ),
        ("invalid users = FIRM\\daemon", ["read", "read", "denied"]),
        ("invalid users = @FIRM\\unknown", ["read", "denied", "read"]),
        (
            "invalid users = S-1-5-21-7-8-9-513",
            ["read", "denied", "read"],
        ),
        ("invalid users = @BUILTIN\\Users", ["denied"; 3]),
        (
            "public = yes\nguest only = yes\ninvalid users = daemon",
            ["read", "read", "denied"],
        ),
    ] {
        let policy = member("bin = FIRM\\ann FIRM\\eve", options);
        let ann = policy.domain_user("ann@FIRM.TEST", "ann").ok();
        let users = [policy.user("bin"), ann, policy.user("daemon")];
        assert_eq!(
            users.map(|user| access(&policy, &user.unwrap(), "s")),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_deny_entry_holds_in_any_case_when_a_whole_realm_is_mapped() {
    let policy = member("* = *@FIRM.TEST", "invalid users = FIRM\\Bin");
    let access = |name| access(&policy, &policy.user(name).unwrap(), "s");
    assert_eq!(["bin", "daemon"].map(access), ["denied", "read"]);
}

#[test]
fn a_domain_cannot_give_the_sids_of_this_machine() {
    let policy = member("", "");
    let sids = |text: &str| -> Vec<Sid> { text.split(' ').map(|it| it.parse().unwrap()).collect() };
    let given = sids(
        "S-1-5-21-7-8-9-1105 S-1-5-21-7-8-9-512 S-1-5-21-7-8-9-512 S-1-5-21-4-5-6-2000 S-1-18-1 \
         S-1-22-1-0 S-1-5-88-1-0 S-1-5-113 S-1-5-32-551 S-1-5-21-1-2-3-1000",
    );
    let kept = "S-1-5-21-7-8-9-1105 S-1-5-21-7-8-9-512 S-1-5-21-4-5-6-2000 S-1-18-1 S-1-1-0 \
                S-1-5-2 S-1-5-11 S-1-5-32-545";
    assert_eq!(policy.trusted_sids("OTHER\\ann", &given), Ok(sids(kept)));
    assert_eq!(
        policy.trusted_sids("FIRM\\ann", &given),
        Ok(sids(&format!("{kept} S-1-5-32-544")))
    );
    assert_eq!(
        policy.trusted_sids("FIRM\\ann", &given[9..]),
        Err(Unmapped::Unknown)
    );
    assert_eq!(
        policy.trusted_sids("FIRM\\ann", &[given[0]; 1501]),
        Err(Unmapped::TooManyGroups)
    );
}

/// There is no rsmbd-winbind beside the program of the tests.
fn without_winbind(options: &str) -> Policy {
    policy(&format!(
        "security = ads\nworkgroup = FIRM\nrealm = FIRM.TEST\nkerberos support = no\n\
         [s]\npath = /tmp\n{options}"
    ))
}

fn of_the_domain(name: &str) -> Identity {
    let sids = ["S-1-5-21-7-8-9-1105", "S-1-5-21-7-8-9-513"];
    Identity {
        name: name.into(),
        domain: "FIRM".into(),
        account: format!("FIRM\\{name}"),
        uid: 101_105,
        sids: sids.map(|it| it.parse().unwrap()).into(),
        ..Default::default()
    }
}

#[test]
fn another_domain_cannot_use_the_name_of_ours() {
    let (policy, ours, other) = (without_winbind(""), "S-1-5-21-7-8-9", "S-1-5-21-4-5-6");
    for (domain, name, issuer, expected) in [
        ("FIRM", "ann", ours, true),
        ("OTHER", "ann", other, true),
        ("firm", "ann", other, false),
        ("FIRM.TEST", "ann", other, false),
        ("OTHER", "ann", ours, false),
        ("FILES", "ann", other, false),
        ("FIRM", "..", ours, false),
        ("OTHER/..", "ann", other, false),
    ] {
        let logon = crate::winbind::Logon {
            domain: domain.into(),
            name: name.into(),
            is_guest: false,
            key: [0; 16],
            sids: vec![sid::member(issuer.parse().unwrap(), 1105)],
        };
        let found = policy.is_credible(&logon, "FILES", &ours.parse().unwrap());
        assert_eq!(found, expected, "{domain}\\{name} of {issuer}");
    }
}

#[test]
fn a_variable_does_not_turn_a_domains_user_into_a_local_one() {
    let root = of_the_domain("root");
    let forced_uid = |options: &str| {
        let policy = without_winbind(options);
        let grant = policy.view(&root, PEER, "s").unwrap().grant();
        grant.map(|it| it.forced.map(|who| who.uid))
    };
    assert_eq!(forced_uid("force user = %U"), Ok(None));
    assert_eq!(forced_uid("force user = %u"), Ok(None));
    assert_eq!(forced_uid("force group = %U"), Err(UNANSWERED));
    assert_eq!(forced_uid("force user = bin"), Ok(Some(2)));
}

const DEFAULT_DOMAIN: &str = "[global]\nwinbind use default domain = yes";

#[test]
fn a_forced_name_is_local_only_if_it_cannot_be_the_domains() {
    for (options, expected) in [
        ("force user = %U\nforce group = %G", Ok((2, 2))),
        ("force user = %D%w%U", Ok((2, 2))),
        ("force user = LAB\\daemon", Ok((1, 1))),
        ("force group = lab+daemon", Ok((2, 1))),
        ("force user = daemon", Err(UNANSWERED)),
        ("force group = daemon", Err(UNANSWERED)),
        ("force user = FIRM\\%U", Err(UNANSWERED)),
    ] {
        let policy = without_winbind(&format!(
            "{options}\n{DEFAULT_DOMAIN}\nwinbind separator = +"
        ));
        let bin = policy.user("bin").unwrap();
        let grant = policy.view(&bin, PEER, "s").unwrap().grant();
        let acting = grant.map(|it| it.forced.unwrap_or(bin.clone()));
        assert_eq!(acting.map(|it| (it.uid, it.gid)), expected, "{options}");
    }
}

#[test]
fn a_bare_group_is_also_the_local_one() {
    let policy = without_winbind(&format!(
        "read only = no\nread list = @bin\n{DEFAULT_DOMAIN}"
    ));
    let mut ann = of_the_domain("ann");
    assert_eq!(access(&policy, &ann, "s"), "unanswered");
    ann.groups.push(2);
    assert_eq!(access(&policy, &ann, "s"), "read");
}

#[test]
fn a_mapped_user_may_be_in_any_group_of_the_domain() {
    let files = directory(&[("map", "bin = FIRM+ann")]);
    let global = format!(
        "[global]\nmin domain uid = 1\nwinbind separator = +\nusername map = {}/map",
        files.path().display()
    );
    for (options, expected) in [
        ("invalid users = @FIRM\\staff", ["read", "denied"]),
        ("invalid users = S-1-5-21-7-8-9-513", ["read", "denied"]),
        ("invalid users = FIRM\\staff", ["read", "unanswered"]),
        (
            "share acl = S-1-5-21-7-8-9-513:DENIED/FULL S-1-1-0:ALLOWED/FULL",
            ["read", "denied"],
        ),
        (
            "read only = no\nread list = @FIRM\\staff",
            ["write", "read"],
        ),
        ("valid users = @FIRM\\staff", ["denied"; 2]),
        ("invalid users = @daemon daemon", ["read"; 2]),
    ] {
        let policy = without_winbind(&format!("{options}\n{global}"));
        let ann = policy.member_user_again(&of_the_domain("ann")).ok();
        let found = [policy.user("bin"), ann].map(|it| access(&policy, &it.unwrap(), "s"));
        assert_eq!(found, expected, "{options}");
    }
}

#[test]
fn the_separator_holds_for_local_names() {
    for (options, expected) in [
        ("valid users = LAB+bin", ["read", "denied"]),
        ("valid users = @LAB+bin", ["read", "denied"]),
        ("valid users = %D%w%U", ["read"; 2]),
        ("invalid users = lab+bin", ["denied", "read"]),
        ("invalid users = @BUILTIN+Users", ["denied"; 2]),
    ] {
        let policy = without_winbind(&format!("{options}\n[global]\nwinbind separator = +"));
        let found = ["bin", "daemon"].map(|it| access(&policy, &policy.user(it).unwrap(), "s"));
        assert_eq!(found, expected, "{options}");
    }
}

#[test]
fn a_kerberos_session_outlasts_the_keytab_but_not_the_option() {
    let ann = Identity {
        principal: "ann@FIRM.TEST".into(),
        ..of_the_domain("ann")
    };
    for (option, expected) in [
        ("", true),
        ("kerberos support = yes", true),
        ("kerberos support = no", false),
    ] {
        let policy = policy(&format!(
            "security = ads\nworkgroup = FIRM\nrealm = FIRM.TEST\nkerberos keytab file = /none\n{option}"
        ));
        assert!(!policy.config.global.kerberos);
        assert_eq!(policy.still_accepts(&ann, &[PEER]), expected, "{option}");
    }
}

#[test]
fn on_a_member_local_accounts_need_no_winbind() {
    for (options, expected) in [
        ("valid users = @FIRM\\staff bin", ["read", "unanswered"]),
        ("valid users = FIRM\\bin", ["denied", "unanswered"]),
        ("valid users = @FIRM\\staff firm\\ANN", ["denied", "read"]),
        ("invalid users = FIRM\\bin", ["read", "unanswered"]),
        ("valid users = ann", ["denied"; 2]),
        ("valid users = S-1-5-21-7-8-9-513", ["denied", "read"]),
        ("valid users = @bin", ["read", "denied"]),
    ] {
        let (policy, ann) = (without_winbind(options), of_the_domain("ann"));
        assert!(policy.still_accepts(&ann, &[PEER]));
        let users = [policy.user("bin").unwrap(), ann];
        assert_eq!(
            users.map(|it| access(&policy, &it, "s")),
            expected,
            "{options}"
        );
    }
}

#[test]
fn a_home_is_for_its_owner_alone() {
    let policy =
        policy("[homes]\npath = /srv/%S/%U\nbrowseable = no\nvalid users = %S\nguest ok = yes");
    let (bin, guest) = (policy.user("bin").unwrap(), policy.guest().unwrap());
    for name in ["BIN", "homes"] {
        let grant = policy.view(&bin, PEER, name).unwrap().grant().unwrap();
        assert_eq!(
            (&*grant.name, grant.path.unwrap().as_str()),
            ("bin", "/srv/bin/bin")
        );
    }
    assert_eq!(
        [
            access(&policy, &bin, "daemon"),
            access(&policy, &guest, "homes")
        ],
        ["unknown"; 2]
    );
    let listed: Vec<_> = policy
        .browse(&bin, PEER)
        .iter()
        .map(|view| view.name.to_string())
        .collect();
    assert_eq!(listed, ["bin", "IPC$"]);
}

#[test]
fn only_a_change_of_terms_changes_the_fingerprint() {
    let grant = |options| {
        let policy = policy(&format!("[s]\npath = /tmp\n{options}"));
        let user = policy.user("daemon").unwrap();
        let grant = policy.view(&user, PEER, "s").unwrap().grant().unwrap();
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
    let mut policy = policy("");
    let before = policy.user("bin").unwrap();
    assert!(policy.still_accepts(&before, &[PEER]));
    policy.accounts.find_mut("bin").unwrap().rid += 1;
    assert!(!policy.still_accepts(&before, &[PEER]));
}

#[test]
fn maps_sids_and_never_gives_a_guest_a_users() {
    let mut policy = policy("");
    let sid = |text: &str| text.parse::<Sid>().unwrap();
    assert_eq!(
        policy.sid_of(UnixId::User(2)),
        Ok(sid("S-1-5-21-1-2-3-1001"))
    );
    assert_eq!(policy.sid_of(UnixId::User(0)), Ok(sid("S-1-22-1-0")));
    assert_eq!(policy.id_of(&sid("S-1-5-21-1-2-4-1001")), Ok(Mapping::None));
    policy.accounts.find_mut("bin").unwrap().rid = GUEST_RID;
    assert_eq!(
        policy.id_of(&sid("S-1-5-21-1-2-3-501")),
        Ok(Mapping::Id(UnixId::User(2)))
    );
    assert!(!policy
        .guest()
        .unwrap()
        .sids
        .contains(&sid("S-1-5-21-1-2-3-501")));
}
