// SPDX-License-Identifier: GPL-2.0

//! The commands. Each decodes its request, calls the layer that does the work, and encodes.

mod audit;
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
mod services;
mod session_setup;
mod set_info;
mod snapshot;
mod token;
mod tree_connect;
mod write;

pub(crate) use services::Services;

use crate::{
    connection::Connection,
    error::Result,
    exchange::{Handler, Reply, Request, Scoped, SessionRequest, TreeRequest},
    session::{End, Session, Sessions},
};
use core::{
    future::{poll_fn, Future},
    pin::pin,
};
use kapi::task::boxed;
use kernel::sync::Arc;
use proto::{
    smb2::{data::FlushRequest, ioctl::Ioctl, Command, EmptyBody},
    Status,
};
use store::{ops::persistent, Closing};

impl Handler for Services {
    /// Futures are boxed so that a task is only as large as the commands that must be cheapest.
    async fn handle(&self, command: Command, mut scoped: Scoped<'_>, reply: &mut Reply) -> Result {
        let sessions = &*self.sessions;
        match (command, &mut scoped) {
            (Command::Negotiate, Scoped::Connection(request, _)) => {
                negotiate::handle(self, request, reply)
            }
            (Command::SessionSetup, Scoped::Connection(request, channel)) => {
                boxed(|| session_setup::handle(self, request, *channel, reply))?.await
            }
            (Command::Echo, Scoped::Connection(request, _)) => {
                request.body::<EmptyBody>(EmptyBody::SIZE)?;
                reply.put_empty_body()
            }
            (Command::Logoff, Scoped::Session(request)) => {
                let closing = logoff(sessions, request)?;
                closing.wait().await;
                reply.put_empty_body()
            }
            (Command::TreeConnect, Scoped::Session(request)) => {
                boxed(|| tree_connect::handle(self, request, reply))?.await
            }
            (Command::TreeDisconnect, Scoped::Disk(request)) => {
                let closing = tree_disconnect(sessions, request)?;
                closing.wait().await;
                reply.put_empty_body()
            }
            (Command::TreeDisconnect, Scoped::Pipes(request)) => {
                tree_disconnect(sessions, request)?;
                reply.put_empty_body()
            }
            (_, Scoped::Pipes(request)) => {
                boxed(|| pipe::handle(self, command, request, reply))?.await
            }
            (_, Scoped::Disk(request)) => {
                let user = &request.tree.cred;
                request.count_as_storage();
                match command {
                    // A client that cancels a CLOSE, or goes away, still wants the file closed.
                    Command::Close => request.enter_storage().await,
                    _ if needs_storage(command, request.message) => {
                        request.enter_storage_unless_cancelled().await?;
                    }
                    _ => {}
                }
                let outcome = {
                    let mut work = pin!(on_disk(self, command, request, reply));
                    // NFS and FUSE may refuse the kernel thread's own identity even a `stat`.
                    poll_fn(|context| user.apply(|| work.as_mut().poll(context))).await
                };
                // After a CLOSE this releases the file, which can block in its file system.
                request.finish_with_open();
                outcome
            }
            _ => Err(Status::INVALID_PARAMETER.into()),
        }
    }

    fn handle_smb1(&self, connection: &Connection, message: &[u8], reply: &mut Reply) -> Result {
        negotiate::handle_smb1(connection, message, reply)
    }
}

/// WRITE takes its place itself. The others are answered even while the file system is stalled.
fn needs_storage(command: Command, message: &[u8]) -> bool {
    match command {
        Command::OplockBreak | Command::Write => false,
        Command::Ioctl => Ioctl::parse(message).is_ok_and(|it| it.needs_file()),
        _ => true,
    }
}

async fn on_disk(
    services: &Services,
    command: Command,
    request: &mut TreeRequest<'_>,
    reply: &mut Reply,
) -> Result {
    match command {
        Command::Create => boxed(|| create::handle(services, request, reply))?.await,
        Command::Close => boxed(|| close::handle(request, reply))?.await,
        Command::Flush => flush(services, request, reply),
        Command::Read => read::handle(request, reply).await,
        Command::Write => write::handle(request, reply).await,
        Command::Lock => boxed(|| lock::handle(request, reply))?.await,
        Command::Ioctl => boxed(|| ioctl::on_disk(services, request, reply))?.await,
        Command::QueryDirectory => query_directory::handle(request, reply),
        Command::ChangeNotify => boxed(|| change_notify::handle(request, reply))?.await,
        Command::QueryInfo => boxed(|| query_info::handle(services, request, reply))?.await,
        Command::SetInfo => boxed(|| set_info::handle(request, reply))?.await,
        Command::OplockBreak => {
            boxed(|| oplock_break::handle(&services.store, request, reply))?.await
        }
        _ => Err(Status::INVALID_PARAMETER.into()),
    }
}

/// MS-SMB2 3.3.5.6.
fn logoff(sessions: &Sessions, request: &SessionRequest<'_>) -> Result<Closing> {
    request.body::<EmptyBody>(EmptyBody::SIZE)?;
    let mut closing = Closing::default();
    request.session.end(sessions, End::Logoff, &mut closing);
    Ok(closing)
}

/// MS-SMB2 3.3.5.8.
fn tree_disconnect<T>(
    sessions: &Sessions,
    request: &Request<'_, &Arc<Session>, T>,
) -> Result<Closing> {
    request.body::<EmptyBody>(EmptyBody::SIZE)?;
    let (id, mut closing) = (request.header.tree_id.get(), Closing::default());
    request.session.disconnect_tree(sessions, id, &mut closing);
    Ok(closing)
}

/// MS-SMB2 3.3.5.11.
fn flush(services: &Services, request: &mut TreeRequest<'_>, reply: &mut Reply) -> Result {
    let body = request.body::<FlushRequest>(FlushRequest::SIZE)?;
    let open = request.open(body.file_id).or_else(|error| {
        // After a reconnect, Linux sends a FLUSH with the old id, and does not mark it as a replay.
        let (session, id) = (request.session, body.file_id.persistent.get());
        let user = session.identity()?;
        persistent::open_of(&services.store, request.tree, id, &user, &session.opens).ok_or(error)
    })?;
    open.flush()?;
    reply.put_empty_body()
}
