// SPDX-License-Identifier: GPL-2.0

//! A member's questions to winbind, which owns the machine account, the trusts and the id mapping.

mod memory;
mod pool;
mod words;

use crate::{config::Global, policy::UnixId, sid::Sid, status::Status};
use memory::Memory;
use pool::Pool;
use std::{env, fmt, io, process::Command, sync::LazyLock, time::Duration};
use words::{encode, Words};

/// While it is 1, winbind's NSS and PAM modules and its library say that they know nobody.
pub const OFF_SWITCH: &str = "_NO_WINBINDD";
/// winbind cuts longer names short.
const MAX_NAME: usize = 255;
/// MS-PAC 2.5
const LOGON_GUEST: u32 = 1;

/// Why a question has no answer.
#[derive(Clone, Debug, PartialEq)]
pub enum Error {
    /// The domain's verdict on a logon.
    Refused(Status),
    /// winbind reports an error, and does not say which.
    Failed,
    /// The cause for which winbind could not be asked.
    Unreachable(String),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(status) => write!(f, "the domain answered {:#010x}", status.0),
            Self::Failed => f.write_str("winbind cannot find out; see `rsmbctl domain status`"),
            Self::Unreachable(cause) => write!(f, "{cause}; see `rsmbctl domain status`"),
        }
    }
}

impl std::error::Error for Error {}

pub type Result<T> = std::result::Result<T, Error>;

/// The names in winbind's own configuration.
#[derive(Clone)]
pub struct Membership {
    pub machine: String,
    pub workgroup: String,
    pub realm: String,
}

/// What the domain says of a user who has proved who they are.
pub struct Logon {
    pub domain: String,
    pub name: String,
    /// Whether the domain let an unknown user in as its Guest.
    pub is_guest: bool,
    /// The session base key of an NTLM logon.
    pub key: [u8; 16],
    /// The user's, the primary group's, then those of all other groups and of the SID history.
    pub sids: Vec<Sid>,
}

/// A domain's user as a Unix user.
#[derive(Clone)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
}

/// The Unix id of a SID. Some backends do not tell users from groups.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Id {
    User(u32),
    Group(u32),
    Both(u32),
}

impl Id {
    pub fn gid(self) -> Option<u32> {
        match self {
            Self::Group(gid) | Self::Both(gid) => Some(gid),
            Self::User(_) => None,
        }
    }
}

/// A user or group of a domain. `kind` is a SID_NAME_USE (MS-LSAT 2.2.13).
#[derive(Clone)]
pub struct Name {
    pub kind: u16,
    pub domain: String,
    pub name: String,
}

/// What all threads share. It outlasts reloads, so that those need no winbind.
#[derive(Default)]
struct Shared {
    /// For the questions that go to a controller, which must not hold up the others.
    remote: Pool,
    local: Pool,
    membership: Memory<(), Membership>,
    domains: Memory<String, Sid>,
    users: Memory<Sid, User>,
    groups: Memory<Sid, Vec<Sid>>,
    ids: Memory<Sid, Option<Id>>,
    sids: Memory<UnixId, Option<Sid>>,
    names: Memory<Sid, Name>,
    lookups: Memory<(String, String), Option<(u16, Sid)>>,
}

static SHARED: LazyLock<Shared> = LazyLock::new(Shared::default);

/// Keeps a member's own NSS lookups away from winbind, where they could hang for minutes. Call it
/// first before there are threads: a later call then only replaces a pointer.
pub fn keep_out_of_nss(is_member: bool) {
    env::set_var(OFF_SWITCH, if is_member { "1" } else { "0" });
}

fn can_pass(name: &str) -> bool {
    name.len() <= MAX_NAME && !name.contains('\0')
}

/// A handle on winbind, with the time that it may take for one answer.
#[derive(Clone, Copy)]
pub struct Winbind(Duration);

impl Winbind {
    /// None on a standalone server.
    pub fn of(global: &Global) -> Option<Self> {
        global.is_member().then(|| Self::new(global))
    }

    pub fn new(global: &Global) -> Self {
        Self(global.upcall_time() / 3)
    }

    /// Fails, with the remedy, if this machine lacks a part.
    pub fn check_installed() -> std::result::Result<(), &'static str> {
        let has = |command: io::Result<Command>, arguments: &[&str]| {
            let output = command.and_then(|mut it| it.args(arguments).output());
            output.is_ok_and(|it| it.status.success())
        };
        if !has(Ok(Command::new("winbindd")), &["--version"]) {
            Err("winbind is not installed; install the packages winbind and libnss-winbind")
        } else if !has(pool::command(), &[]) {
            Err("rsmbd-winbind does not run; build rsmbctl with libwbclient-dev and pkgconf")
        } else {
            Ok(())
        }
    }

    /// None if winbind says that there is no such thing.
    fn ask<T>(
        self,
        pool: &Pool,
        question: &str,
        read: impl FnOnce(&mut Words) -> Option<T>,
    ) -> Result<Option<T>> {
        let answer = pool.ask(question, self.0).map_err(Error::Unreachable)?;
        words::decode(&answer, read)
    }

    fn require<T>(
        self,
        pool: &Pool,
        question: &str,
        read: impl FnOnce(&mut Words) -> Option<T>,
    ) -> Result<T> {
        self.ask(pool, question, read)?.ok_or(Error::Failed)
    }

    /// Never an earlier answer, so it also tells whether winbind runs.
    pub fn current_membership(self) -> Result<Membership> {
        self.require(&SHARED.local, "self", |words| {
            Some(Membership {
                machine: words.text()?,
                workgroup: words.text()?,
                realm: words.text()?,
            })
        })
    }

    pub fn membership(self) -> Result<Membership> {
        SHARED.membership.get((), || self.current_membership())
    }

    pub fn domain_sid(self, domain: &str) -> Result<Sid> {
        let question = format!("domain {}", encode(domain));
        let ask = || self.require(&SHARED.local, &question, |words| words.parse());
        SHARED.domains.get(domain.into(), ask)
    }

    /// Has the domain check an NTLMv2 response. `names` are the user, domain and workstation.
    pub fn check_ntlm(self, names: [&str; 3], challenge: &[u8], response: &[u8]) -> Result<Logon> {
        if !names.into_iter().all(can_pass) {
            return Err(Error::Refused(Status::LOGON_FAILURE));
        }
        let names = names.map(encode).join(" ");
        let question = format!("ntlm {names} {} {}", encode(challenge), encode(response));
        self.require(&SHARED.remote, &question, read_logon)
    }

    /// winbind takes the PAC on trust, so its signature must have been checked.
    pub fn read_pac(self, pac: &[u8]) -> Result<Logon> {
        self.require(&SHARED.local, &format!("pac {}", encode(pac)), read_logon)
    }

    fn ask_user(self, sid: &Sid) -> Result<User> {
        self.require(&SHARED.local, &format!("user {sid}"), |words| {
            Some(User {
                name: words.text()?,
                uid: words.parse()?,
                gid: words.parse()?,
                home: words.text()?,
            })
        })
    }

    pub fn user(self, sid: &Sid) -> Result<User> {
        SHARED.users.get(*sid, || self.ask_user(sid))
    }

    /// For a new token, which must not have a primary group that the user has just left.
    pub fn current_user(self, sid: &Sid) -> Result<User> {
        SHARED.users.renew(*sid, || self.ask_user(sid))
    }

    /// The SIDs of a user who has not logged on.
    pub fn groups(self, user: &Sid) -> Result<Vec<Sid>> {
        let question = format!("groups {user}");
        let ask = || self.require(&SHARED.remote, &question, |words| words.rest(str::parse));
        SHARED.groups.get(*user, ask)
    }

    fn current_ids(self, sids: &[Sid]) -> Result<Vec<Option<Id>>> {
        let listed: Vec<_> = sids.iter().map(Sid::to_string).collect();
        let read = |words: &mut Words| words.rest(words::id).filter(|it| it.len() == sids.len());
        let ids = self.require(&SHARED.local, &format!("ids {}", listed.join(" ")), read)?;
        Ok((sids.iter().zip(ids))
            .map(|(sid, id)| SHARED.ids.or_last(sid, id))
            .collect())
    }

    /// Maps a whole token at once, and remembers it for when winbind is away.
    pub fn ids(self, sids: &[Sid]) -> Result<Vec<Option<Id>>> {
        let ids = match self.current_ids(sids) {
            Ok(ids) => ids,
            Err(error) => {
                let known: Option<_> = sids.iter().map(|sid| SHARED.ids.last(sid)).collect();
                return known.ok_or(error);
            }
        };
        for (sid, id) in sids.iter().zip(&ids) {
            SHARED.ids.put(*sid, *id);
        }
        Ok(ids)
    }

    pub fn id(self, sid: &Sid) -> Result<Option<Id>> {
        SHARED.ids.get(*sid, || Ok(self.current_ids(&[*sid])?[0]))
    }

    pub fn sid(self, id: UnixId) -> Result<Option<Sid>> {
        let question = match id {
            UnixId::User(uid) => format!("sid u{uid}"),
            UnixId::Group(gid) => format!("sid g{gid}"),
        };
        let ask = || self.ask(&SHARED.local, &question, |words| words.parse());
        SHARED.sids.get(id, || Ok(SHARED.sids.or_last(&id, ask()?)))
    }

    /// winbind reports a SID without a name like any other failure.
    pub fn name(self, sid: &Sid) -> Result<Name> {
        SHARED.names.get(*sid, || {
            self.require(&SHARED.remote, &format!("name {sid}"), |words| {
                Some(Name {
                    kind: words.parse()?,
                    domain: words.text()?,
                    name: words.text()?,
                })
            })
        })
    }

    /// The kind of a SID never changes, so an answer of any age will do.
    pub fn kind(self, sid: &Sid) -> Option<u16> {
        let name = SHARED.names.last(sid).or_else(|| self.name(sid).ok());
        name.map(|name| name.kind)
    }

    /// The kind and the SID of `name`, which is a UPN if `domain` is empty.
    pub fn lookup(self, domain: &str, name: &str) -> Result<Option<(u16, Sid)>> {
        if !can_pass(domain) || !can_pass(name) {
            return Ok(None);
        }
        let question = format!("lookup {} {}", encode(domain), encode(name));
        let read = |words: &mut Words| Some((words.parse()?, words.parse()?));
        let ask = || self.ask(&SHARED.remote, &question, read);
        SHARED.lookups.get((domain.into(), name.into()), ask)
    }
}

fn read_logon(words: &mut Words) -> Option<Logon> {
    Some(Logon {
        domain: words.text()?,
        name: words.text()?,
        is_guest: words.parse::<u32>()? & LOGON_GUEST != 0,
        key: words.bytes()?.try_into().ok()?,
        sids: words.rest(str::parse).filter(|sids| sids.len() >= 2)?,
    })
}
