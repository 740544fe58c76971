// SPDX-License-Identifier: GPL-2.0

//! TREE_CONNECT (MS-SMB2 3.3.5.7).

use super::services::Services;
use crate::{
    audit::{Actor, TreeAudit},
    bytes::Bytes,
    error::Result,
    exchange::{Reply, SessionRequest},
    identity::Identity,
    pipe::Pipes,
    tree::{Target, TreeConnect},
    upcall::Answer,
};
use kapi::task::Latch;
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc, SetOnce},
    time::Instant,
    types::ScopeGuard,
};
use proto::{
    smb2::session::{
        ShareFlags, TreeConnectRequest, TreeConnectResponse, SHARE_CAP_CLUSTER,
        SHARE_CAP_CONTINUOUS_AVAILABILITY, SHARE_CAP_DFS, SHARE_TYPE_DISK, SHARE_TYPE_PIPE,
    },
    smb2::Dialect,
    wire::Sink,
    Status,
};
use store::{
    audit::{Event, Operations},
    share::{Share, ShareOptions},
};

pub(super) async fn handle(
    services: &Services,
    request: &mut SessionRequest<'_>,
    reply: &mut Reply,
) -> Result {
    let body = request.body::<TreeConnectRequest>(TreeConnectRequest::SIZE)?;
    let mut name = Bytes::new();
    body.share_name(request.message)?
        .put_utf8(&mut name)
        .map_err(|_| Status::BAD_NETWORK_NAME)?;
    let (user, peer) = (request.session.identity()?, request.connection.peer.ip());
    let group = request.connection.group_name();
    let answer = services
        .upcalls
        .tree_connect(&user, peer, group, &name)
        .await?;
    let of_grant = answer.grant.as_ref().and_then(|it| it.audit.as_ref());
    let audit = of_grant.or(answer.audit.as_ref()).cloned();
    let outcome = answer
        .success()
        .and_then(|answer| connect(services, request, &user, answer, reply));
    if let (Err(error), Some(settings)) = (outcome, audit) {
        let actor = Actor {
            session: request.session.id,
            peer,
            user: Some(&user),
            claimed_name: &[],
        };
        let event = Event::new(Operations::CONNECT, error.status());
        services.audit.record(&settings, actor, event);
    }
    outcome?;
    // A reauthentication may have finished while the helper was asked.
    super::token::pass_on(services, request.session, &user).await
}

/// Makes the tree connect that the helper has allowed `user`.
fn connect(
    services: &Services,
    request: &mut SessionRequest<'_>,
    user: &Arc<Identity>,
    mut answer: KBox<Answer>,
    reply: &mut Reply,
) -> Result {
    let (shares, session) = (&services.sessions.shares, request.session);
    let grant = answer.grant.take().ok_or(Status::BAD_NETWORK_NAME)?;
    let acting = answer.identity.take().unwrap_or_else(|| user.clone());

    let can_encrypt = session.is_authenticated() && session.ciphers().is_some();
    let encrypted = grant.encryption.decide(can_encrypt)?;
    let usage = shares.enter(&request.connection.counters, &grant)?;
    let leave = ScopeGuard::new(|| shares.leave(&usage));
    let origin = (session.id, request.connection.peer.ip());
    let audit = TreeAudit::new(&services.audit, origin, user.clone(), usage.clone())?;
    audit.configure(grant.audit.clone());
    let connect = TreeConnect {
        id: session
            .new_tree_id()
            .ok_or(Status::INSUFFICIENT_RESOURCES)?,
        usage: usage.clone(),
        fingerprint: Atomic::new(grant.fingerprint),
        started: Instant::now(),
        withdrawn: SetOnce::new(),
        encrypted,
        ended: Arc::pin_init(Latch::new(), GFP_KERNEL)?,
        audit,
    };
    let (share_type, flags) = match &grant.disk {
        Some(share) => {
            let hides = share.options.contains(ShareOptions::HIDE_UNREADABLE);
            let is_dfs = share.options.contains(ShareOptions::DFS_ROOT);
            let dfs = (ShareFlags::DFS | ShareFlags::DFS_ROOT).when(is_dfs);
            let compresses = share.options.contains(ShareOptions::COMPRESS_DATA)
                && session.dialect == Dialect::SMB311
                && request.connection.config.algorithms.compression;
            (
                SHARE_TYPE_DISK,
                ShareFlags::ACCESS_BASED_DIRECTORY_ENUM.when(hides)
                    | ShareFlags::COMPRESS_DATA.when(compresses)
                    | share.offline_files
                    | dfs,
            )
        }
        None => (SHARE_TYPE_PIPE, ShareFlags::NO_CACHING),
    };
    let is_continuous =
        session.dialect.is_smb3() && grant.disk.as_ref().is_some_and(|it| it.records.is_some());
    let is_in_group = |it: &Share| it.options.contains(ShareOptions::CLUSTER);
    let is_clustered = session.dialect.is_smb3() && grant.disk.as_ref().is_some_and(is_in_group);
    let capabilities = [
        (SHARE_CAP_DFS, flags.contains(ShareFlags::DFS)),
        (SHARE_CAP_CONTINUOUS_AVAILABILITY, is_continuous),
        (SHARE_CAP_CLUSTER, is_clustered),
    ];
    let [dfs, continuous, cluster] = capabilities.map(|(bit, has)| if has { bit } else { 0 });
    reply.put_value(&TreeConnectResponse {
        structure_size: TreeConnectResponse::SIZE.into(),
        share_type,
        share_flags: (flags | ShareFlags::ENCRYPT_DATA.when(encrypted)).0.into(),
        capabilities: (dfs | continuous | cluster).into(),
        maximal_access: grant.maximal_access.0.into(),
        ..Default::default()
    })?;
    let target = match grant.disk {
        Some(share) => Target::Disk(connect.tree(
            &services.store,
            &session.apple,
            share,
            grant.maximal_access,
            acting,
        )?),
        None => Target::Pipes(Pipes::new(
            connect.ended.clone(),
            services.upcalls.clone(),
            services.pipe_budget.clone(),
        )?),
    };
    if matches!(target, Target::Disk(_)) {
        request.connection.set_authenticated();
    }
    let (id, auditor) = (connect.id, connect.audit.auditor.clone());
    session.add_tree(request.connection, Arc::new(connect, GFP_KERNEL)?, target)?;
    leave.dismiss();
    auditor.record(Event::new(Operations::CONNECT, Status::SUCCESS));
    request.set_tree(id);
    Ok(())
}
