// SPDX-License-Identifier: GPL-2.0

//! Listing and closing sessions, tree connects and open files. Only administrators may.

use super::{
    by_level, enumeration::Enumeration, unknown_level, windows_path, ERROR_ACCESS_DENIED,
    TYPE_DISK, TYPE_SPECIAL_IPC,
};
use crate::{
    config::IPC,
    kernel::{
        records::{Connection, Endpoint, Id, Open, Session},
        Closable, Kernel,
    },
    rpc::{
        ndr::{Ndr, Ndr::*, Reader},
        Caller, Outputs,
    },
    text,
};
use proto::access::Access;
use std::{collections::BTreeMap, sync::mpsc, thread};

const ERROR_FILE_NOT_FOUND: u32 = 2;
const ERROR_GEN_FAILURE: u32 = 31;
const ERROR_INVALID_PARAMETER: u32 = 87;
const NERR_USER_NOT_FOUND: u32 = 2221;
const NERR_CLIENT_NAME_NOT_FOUND: u32 = 2312;
const NERR_FILE_ID_NOT_FOUND: u32 = 2314;
const NERR_INVALID_COMPUTER: u32 = 2351;

const SESS_GUEST: u32 = 1;
const PERM_FILE_READ: u32 = 1;
const PERM_FILE_WRITE: u32 = 2;
/// What the name of a computer starts with.
const COMPUTER: &str = "\\\\";
const MAX_QUALIFIER: usize = 1023;

type Answer<T> = Result<T, u32>;

/// A session, with where it comes from and what it has open.
struct Client {
    session: Session,
    /// The other ends of its channels, of which the first names it.
    peers: Vec<Endpoint>,
    /// How many files it has open on each share.
    opens: BTreeMap<String, usize>,
}

impl Client {
    fn computer(&self) -> String {
        let first = self.peers.first();
        first.map(|it| it.address.to_string()).unwrap_or_default()
    }

    fn user(&self) -> &str {
        match self.session.identity.account.as_str() {
            "" => self.session.user(),
            account => account,
        }
    }

    fn is_from(&self, computer: &str) -> bool {
        let address = computer.trim_matches(['[', ']']).parse().ok();
        self.peers.iter().any(|it| Some(it.address) == address)
    }

    /// The name must be as it is listed, so that a local user and a domain's are never confused.
    fn is_of(&self, user: &str) -> bool {
        text::same(self.user(), user)
    }
}

/// What the module serves at one moment.
struct Activity {
    clients: BTreeMap<Id, Client>,
    opens: Vec<Open>,
}

fn failed(error: anyhow::Error) -> u32 {
    log!("cannot answer an administrator: {error:#}");
    ERROR_GEN_FAILURE
}

impl Activity {
    fn seen_by(caller: &Caller) -> Answer<Self> {
        if !caller.is_administrator() {
            return Err(ERROR_ACCESS_DENIED);
        }
        Self::read().map_err(failed)
    }

    fn read() -> anyhow::Result<Self> {
        let kernel = Kernel::connect()?;
        let sessions = kernel.sessions_with_trees()?;
        let connections = kernel.list::<Connection>()?.into_iter();
        let peers: BTreeMap<_, _> = connections.map(|it| (it.id, it.peer)).collect();
        let client = |session: Session| Client {
            peers: (session
                .channels
                .iter()
                .filter_map(|id| peers.get(id))
                .cloned())
            .collect(),
            opens: BTreeMap::new(),
            session,
        };
        let by_id = sessions.into_iter().map(|it| (it.id, client(it)));
        let (mut clients, opens) = (BTreeMap::from_iter(by_id), kernel.list::<Open>()?);
        for open in &opens {
            if let Some(client) = open.session.and_then(|id| clients.get_mut(&id)) {
                *client.opens.entry(open.share.clone()).or_default() += 1;
            }
        }
        Ok(Self { clients, opens })
    }

    /// The sessions that are from this computer and of this user, as far as either is named.
    fn sessions(&self, computer: Option<&str>, user: Option<&str>) -> Vec<&Client> {
        let matches = |it: &&Client| {
            computer.is_none_or(|name| it.is_from(name)) && user.is_none_or(|name| it.is_of(name))
        };
        self.clients.values().filter(matches).collect()
    }

    /// The one open with this number. Two could have it after 2^32 opens, and neither is meant then.
    fn open(&self, number: u32) -> Option<&Open> {
        let mut all = self.opens.iter().filter(|it| file_number(it) == number);
        all.next().filter(|_| all.next().is_none())
    }
}

/// The low bits of an open's id count the opens.
fn file_number(open: &Open) -> u32 {
    open.id.0 as u32
}

fn seconds(count: u64) -> Ndr {
    Long(count.try_into().unwrap_or(u32::MAX))
}

/// A string that narrows a call. An empty one does not.
fn qualifier(request: &mut Reader) -> Option<Option<String>> {
    Some(request.unique(Reader::string)?.filter(|it| !it.is_empty()))
}

fn check_lengths(qualifiers: &[&Option<String>]) -> Answer<()> {
    let mut given = qualifiers.iter().copied().flatten();
    let fit = given.all(|it| it.encode_utf16().count() <= MAX_QUALIFIER);
    fit.then_some(()).ok_or(ERROR_INVALID_PARAMETER)
}

fn computer_in(qualifier: &Option<String>, otherwise: u32) -> Answer<Option<&str>> {
    let stripped = qualifier.as_ref().map(|it| it.strip_prefix(COMPUTER));
    stripped.map(|it| it.ok_or(otherwise)).transpose()
}

/// Closes all of `targets`. A client may take longer to send its cached writes than the module
/// waits for the helper, so the answer does not wait for the end of that.
fn close(caller: &Caller, targets: Vec<Closable>) -> Answer<()> {
    let (done, outcome) = mpsc::channel();
    thread::spawn(move || {
        let closed = Kernel::connect().and_then(|kernel| {
            targets.iter().try_for_each(|it| kernel.recall(*it))?;
            targets
                .iter()
                .try_for_each(|it| kernel.close(*it).map(drop))
        });
        // Nobody may be waiting any more.
        let _ = done.send(closed.map_err(failed));
    });
    let patience = caller.policy.config.global.upcall_time() / 2;
    outcome.recv_timeout(patience).unwrap_or(Ok(()))
}

fn status(outcome: Answer<()>) -> Outputs {
    Some(vec![Long(outcome.err().unwrap_or(0))])
}

fn session_info(client: &Client, level: u32) -> Vec<Ndr> {
    let session = &client.session;
    let uses_rdma = client.peers.iter().any(|it| it.transport == "rdma");
    let [computer, user] = [&client.computer(), client.user()].map(Ndr::string);
    let [age, idle] = [session.age, session.idle].map(seconds);
    if level == 10 {
        return vec![computer, user, age, idle];
    }
    let mut fields = vec![
        computer,
        user,
        Ndr::size(client.opens.values().sum()),
        age,
        idle,
        Long(if session.identity.guest {
            SESS_GUEST
        } else {
            0
        }),
        Ndr::string(""),
        Ndr::string(if uses_rdma { "rdma" } else { "tcp" }),
    ];
    fields.truncate(match level {
        0 => 1,
        1 => 6,
        2 => 7,
        _ => 8,
    });
    fields
}

/// MS-SRVS 3.1.4.5
pub(super) fn session_enum(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, computer, user) = (
        qualifier(request)?,
        qualifier(request)?,
        qualifier(request)?,
    );
    Enumeration::read(request, &[0, 1, 2, 10, 502])?.answer(|level| {
        let activity = Activity::seen_by(caller)?;
        check_lengths(&[&computer, &user])?;
        let computer = computer_in(&computer, NERR_INVALID_COMPUTER)?;
        if computer.is_some() && activity.sessions(computer, None).is_empty() {
            return Err(NERR_CLIENT_NAME_NOT_FOUND);
        }
        let found = activity.sessions(computer, user.as_deref());
        if user.is_some() && found.is_empty() {
            return Err(NERR_USER_NOT_FOUND);
        }
        Ok(found.iter().map(|it| session_info(it, level)).collect())
    })
}

/// MS-SRVS 3.1.4.6
pub(super) fn session_del(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, computer, user) = (
        qualifier(request)?,
        qualifier(request)?,
        qualifier(request)?,
    );
    status(Activity::seen_by(caller).and_then(|activity| {
        check_lengths(&[&computer, &user])?;
        let computer = computer_in(&computer, NERR_CLIENT_NAME_NOT_FOUND)?;
        computer
            .or(user.as_deref())
            .ok_or(ERROR_INVALID_PARAMETER)?;
        let found = activity.sessions(computer, user.as_deref());
        if found.is_empty() {
            return Err(NERR_CLIENT_NAME_NOT_FOUND);
        }
        for client in &found {
            let (id, user, by) = (client.session.id, client.user(), &caller.user.name);
            log!("{by} from {} ends session {id} of {user}", caller.peer);
        }
        let targets = found.iter().map(|it| Closable::Session(it.session.id.0));
        close(caller, targets.collect())
    }))
}

/// The tree connects of `client`. What it has open on a share counts for the first one to that.
fn connection_infos(client: &Client, share: Option<&str>, level: u32) -> Vec<Vec<Ndr>> {
    let (session, mut uncounted) = (&client.session, client.opens.clone());
    let trees = session.trees.iter();
    let trees = trees.filter(|it| share.is_none_or(|name| text::same(name, &it.share)));
    let infos = trees.map(|tree| {
        // A tree's id is unique only in its session.
        let id = Long((session.id.0 as u32).rotate_left(12) ^ tree.id);
        if level == 0 {
            return vec![id];
        }
        let is_ipc = text::same(&tree.share, IPC);
        vec![
            id,
            Long(if is_ipc { TYPE_SPECIAL_IPC } else { TYPE_DISK }),
            Ndr::size(uncounted.remove(&tree.share).unwrap_or(0)),
            Long(1),
            seconds(tree.age),
            Ndr::string(client.user()),
            // It names the end that the question did not (MS-SRVS 2.2.4.2).
            Ndr::string(&share.map_or(tree.share.clone(), |_| client.computer())),
        ]
    });
    infos.collect()
}

/// MS-SRVS 3.1.4.1
pub(super) fn connection_enum(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, name) = (qualifier(request)?, qualifier(request)?);
    Enumeration::read(request, &[0, 1])?.answer(|level| {
        let activity = Activity::seen_by(caller)?;
        check_lengths(&[&name])?;
        let name = name.as_deref().ok_or(ERROR_INVALID_PARAMETER)?;
        let computer = name.strip_prefix(COMPUTER);
        let share = computer.is_none().then_some(name);
        let clients = activity.sessions(computer, None).into_iter();
        Ok(clients
            .flat_map(|it| connection_infos(it, share, level))
            .collect())
    })
}

/// Describes opens, and remembers the directories of their shares, which can depend on the user.
struct FileDescriber<'a> {
    caller: &'a Caller<'a>,
    activity: &'a Activity,
    roots: BTreeMap<(Option<Id>, &'a str), String>,
}

impl<'a> FileDescriber<'a> {
    fn new(caller: &'a Caller<'a>, activity: &'a Activity) -> Self {
        Self {
            caller,
            activity,
            roots: BTreeMap::new(),
        }
    }

    /// None while a durable handle waits for its client.
    fn client(&self, open: &Open) -> Option<&'a Client> {
        self.activity.clients.get(&open.session?)
    }

    fn path(&mut self, open: &'a Open) -> String {
        let (client, policy) = (self.client(open), self.caller.policy);
        let directory = || {
            let (user, peer) = (&client?.session.identity, client?.peers.first()?.address);
            policy.view(user, peer, &open.share)?.path().ok()?
        };
        let root = self.roots.entry((open.session, &open.share));
        let root = root.or_insert_with(|| match directory() {
            Some(path) => windows_path(path.trim_end_matches('/')),
            None => format!("{COMPUTER}{}\\{}", policy.name(), open.share),
        });
        format!("{root}\\{}", open.path.replace('/', "\\"))
    }

    fn info(&mut self, open: &'a Open, level: u32) -> Vec<Ndr> {
        let number = Long(file_number(open));
        if level == 2 {
            return vec![number];
        }
        let bit = |rights, bit| {
            if Access(open.access).intersects(rights) {
                bit
            } else {
                0
            }
        };
        vec![
            number,
            Long(
                bit(Access::READ_DATA | Access::EXECUTE, PERM_FILE_READ)
                    | bit(Access::WRITE_DATA | Access::APPEND_DATA, PERM_FILE_WRITE),
            ),
            Long(open.locks),
            Ndr::string(&self.path(open)),
            Ndr::string(self.client(open).map_or("", Client::user)),
        ]
    }
}

/// Whether `path` is `base`, or lies below it.
fn is_within(path: &str, base: &str) -> bool {
    let mut names = path.split('\\');
    let mut wanted = base.trim_end_matches('\\').split('\\');
    wanted.all(|name| names.next().is_some_and(|own| text::same(own, name)))
}

/// MS-SRVS 3.1.4.2
pub(super) fn file_enum(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, base, user) = (
        qualifier(request)?,
        qualifier(request)?,
        qualifier(request)?,
    );
    Enumeration::read(request, &[2, 3])?.answer(|level| {
        let activity = Activity::seen_by(caller)?;
        check_lengths(&[&base, &user])?;
        let (mut describer, mut infos) = (FileDescriber::new(caller, &activity), Vec::new());
        for open in &activity.opens {
            let is_of = |name: &String| describer.client(open).is_some_and(|it| it.is_of(name));
            if user.as_ref().is_none_or(is_of)
                && (base.as_ref()).is_none_or(|base| is_within(&describer.path(open), base))
            {
                infos.push(describer.info(open, level));
            }
        }
        Ok(infos)
    })
}

/// MS-SRVS 3.1.4.3
pub(super) fn file_get_info(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, number, level) = (qualifier(request)?, request.long()?, request.long()?);
    let info = Activity::seen_by(caller).and_then(|activity| match activity.open(number) {
        _ if ![2, 3].contains(&level) => unknown_level(),
        Some(open) => Ok(FileDescriber::new(caller, &activity).info(open, level)),
        None => Err(ERROR_FILE_NOT_FOUND),
    });
    by_level(level, &[2, 3], info)
}

/// MS-SRVS 3.1.4.4
pub(super) fn file_close(caller: &Caller, request: &mut Reader) -> Outputs {
    let (_, number) = (qualifier(request)?, request.long()?);
    status(Activity::seen_by(caller).and_then(|activity| {
        let open = activity.open(number).ok_or(NERR_FILE_ID_NOT_FOUND)?;
        let (by, peer) = (&caller.user.name, caller.peer);
        log!(
            "{by} from {peer} closes {:?} in [{}]",
            open.path,
            open.share
        );
        close(caller, vec![Closable::Open(open.id.0)])
    }))
}
