// SPDX-License-Identifier: GPL-2.0

//! The index of quotas, which NTFS has as a file and Windows opens before it asks for them.

use super::{Arguments, NewOpen, Outcome};
use crate::{error::Result, ops::caller::Caller, services::Waiter};
use kapi::task::boxed;
use proto::{
    access::Access,
    file::{
        caching::OplockLevel,
        context::Contexts,
        create::{Action, Parameters},
        CreateOptions, ShareAccess,
    },
    wire::Utf16,
    Status,
};

/// Opens the share's root in its place, with no right to list or change that. Clients ask for the
/// right to write even if they only query, so they are not refused for it.
pub async fn open_quota_index(
    caller: &Caller<'_>,
    asked: &Arguments<'_>,
    waiter: &mut dyn Waiter,
) -> Result<Outcome> {
    let parameters = asked.parameters?;
    if parameters.disposition.action(true)? != Action::Opened
        || parameters.options.contains(CreateOptions::DELETE_ON_CLOSE)
    {
        return Err(Status::ACCESS_DENIED.into());
    }
    let arguments = Arguments {
        name: Ok(Utf16(&[])),
        parameters: Ok(Parameters {
            desired: Access::READ_ATTRIBUTES,
            share: ShareAccess::ALL,
            options: CreateOptions::NONE,
            ..parameters
        }),
        oplock: OplockLevel::NONE,
        contexts: &Contexts::default(),
        is_replay: false,
    };
    let view = caller.tree.quota_index_view()?;
    boxed(|| NewOpen(None).open(caller, &view, &arguments, waiter))?.await
}
