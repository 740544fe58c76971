// SPDX-License-Identifier: GPL-2.0

//! The commands. Each decodes its request, calls the layer that does the work, and encodes.

mod change_notify;
mod close;
mod create;
mod fsctl;
mod ioctl;
mod lock;
mod negotiate;
mod oplock_break;
mod pipe;
mod query_directory;
mod query_info;
mod read;
mod session_setup;
mod set_info;
mod snapshot;
mod tree_connect;
mod write;

pub(crate) use negotiate::handle_smb1 as negotiate_from_smb1;

use crate::{
    counters::Stopwatch,
    error::Result,
    exchange::{Reply, Request, Scoped, SessionRequest, TreeRequest},
    session::{End, Session},
};
use core::{
    future::{poll_fn, Future},
    pin::pin,
};
use kapi::task::boxed;
use kernel::sync::Arc;
use proto::{
    smb2::{data::FlushRequest, Command, EmptyBody},
    Status,
};

/// Futures are boxed so that a task is only as large as the commands that must be cheapest.
pub(crate) async fn dispatch(
    command: Command,
    mut scoped: Scoped<'_>,
    reply: &mut Reply,
) -> Result {
    match (command, &mut scoped) {
        (Command::Negotiate, Scoped::Connection(request, _)) => negotiate::handle(request, reply),
        (Command::SessionSetup, Scoped::Connection(request, channel)) => {
            boxed(|| session_setup::handle(request, *channel, reply))?.await
        }
        (Command::Echo, Scoped::Connection(request, _)) => {
            request.body::<EmptyBody>(EmptyBody::SIZE)?;
            reply.put_empty_body()
        }
        (Command::Logoff, Scoped::Session(request)) => logoff(request, reply),
        (Command::TreeConnect, Scoped::Session(request)) => {
            boxed(|| tree_connect::handle(request, reply))?.await
        }
        (Command::TreeDisconnect, Scoped::Disk(request)) => tree_disconnect(request, reply),
        (Command::TreeDisconnect, Scoped::Pipes(request)) => tree_disconnect(request, reply),
        (_, Scoped::Pipes(request)) => boxed(|| pipe::handle(command, request, reply))?.await,
        (_, Scoped::Disk(request)) => {
            let stopwatch = Stopwatch::start();
            let user = &request.tree.cred;
            let outcome = {
                let mut work = pin!(on_disk(command, request, reply));
                // NFS and FUSE may refuse the kernel thread's own identity even a `stat`.
                poll_fn(|context| user.apply(|| work.as_mut().poll(context))).await
            };
            request.count_storage_time(stopwatch);
            outcome
        }
        _ => Err(Status::INVALID_PARAMETER.into()),
    }
}

async fn on_disk(command: Command, request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    match command {
        Command::Create => boxed(|| create::handle(request, reply))?.await,
        Command::Close => boxed(|| close::handle(request, reply))?.await,
        Command::Flush => flush(request, reply),
        Command::Read => read::handle(request, reply).await,
        Command::Write => write::handle(request, reply).await,
        Command::Lock => boxed(|| lock::handle(request, reply))?.await,
        Command::Ioctl => boxed(|| ioctl::on_disk(request, reply))?.await,
        Command::QueryDirectory => query_directory::handle(request, reply),
        Command::ChangeNotify => boxed(|| change_notify::handle(request, reply))?.await,
        Command::QueryInfo => boxed(|| query_info::handle(request, reply))?.await,
        Command::SetInfo => boxed(|| set_info::handle(request, reply))?.await,
        Command::OplockBreak => boxed(|| oplock_break::handle(request, reply))?.await,
        _ => Err(Status::INVALID_PARAMETER.into()),
    }
}

/// MS-SMB2 3.3.5.6.
fn logoff(request: &SessionRequest<'_>, reply: &mut Reply) -> Result {
    request.body::<EmptyBody>(EmptyBody::SIZE)?;
    request.session.end(request.server, End::Logoff);
    reply.put_empty_body()
}

/// MS-SMB2 3.3.5.8.
fn tree_disconnect<T>(request: &Request<'_, &Arc<Session>, T>, reply: &mut Reply) -> Result {
    request.body::<EmptyBody>(EmptyBody::SIZE)?;
    request
        .session
        .disconnect_tree(request.server, request.header.tree_id.get());
    reply.put_empty_body()
}

/// MS-SMB2 3.3.5.11.
fn flush(request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<FlushRequest>(FlushRequest::SIZE)?;
    request.open(body.file_id)?.flush()?;
    reply.put_empty_body()
}
