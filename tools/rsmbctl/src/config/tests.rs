// SPDX-License-Identifier: GPL-2.0

use super::{convert::Conversion, *};
use crate::testing::directory;

fn parse(text: &str) -> (Config, Problems) {
    Config::parse(Path::new("t"), &text::decode(text.as_bytes()))
}

fn clean(text: &str) -> Config {
    let (config, problems) = parse(text);
    assert_eq!(problems.to_string(), "", "{text}");
    config
}

fn converted(text: &str, dialect: Dialect) -> Result<String> {
    Conversion::new(Path::new("t"), text, dialect)?.text()
}

/// The problems of a share that has `lines` from line 3 on.
fn problems(lines: &str) -> String {
    parse(&format!("[s]\npath = /tmp\n{lines}")).1.to_string()
}

#[test]
fn reads_files_as_people_save_them() {
    let plain = clean("[global]\nsmb2 max read = 2097152\n[Büro 1]\npath = /tmp\nread only = no\nvalid users = bin @\"a b\"");
    for text in [
        "\u{feff}[GLOBAL]\r\n SMB2MaxRead=2MB\r\n[Büro 1]\r\n\tDirectory=/tmp\r\nWritable = YES\r\nvalid  users = bin,\"@a b\"",
        "smb2 max read = 2 MiB\n[ \"Büro 1\" ] ; c\npath = \"/tmp\" # c\n[BÜRO 1]\nread_only = Off ; c\nvalid users = bin \\\n  @'a b'",
        "[Büro 1]\npath = /t\\\nmp\n# c \\\nwrite ok = 1\nread only = false\nvalid users = bin “@a b”\n[global]\nsmb2 max read = 2048k",
    ] {
        assert_eq!(clean(text).to_string(), plain.to_string(), "{text}");
    }
    let (_, share) = plain.share("büro 1").unwrap();
    assert_eq!((plain.global.max_read.0, share.read_only), (2 << 20, false));
    assert_eq!(share.valid_users.0, ["bin", "@a b"]);
}

#[test]
fn the_effective_configuration_reads_back_as_itself() {
    let shown = clean(
        "interfaces = lo;speed=1G\nhosts allow = 10. EXCEPT 10.0.0.1\n[s]\npath = /tmp\n\
         comment = Room #5; \"east\"\nveto files = /*.a b/#c/\nvalid users = o'neil @\"a b\"",
    );
    assert_eq!(shown.share("s").unwrap().1.comment, "Room #5; \"east\"");
    assert_eq!(clean(&shown.to_string()).to_string(), shown.to_string());
}

#[test]
fn what_might_open_a_share_is_an_error() {
    for (lines, expected) in [
        ("vaild users = bin", "did you mean \"valid users\""),
        ("users valid = bin", "did you mean \"valid users\""),
        ("valid user = bin", "did you mean \"valid users\""),
        ("host allow = 10.", "did you mean \"hosts allow\""),
        ("allowed ips = 10.", "meant to restrict"),
        ("read only = ture", "write yes or no"),
        ("read only yes", "neither"),
        ("guest ok =", "write yes or no"),
        ("hosts deny = evil.example", "host names cannot be enforced"),
        ("invalid users = bin#gone", "not a user"),
        ("invalid users = \"bin", "quote is not closed"),
        ("invalid users = &net", "netgroups"),
        ("invalid users = %M", "no variable %M"),
        ("force user = %m", "any name for %m"),
        ("veto files = *.key", "between slashes"),
        ("veto files = /a #b/", "double quotes"),
        ("create mask = 0899", "octal"),
        ("dont descend = /proc", "cannot enforce"),
        ("vfs objects = worm", "might restrict"),
        ("server signing = mandatory", "move it to [global]"),
        ("share acl = Everyone:ALLOWED/READ", "is not SID"),
        ("comment = a \\\nread only = yes", "swallows"),
        ("include = /etc/pass%m", "may stand for /etc/passwd"),
        ("include = /no/such/file", "cannot include"),
        ("copy = later", "must come before"),
        ("invalid users = j\u{fffd}rg", "UTF-8"),
        ("[t] read only = yes", "line of its own"),
    ] {
        let found = problems(lines);
        let is_it = |line: &str| line.starts_with("t:3: error: ") && line.contains(expected);
        assert!(found.lines().any(is_it), "{lines}: {found}");
    }
    assert!(problems("read only = yes\nwritable = yes").starts_with("t:4: error"));
    for lines in ["security = ads", "security = domain", "server role = dc"] {
        assert!(problems(&format!("[global]\n{lines}")).contains("t:4: error"));
    }
}

#[test]
fn what_does_not_apply_is_a_warning() {
    for line in [
        "wide links = yes",
        "dfree command = /bin/df",
        "vfs objects = dirsort",
        "oplock = no",
        "colour = red",
        "force user = no-such-user",
        "valid users = WORKGROUP\\bin",
        "fruit:time machine = yes\noplocks = no",
        "invalid users = no-such-user",
    ] {
        let found = problems(line);
        assert!(
            found.starts_with("t:3: warning: ") && found.lines().count() == 1,
            "{found}"
        );
    }
}

#[test]
fn what_no_client_can_notice_is_said_only_when_asked() {
    for line in [
        "socket options = TCP_NODELAY",
        "wide links = No",
        "idmap config * : backend = tdb",
        "vfs objects = catia io_uring",
        "include = /no/such/smb.conf.%m",
    ] {
        let problems = parse(&format!("[s]\npath = /tmp\n{line}")).1;
        assert_eq!(problems.to_string(), "");
        assert!(format!("{problems:#}").starts_with("t:3: note: "), "{line}");
    }
}

#[test]
fn a_difference_is_named_once() {
    let problems = parse("[a]\npath = /\nwide links = yes\n[b]\npath = /\nwide links = yes").1;
    assert_eq!(problems.to_string().lines().count(), 1);
    assert_eq!(format!("{problems:#}").lines().count(), 2);
}

#[test]
fn a_command_keeps_its_quotes_and_semicolons() {
    let line = "\"/opt/my tools/a\" %P \"b\" ; c \"%U\"";
    let config = clean(&format!("[s]\npath = /tmp\nroot preexec = {line}"));
    assert_eq!(
        clean(&config.to_string()).share("s").unwrap().1.preexec.0,
        line
    );
}

#[test]
fn a_recycle_bin_may_begin_with_the_path() {
    let lines = |bin| format!("vfs objects = recycle\nrecycle:repository = {bin}");
    for bin in ["bin/%U", "./bin/%U/", "%P/bin/%U", "/tmp/bin/%U"] {
        let config = clean(&format!("[s]\npath = /tmp/\n{}", lines(bin)));
        assert_eq!(config.share("s").unwrap().1.recycle_bin(), "bin/%U");
    }
    for bin in ["/tmpbin/x", "/srv/bin", "%P/../bin", "%P", "./"] {
        assert!(problems(&lines(bin)).contains(": error: "), "{bin}");
    }
}

#[test]
fn acl_xattr_keeps_stored_acls_in_force() {
    let has_acls = |modules| {
        let text = format!("[s]\npath = /tmp\nnt acl support = no\nvfs objects = {modules}");
        parse(&text).0.share("s").unwrap().1.nt_acls
    };
    assert_eq!(["acl_xattr", ""].map(has_acls), [true, false]);
}

#[test]
fn shares_inherit_from_global_includes_and_copies() {
    let files = directory(&[
        ("main", "[a]\npath = /tmp\ninclude = more\n[b]\ncopy = A\nguest ok = no\n[off]\navailable = no\n[global]\ncreate mode = 600"),
        ("more", "public = yes\nwriteable = yes"),
        ("loop", "include = loop"),
    ]);
    let (config, _) = Config::load(&files.path().join("main")).unwrap();
    let facts = |name| {
        config
            .share(name)
            .map(|(_, s)| (s.guest_ok, s.read_only, s.create_mask.0))
    };
    assert_eq!(
        [facts("a"), facts("b"), facts("off")],
        [
            Some((true, false, 0o600)),
            Some((false, false, 0o600)),
            None
        ]
    );
    assert!(Config::load(&files.path().join("loop")).is_err());
}

#[test]
fn a_comment_does_not_shorten_a_path_that_exists() {
    let files = directory(&[("music #1", "")]);
    let found = problems(&format!("[t]\npath = {}/music #1", files.path().display()));
    assert!(
        found.contains("t:4: error") && found.contains("double quotes"),
        "{found}"
    );
}

#[test]
fn import_follows_each_servers_own_rules() {
    let text = "max connections = 9\n[s]\npath = /tmp\ncomment = 5%S;x\nread only = yes\nread only = no\n[bad]\npath = /tmp\nvaild users = bin";
    let import = |dialect| {
        let config = clean(&converted(text, dialect).unwrap());
        assert!(config.share("bad").is_none());
        let (limit, share) = (
            config.global.max_connections.0,
            config.share("s").unwrap().1.clone(),
        );
        (
            share.comment,
            share.read_only,
            share.streams_format,
            limit,
            share.max_connections.0,
        )
    };
    assert_eq!(
        import(Dialect::Ksmbd),
        ("5%%S".into(), true, StreamsFormat::Ksmbd, 9, 0)
    );
    assert_eq!(
        import(Dialect::Samba),
        ("5%S;x".into(), false, StreamsFormat::Samba, 0, 9)
    );
    assert!(converted("hosts allow = pc1", Dialect::Samba).is_err());
}

#[test]
fn import_gives_no_access_that_the_old_server_did_not() {
    use Dialect::{Ksmbd, Samba};
    type IsClosed = fn(&Share) -> bool;
    let cases: [(Dialect, &str, IsClosed); 8] = [
        (Ksmbd, "public = yes", |share| !share.guest_ok),
        (Ksmbd, "guest ok = on", |share| !share.guest_ok),
        (Ksmbd, "follow symlinks = yes", |share| {
            !share.follow_symlinks
        }),
        (Ksmbd, "nt acl support = no", |share| share.nt_acls),
        (Ksmbd, "writeable = yes\nwritable = no", |share| {
            share.read_only
        }),
        (
            Ksmbd,
            "writable = yes\n[global]\nread only = yes",
            |share| share.read_only,
        ),
        (Samba, "guest_ok = yes", |share| !share.guest_ok),
        (
            Samba,
            "hosts allow = 10.\n[global]\nhosts deny = ALL",
            |share| !hosts::admit(&share.hosts_allow, &share.hosts_deny, [127, 0, 0, 1].into()),
        ),
    ];
    let import = |lines, dialect| {
        clean(
            &converted(
                &format!("[t]\npath = /tmp\nguest ok = no\n[s]\npath = /tmp\n{lines}"),
                dialect,
            )
            .unwrap(),
        )
    };
    for (dialect, lines, is_closed) in cases {
        assert!(
            is_closed(import(lines, dialect).share("s").unwrap().1),
            "{lines}"
        );
    }
    for lines in [
        "[global]\nguest ok = yes",
        "acl_xattr:default acl style = windows",
    ] {
        let config = import(lines, Samba);
        assert!(
            config.share("s").is_none() && config.share("t").is_some(),
            "{lines}"
        );
    }
    let config = import("[homes]\n[global]\nserver signing = disabled", Ksmbd);
    assert!(config.share("homes").is_none());
    assert_eq!(config.global.min_protocol.dialect(), 0x210);
}

#[test]
fn the_manual_has_every_option() {
    let manual = include_str!("../../../../Documentation/man/rsmbd.conf.5.rst");
    for name in Global::SPECS
        .iter()
        .chain(Share::SPECS)
        .flat_map(|spec| spec.names)
    {
        assert!(
            manual.contains(&format!("``{}", name.trim_start_matches('!'))),
            "{name}"
        );
    }
}

const GROUPED: &str = "[a]\npath = /tmp/a\ncontinuous availability = yes\ncluster group = one\n";

#[test]
fn a_group_has_the_addresses_that_any_of_its_shares_gives() {
    let (config, problems) = parse(&format!(
        "{GROUPED}[b]\ncopy = a\npath = /tmp/b\ncluster addresses = fd00::1, ::ffff:10.0.0.1\n\
         [c]\ncopy = b\npath = /tmp/c\ncluster addresses = 10.0.0.1 fd00::1\n[d]\npath = /tmp/d"
    ));
    assert_eq!(problems.errors(), 0, "{problems}");
    let expected = groups::Group {
        name: "one".into(),
        addresses: vec!["10.0.0.1".parse().unwrap(), "fd00::1".parse().unwrap()],
        shares: vec!["a".into(), "b".into(), "c".into()],
    };
    assert_eq!(config.groups(), [expected]);
}

#[test]
fn groups_that_could_not_move_are_refused() {
    let judged = |lines: &str| {
        parse(&format!(
            "{GROUPED}cluster addresses = 10.0.0.1\n[b]\n{lines}"
        ))
        .1
    };
    for (lines, expected) in [
        ("path = /b\ncluster group = two", "two has no address"),
        ("path = /b\ncluster addresses = 10.0.0.2", "but no group"),
        ("path = /b\ncluster group = ../x", "letters, digits"),
        ("path = /b\ncluster group = ONE", "only in case"),
        ("path = /b/%U\ncluster group = one", "without variables"),
        ("copy = a\ncluster addresses = 10.0.0.2", "other addresses"),
        ("copy = a\ncluster addresses = 10.0.0.1/8", "no prefix"),
        ("copy = a\ncluster addresses = ::", "cannot move"),
        (
            "copy = a\npath = /b\ncluster group = two",
            "already belongs",
        ),
        ("path = /tmp/a", "[b] lies within [a]"),
        ("path = /tmp/a/%U", "[b] lies within [a]"),
        ("path = /tmp", "crossmnt = no"),
    ] {
        let problems = judged(lines);
        let is_refused = problems.errors() != 0 && problems.to_string().contains(expected);
        assert!(is_refused, "{lines}: {problems}");
    }
    assert_eq!(judged("path = /tmp\ncrossmnt = no").errors(), 0);
    let plain = judged("path = /b\ncluster group = one");
    assert!(plain.errors() == 0 && plain.to_string().contains("lose their open files"));
}
