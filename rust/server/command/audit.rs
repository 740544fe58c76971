// SPDX-License-Identifier: GPL-2.0

//! What a CREATE, a SET_INFO and an IOCTL are to the audit log. The store itself records closes
//! and deletions, since those also happen without a request, and renames that succeed, since only
//! it knows the old name.

use crate::{error::Result, exchange::TreeRequest};
use proto::{
    file::{
        context::Contexts,
        create::{Action, Disposition, Parameters},
        CreateOptions,
    },
    fscc::{change::Change, control},
    Status,
};
use store::{
    audit::{Creation, Event, Operations},
    ops::{
        audit::{status_of, Location},
        create::{Arguments, Opened, Outcome},
    },
    Open,
};

/// All that a CREATE can be.
pub(super) const OF_CREATE: Operations = Operations::OPEN
    .with(Operations::MAKE_DIRECTORY)
    .with(Operations::TRUNCATE)
    .with(Operations::DELETE)
    .with(Operations::SET_ACL)
    .with(Operations::SET_EA);

fn opened(
    request: &TreeRequest<'_>,
    disposition: Disposition,
    contexts: &Contexts<'_>,
    opened: &Opened,
) {
    let open = &opened.open;
    // A reconnect or a replay changes nothing.
    let action = opened.metadata.map_or(Action::Opened, |_| opened.action);
    let (is_new, is_whole) = (action == Action::Created, open.stream().is_none());
    let sets_eas = action != Action::Opened && is_whole && contexts.extended_attributes.is_some();
    let operations = Operations::OPEN
        | Operations::MAKE_DIRECTORY.when(is_new && open.is_directory())
        | Operations::TRUNCATE.when(action.truncates())
        | Operations::SET_ACL.when(is_new && is_whole && contexts.descriptor.is_some())
        | Operations::SET_EA.when(sets_eas);
    if request.tree.auditor.selects(operations) {
        request.tree.auditor.record(Event {
            open: Some(open.id),
            path: Location::of_open(open, operations).bytes(),
            creation: Some(Creation {
                access: open.access,
                is_directory: open.is_directory(),
                disposition,
                action: Some(action),
            }),
            ..Event::new(operations, Status::SUCCESS)
        });
    }
}

fn refused(request: &TreeRequest<'_>, arguments: &Arguments<'_>, status: Status) {
    let asked = arguments.parameters.ok();
    let has = |option| asked.is_some_and(|it| it.options.contains(option));
    let is_directory = has(CreateOptions::DIRECTORY_FILE);
    let disposition = asked.map(|it| it.disposition);
    let operations = Operations::OPEN
        | Operations::MAKE_DIRECTORY.when(is_directory && disposition == Some(Disposition::Create))
        | Operations::DELETE.when(has(CreateOptions::DELETE_ON_CLOSE));
    if !request.tree.auditor.selects(operations) {
        return;
    }
    let is_posix = arguments.contexts.posix.is_some();
    let path = arguments
        .name
        .map(|name| Location::requested(request.tree, name, is_posix));
    request.tree.auditor.record(Event {
        path: path.unwrap_or_default().bytes(),
        creation: asked.map(
            |Parameters {
                 desired,
                 disposition,
                 ..
             }| Creation {
                access: desired,
                is_directory,
                disposition,
                action: None,
            },
        ),
        ..Event::new(operations, status)
    });
}

/// Records how a CREATE has ended.
#[inline(never)]
pub(super) fn create(
    request: &TreeRequest<'_>,
    arguments: &Arguments<'_>,
    outcome: &Result<Outcome>,
) {
    match outcome {
        Ok(Outcome::Opened(open)) => {
            let disposition = arguments
                .parameters
                .map_or(Disposition::Open, |it| it.disposition);
            opened(request, disposition, arguments.contexts, open);
        }
        Ok(Outcome::Stopped { .. }) => refused(request, arguments, Status::STOPPED_ON_SYMLINK),
        Err(error) => refused(request, arguments, error.status()),
    }
}

/// Records how a change of file information has ended.
#[inline(never)]
pub(super) fn change(open: &Open, change: &Change<'_>, outcome: Result) {
    let operations = match change {
        Change::Basic(basic) => {
            let times = [basic.creation, basic.access, basic.write, basic.change];
            Operations::SET_TIMES.when(times.iter().any(|it| it.time().is_some()))
                | Operations::SET_ATTRIBUTES.when(!basic.attributes.is_empty())
        }
        Change::Rename(_) => Operations::RENAME.when(outcome.is_err()),
        Change::Link(_) => Operations::LINK,
        // Nothing is deleted before the last close, and the client may yet take it back.
        Change::Disposition { delete } => Operations::DELETE.when(*delete && outcome.is_err()),
        Change::FullEa(_) => Operations::SET_EA,
        Change::EndOfFile(_) => Operations::TRUNCATE,
        // The store knows whether an allocation truncates.
        Change::Allocation(_)
        | Change::ValidDataLength(_)
        | Change::Position(_)
        | Change::Mode(_) => return,
    };
    let Some(pending) = open.begin_audit(operations) else {
        return;
    };
    let status = status_of(&outcome);
    match change {
        Change::Rename(to) | Change::Link(to) => {
            pending.finish_with(status, || Location::destination(open, to.name));
        }
        _ => pending.finish(status),
    }
}

/// Records how a control has ended. A copy is recorded as it goes, once its source is known.
#[inline(never)]
pub(super) fn control(open: &Open, code: u32, outcome: Result) {
    let status = status_of(&outcome);
    match code {
        control::SET_ZERO_DATA | control::FILE_LEVEL_TRIM => {
            open.audit_once(Operations::WRITE, status)
        }
        control::SET_SPARSE | control::SET_COMPRESSION => {
            open.audit(Operations::SET_ATTRIBUTES, status)
        }
        control::SET_REPARSE_POINT | control::DELETE_REPARSE_POINT => {
            open.audit(Operations::SET_REPARSE_POINT, status);
        }
        control::SRV_COPYCHUNK
        | control::SRV_COPYCHUNK_WRITE
        | control::OFFLOAD_WRITE
        | control::DUPLICATE_EXTENTS_TO_FILE
        | control::DUPLICATE_EXTENTS_TO_FILE_EX
            if outcome.is_err() =>
        {
            open.audit_once(Operations::COPY, status);
        }
        _ => {}
    }
}
