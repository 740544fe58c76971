// SPDX-License-Identifier: GPL-2.0

//! QUERY_DIRECTORY (MS-SMB2 3.3.5.18).

use crate::{
    error::Result,
    exchange::{Reply, TreeRequest},
};
use kapi::vfs::Kind;
use proto::{
    access::Access,
    fscc::{
        command::{DirectoryFlags, QueryDirectory, Response},
        directory::{Class, Listing},
    },
    wire::{field, to_usize, Utf16},
    Status,
};
use store::{
    audit::Operations,
    ops::{
        audit::status_of,
        listing::{self, Search},
    },
};

pub(super) fn handle(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let query = request.body::<QueryDirectory>(QueryDirectory::STRUCTURE_SIZE)?;
    let open = request.open(query.file_id)?;
    if !open.is_directory() && open.path.kind() != Kind::Symlink {
        return Err(Status::INVALID_PARAMETER.into());
    }
    request.check_payload(to_usize(query.output_length))?;
    let limit = to_usize(query.output_length).min(request.max_output());
    open.require(Access::LIST_DIRECTORY)
        .map_err(|error| open.audit_failure(Operations::LIST, error))?;
    let class = Class::parse(query.class)?;
    if class.is_posix() && !open.tree.is_posix {
        return Err(Status::INVALID_INFO_CLASS.into());
    }
    let flags = DirectoryFlags(query.flags);
    let search = Search {
        pattern: Utf16::new(field(
            request.message,
            query.name_offset,
            query.name_length,
        )?)?,
        restart: flags.intersects(DirectoryFlags::RESTART_SCANS | DirectoryFlags::REOPEN),
        single: flags.contains(DirectoryFlags::RETURN_SINGLE_ENTRY),
    };

    let response = Response::begin(reply)?;
    let mut output = Listing::new(reply, class, limit)?;
    let listed = listing::list(&open, &search, &mut output, reply);
    if request.tree.auditor.selects(Operations::LIST) {
        let status = match status_of(&listed) {
            Status::NO_MORE_FILES | Status::NO_SUCH_FILE => Status::SUCCESS,
            status => status,
        };
        open.audit_once(Operations::LIST, status);
    }
    listed?;
    super::query_info::finish(response, reply, limit)
}
