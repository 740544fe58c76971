// SPDX-License-Identifier: GPL-2.0

//! Answers the module's questions.

use super::{
    directories::Directories,
    preexec::{self, Failure},
    revoke,
};
use crate::{
    audit,
    auth::{self, throttle::Throttle, Conversation, Logon, Step},
    config::{script::Script, Share},
    dfs,
    expiring::Expiring,
    identity::Identity,
    netlink::{Attributes, Builder},
    persistent::Records,
    policy::{Mapping, Policy, ShareView, UnixId, UNANSWERED},
    rpc::Pipe,
    sid, snapshots,
    status::{Result, Status},
    uapi::{command, id_kind_value, pipe_action_value as action, upcall::*},
};
use std::{
    net::IpAddr,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

const LOGON_TIME: Duration = Duration::from_secs(120);
const PIPE_IDLE_TIME: Duration = Duration::from_secs(12 * 3600);

/// The status and the attributes that answer an upcall.
pub struct Answer {
    status: Status,
    attributes: Builder,
}

impl Answer {
    pub fn new(status: Status, attributes: Builder) -> Self {
        Self { status, attributes }
    }

    pub fn encode(self, id: u64) -> Builder {
        let start = Builder::default().uint(ID, id);
        match self.attributes.encoded() {
            Some(_) => start.u32(STATUS, self.status.0).append(self.attributes),
            None => start.u32(STATUS, Status::INSUFFICIENT_RESOURCES.0),
        }
    }
}

impl From<Status> for Answer {
    fn from(status: Status) -> Self {
        Self::new(status, Builder::default())
    }
}

impl From<Builder> for Answer {
    fn from(attributes: Builder) -> Self {
        Self::new(Status::SUCCESS, attributes)
    }
}

/// What lasts from one upcall to the next.
pub struct Upcalls {
    conversations: Expiring<u64, Conversation>,
    pub throttle: Arc<Throttle>,
    directories: Directories,
    pipes: Expiring<u64, Pipe>,
    pub records: Records,
}

fn peer(upcall: Attributes) -> Result<IpAddr> {
    upcall.address(PEER).ok_or(Status::INVALID_PARAMETER)
}

/// Returns what the module needs for its audit record.
fn log_failure(peer: IpAddr, user: &str, reason: &str) -> Builder {
    let user = auth::log_failure(peer, user, reason);
    Builder::default().bytes(CLAIMED_NAME, user.as_bytes())
}

impl Upcalls {
    pub fn new() -> Self {
        Self {
            conversations: Expiring::new(LOGON_TIME),
            throttle: Arc::new(Throttle::new()),
            directories: Directories::default(),
            pipes: Expiring::new(PIPE_IDLE_TIME),
            records: Records::new(),
        }
    }

    /// Deals with it and returns true, if it is one that has no answer. That takes no time.
    pub fn take_notice(&self, command: u8, upcall: Attributes) -> bool {
        let closes = command == command::PIPE && upcall.number(PIPE_ACTION) == Some(action::CLOSE);
        if closes {
            self.pipes.take(upcall.count(HANDLE));
        }
        closes
    }

    pub fn answer(&self, policy: &Arc<Policy>, command: u8, upcall: Attributes) -> Answer {
        let result = match command {
            command::AUTHENTICATE => self.authenticate(policy, upcall),
            command::TREE_CONNECT => tree_connect(self, policy, upcall),
            command::SNAPSHOT => snapshot(&self.directories, policy, upcall),
            command::REFERRAL => referral(&self.directories, policy, upcall),
            command::TOKEN_CHANGED => token_changed(policy, upcall),
            command::MAP_SID => map_sid(policy, upcall),
            command::PIPE => self.pipe(policy, upcall),
            _ => Err(Status::NOT_SUPPORTED),
        };
        result.unwrap_or_else(Answer::from)
    }

    fn authenticate(&self, policy: &Policy, upcall: Attributes) -> Result<Answer> {
        let (handle, peer) = (upcall.count(HANDLE), peer(upcall)?);
        if !policy.admits(peer) {
            log_failure(peer, "", "refused by hosts allow or hosts deny");
            return Err(Status::ACCESS_DENIED);
        }
        let token = upcall.bytes(DATA).unwrap_or_default();
        let step = auth::step(policy, self.conversations.take(handle), token);
        let (failed, answer): (_, Answer) = match step.and_then(|it| it.ask_pam(policy, peer)) {
            Ok(Step::Continue(conversation, token)) => {
                self.conversations.put(handle, peer, conversation);
                let attributes = Builder::default().bytes(DATA, &token);
                return Ok(Answer::new(Status::MORE_PROCESSING_REQUIRED, attributes));
            }
            Ok(Step::Done(logon)) => {
                let as_guest = |user| log_failure(peer, user, "wrong password, taken as a guest");
                let claim = logon.instead_of.as_deref().map(as_guest);
                (
                    claim.is_some(),
                    logged_on(logon).append(claim.unwrap_or_default()).into(),
                )
            }
            Err(refusal) => {
                let claim = log_failure(peer, &refusal.user, &refusal.reason);
                (refusal.is_guess, Answer::new(refusal.status, claim))
            }
        };
        let delay = self.throttle.delay(peer, failed, Instant::now());
        let delay = delay.ok_or(Status::REQUEST_NOT_ACCEPTED)?.as_millis() as u32;
        Ok(Answer::new(
            answer.status,
            answer.attributes.u32(DELAY, delay),
        ))
    }

    fn pipe(&self, policy: &Policy, upcall: Attributes) -> Result<Answer> {
        let (handle, action) = (upcall.count(HANDLE), upcall.count(PIPE_ACTION));
        let mut pipe = match action {
            action::OPEN => Pipe::open(
                &upcall.text(NAME),
                Identity::read(upcall.nest(IDENTITY)),
                peer(upcall)?,
            )?
            .in_group(upcall.text(GROUP)),
            _ => self.pipes.take(handle).ok_or(Status::PIPE_DISCONNECTED)?,
        };
        let result = exchange(policy, &mut pipe, action, upcall);
        if !matches!(result, Err(Status::PIPE_DISCONNECTED)) {
            self.pipes.put(handle, pipe.peer, pipe);
        }
        result
    }
}

fn logged_on(logon: Logon) -> Builder {
    Builder::default()
        .bytes(DATA, &logon.token)
        .bytes(SESSION_KEY, &logon.key)
        .nest(IDENTITY, logon.identity.encode())
        .each(logon.lifetime, |answer, seconds| {
            answer.u32(LIFETIME, seconds)
        })
}

fn exchange(policy: &Policy, pipe: &mut Pipe, action: u32, upcall: Attributes) -> Result<Answer> {
    if let action::WRITE | action::TRANSACT = action {
        pipe.write(policy, upcall.bytes(DATA).unwrap_or_default())?;
    }
    if let action::OPEN | action::WRITE = action {
        return Ok(Status::SUCCESS.into());
    }
    let (data, is_cut) = pipe.read(upcall.count(MAX_DATA))?;
    let status = if is_cut {
        Status::BUFFER_OVERFLOW
    } else {
        Status::SUCCESS
    };
    Ok(Answer::new(status, Builder::default().bytes(DATA, &data)))
}

fn tree_connect(upcalls: &Upcalls, policy: &Arc<Policy>, upcall: Attributes) -> Result<Answer> {
    let (user, peer) = (Identity::read(upcall.nest(IDENTITY)), peer(upcall)?);
    // A guest cannot find out which shares exist by trying names.
    let unknown = if user.is_authenticated() {
        Status::BAD_NETWORK_NAME
    } else {
        Status::ACCESS_DENIED
    };
    let view = policy
        .view(&user, peer, &upcall.text(NAME))
        .filter(|view| view.is_served_in(&upcall.text(GROUP)))
        .ok_or(unknown)?;
    Ok(
        admit(upcalls, policy, &view, peer).unwrap_or_else(|status| {
            let audit = audit::label::of_share(&policy.config, &view.name, view.share);
            Answer::new(
                status,
                Builder::default().each(audit, |all, it| all.nest(AUDIT, it)),
            )
        }),
    )
}

fn admit(
    upcalls: &Upcalls,
    policy: &Arc<Policy>,
    view: &ShareView,
    peer: IpAddr,
) -> Result<Answer> {
    let user = view.user;
    let grant = view.grant().and_then(|grant| {
        policy
            .still_accepts(user, &[peer])
            .then_some(grant)
            .ok_or(Status::ACCESS_DENIED)
    });
    let grant = grant.inspect_err(|&status| {
        let cause = if status == UNANSWERED {
            ": winbind does not answer; see `rsmbctl domain status`"
        } else {
            ""
        };
        log!("[{}] refused {} from {peer}{cause}", view.name, user.name)
    })?;
    if let Some(script) = view.preexec(&grant)? {
        run_preexec(policy, view, script)?;
    }
    let check = |path| {
        upcalls.directories.check(path)?;
        upcalls
            .records
            .check(policy, &view.share.cluster_group.0, path)
    };
    if let Some(Err(reason)) = grant.path.as_deref().map(check) {
        log!("[{}] is not available: {reason}", view.name);
        return Err(Status::BAD_NETWORK_NAME);
    }
    Ok(grant.encode().into())
}

fn run_preexec(policy: &Policy, view: &ShareView, script: Script) -> Result {
    let name = &view.name;
    match preexec::run(script, policy.config.global.upcall_time() / 3) {
        Ok(()) => Ok(()),
        Err(Failure::Busy) => {
            log!("[{name}] is refused for now: too many \"root preexec\" commands are running");
            Err(Status::INSUFFICIENT_RESOURCES)
        }
        Err(Failure::Failed(cause)) => {
            log!(
                "[{name}] \"root preexec\" failed for {}: {cause}",
                view.user.name
            );
            (!view.share.preexec_close)
                .then_some(())
                .ok_or(Status::ACCESS_DENIED)
        }
    }
}

/// Calls `visit` with the share `name` and its path, if the upcall's user may connect to it.
fn with_share<T>(
    policy: &Policy,
    upcall: Attributes,
    name: &str,
    visit: impl FnOnce(&Share, &str) -> Result<T>,
) -> Result<T> {
    let user = Identity::read(upcall.nest(IDENTITY));
    let grant = policy
        .view(&user, peer(upcall)?, name)
        .filter(ShareView::is_disclosed)
        .ok_or(Status::NOT_FOUND)?
        .grant()?;
    visit(grant.share, &grant.path.ok_or(Status::NOT_FOUND)?)
}

fn snapshot(directories: &Directories, policy: &Policy, upcall: Attributes) -> Result<Answer> {
    let all = with_share(policy, upcall, &upcall.text(NAME), |share, path| {
        let list = |()| snapshots::list(share, Path::new(path)).map_err(|it| it.to_string());
        directories.check(path).and_then(list).map_err(|error| {
            log!("cannot list the snapshots of {path}: {error}");
            Status::UNEXPECTED_IO_ERROR
        })
    })?;
    let Some(time) = upcall.number::<i64>(TIME) else {
        let tokens: String = all.iter().map(snapshots::Snapshot::token).collect();
        return Ok(Builder::default().bytes(DATA, tokens.as_bytes()).into());
    };
    let found = all.iter().find(|it| it.time.timestamp() == time);
    let (path, subpath) = found
        .and_then(|it| it.base.to_str().zip(it.below.to_str()))
        .ok_or(Status::OBJECT_NAME_NOT_FOUND)?;
    Ok(Builder::default()
        .text(PATH, path)
        .text(SUBPATH, subpath)
        .into())
}

fn referral(directories: &Directories, policy: &Policy, upcall: Attributes) -> Result<Answer> {
    let request = dfs::Request::parse(upcall.bytes(DATA).unwrap_or_default())?;
    let response = with_share(policy, upcall, request.share(), |share, root| {
        if !policy.config.is_dfs_root(share) || share.cluster_group.0 != upcall.text(GROUP) {
            return Err(Status::NOT_FOUND);
        }
        let checked = directories.check(root);
        checked.map_err(|_| Status::NOT_FOUND)?;
        request.answer(Path::new(root), upcall.count(MAX_DATA))
    })?;
    Ok(Builder::default().bytes(DATA, &response).into())
}

fn token_changed(policy: &Policy, upcall: Attributes) -> Result<Answer> {
    let session = upcall.count(HANDLE);
    revoke::sweep_session(policy, session).map_err(|error| {
        log!("ended session {session}, whose new groups cannot be applied: {error:#}");
        Status::USER_SESSION_DELETED
    })?;
    Ok(Status::SUCCESS.into())
}

fn map_sid(policy: &Policy, upcall: Attributes) -> Result<Answer> {
    let answer = Builder::default();
    let Some(sid) = upcall.bytes(SID) else {
        let id = upcall.number(UNIX_ID).ok_or(Status::INVALID_PARAMETER)?;
        let id = match upcall.count(ID_KIND) {
            id_kind_value::GROUP => UnixId::Group(id),
            _ => UnixId::User(id),
        };
        let sid = policy.sid_of(id).or(Err(UNANSWERED))?;
        return Ok(answer.bytes(SID, &sid::to_bytes(&sid)).into());
    };
    let sid = sid::from_bytes(sid).ok_or(Status::INVALID_SID)?;
    let mapping = policy.id_of(&sid).map_err(|error| {
        log!("cannot map {sid}: {error}");
        UNANSWERED
    })?;
    let (kind, id) = match mapping {
        Mapping::Id(UnixId::User(uid)) => (id_kind_value::USER, uid),
        Mapping::Id(UnixId::Group(gid)) => (id_kind_value::GROUP, gid),
        Mapping::OwningGroup(gid) => (id_kind_value::OWNING_GROUP, gid),
        Mapping::DomainOnly => return Ok(answer.u32(ID_KIND, id_kind_value::DOMAIN_ONLY).into()),
        Mapping::None => return Err(Status::NONE_MAPPED),
    };
    Ok(answer.u32(ID_KIND, kind).u32(UNIX_ID, id).into())
}
