// SPDX-License-Identifier: GPL-2.0

//! Brings connected clients in line with the configuration and the accounts.

use crate::{
    kernel::{
        groups::State,
        records::{Connection, Session, Tree},
        Closable, Kernel,
    },
    policy::{Policy, UNANSWERED},
    text::Escaped,
    uapi::terms,
};
use anyhow::Result;
use std::{
    collections::BTreeSet,
    net::IpAddr,
    sync::{
        mpsc::{self, Sender},
        LazyLock,
    },
    thread,
};

/// What has been recalled and is to be closed, each with the line for the log.
type Ending = Vec<(Closable, String)>;

/// The thread that closes for those who cannot wait.
static CLOSER: LazyLock<Sender<Ending>> = LazyLock::new(|| {
    let (sender, receiver) = mpsc::channel();
    thread::spawn(move || {
        for ending in receiver {
            let connect_and_close = || close(&Kernel::connect()?, &ending);
            if let Err(error) = connect_and_close() {
                log!("cannot disconnect a client that has lost access: {error:#}");
            }
        }
    });
    sender
});

/// Returns a warning for each share whose clients could not be judged.
pub fn sweep(policy: &Policy) -> Result<String> {
    let kernel = Kernel::connect()?;
    let (ending, warnings) = judge(&kernel, policy, &kernel.sessions_with_trees()?)?;
    close(&kernel, &ending)?;
    Ok(warnings)
}

/// The same for a session that is logging on again with a new token. Its client sends no cached
/// writes until that is answered, so the closing comes later.
pub fn sweep_session(policy: &Policy, id: u64) -> Result<()> {
    let kernel = Kernel::connect()?;
    let mut sessions = kernel.sessions_with_trees()?;
    sessions.retain(|session| session.id.0 == id);
    let (ending, _logged) = judge(&kernel, policy, &sessions)?;
    if !ending.is_empty() {
        CLOSER.send(ending)?;
    }
    Ok(())
}

fn close(kernel: &Kernel, ending: &Ending) -> Result<()> {
    for (what, why) in ending {
        if kernel.close(*what)? {
            log!("{why}");
        }
    }
    Ok(())
}

/// Updates what may go on and recalls the rest, which it returns with the warnings.
fn judge(kernel: &Kernel, policy: &Policy, sessions: &[Session]) -> Result<(Ending, String)> {
    let (connections, groups) = (kernel.list::<Connection>()?, kernel.groups()?);
    let (mut ending, mut undecided) = (Vec::new(), BTreeSet::new());
    for session in sessions {
        let (id, user) = (session.id.0, &session.identity.name);
        let group = session
            .connections(&connections)
            .find_map(|it| it.group.as_deref());
        // Its stop ends it, and keeps the persistent opens that a close would drop.
        if group.is_some_and(|it| groups.get(it) != Some(&State::Served)) {
            continue;
        }
        let group = group.unwrap_or_default();
        let peers: Vec<_> = session
            .connections(&connections)
            .map(|one| one.peer.address)
            .collect();
        if !policy.still_accepts(&session.identity, &peers) {
            let why = format!("ended session {id}: {user} may no longer log on");
            ending.push((Closable::Session(id), why));
            continue;
        }
        for tree in &session.trees {
            let goes_on = update(kernel, policy, session, (&peers, group), tree)?;
            if goes_on.is_none() {
                undecided.insert(format!(
                    "warning: winbind does not answer, so clients of [{}] keep their earlier \
                     access; reload again when it does\n",
                    Escaped(&tree.share)
                ));
            } else if goes_on == Some(false) {
                let why = format!(
                    "disconnected {user} from [{}], which now allows less",
                    tree.share
                );
                let tree = tree.id;
                ending.push((Closable::Tree { session: id, tree }, why));
            }
        }
    }
    // All clients send their cached writes at the same time.
    for (what, _) in &ending {
        kernel.recall(*what)?;
    }
    undecided.iter().for_each(|it| log!("{}", it.trim_end()));
    Ok((ending, undecided.into_iter().collect()))
}

/// Gives `tree` the settings that it would get now. Returns false if it has to end instead, and
/// None if only winbind could tell.
fn update(
    kernel: &Kernel,
    policy: &Policy,
    session: &Session,
    (peers, group): (&[IpAddr], &str),
    tree: &Tree,
) -> Result<Option<bool>> {
    // The module does not say over which of the channels a tree was connected.
    let verdicts: Vec<_> = peers
        .iter()
        .filter_map(|&peer| policy.view(&session.identity, peer, &tree.share))
        .filter(|view| view.is_served_in(group))
        .map(|view| view.grant())
        .collect();
    if verdicts.iter().any(|it| matches!(it, Err(UNANSWERED))) {
        return Ok(None);
    }
    let grants: Vec<_> = verdicts.into_iter().flatten().collect();
    let is_current = grants
        .iter()
        .any(|now| Some(now.fingerprint()) == tree.fingerprint);
    if peers.is_empty() || is_current {
        return Ok(Some(true));
    }
    for grant in grants {
        let settings = grant.encode_into(terms::SHARE, terms::IDENTITY);
        if kernel.set_tree(session.id.0, tree.id, settings)? {
            return Ok(Some(true));
        }
    }
    Ok(Some(false))
}
