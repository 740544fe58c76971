// SPDX-License-Identifier: GPL-2.0

//! The index of quotas, which NTFS has as a file and Windows opens before it asks for them.

use super::Arguments;
use crate::error::Result;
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

static NO_CONTEXTS: Contexts<'static> = Contexts {
    extended_attributes: None,
    descriptor: None,
    allocation: 0,
    maximal_access: None,
    timewarp: None,
    posix: None,
    apple: None,
    disk_id: false,
    lease: None,
    durability: None,
    app_instance: None,
    is_persistent: false,
};

/// What is opened in its place: the share's root, with no right to list or change that. Clients
/// ask for the right to write even if they only query, so they are not refused for it.
pub(super) fn stand_in(asked: &Arguments<'_>) -> Result<Arguments<'static>> {
    let parameters = asked.parameters?;
    if parameters.disposition.action(true)? != Action::Opened
        || parameters.options.contains(CreateOptions::DELETE_ON_CLOSE)
    {
        return Err(Status::ACCESS_DENIED.into());
    }
    Ok(Arguments {
        name: Ok(Utf16(&[])),
        parameters: Ok(Parameters {
            desired: Access::READ_ATTRIBUTES,
            share: ShareAccess::ALL,
            options: CreateOptions::NONE,
            ..parameters
        }),
        oplock: OplockLevel::NONE,
        contexts: &NO_CONTEXTS,
        is_replay: false,
    })
}
