// SPDX-License-Identifier: GPL-2.0

//! Passes the groups and SIDs of a reauthentication on to the session's tree connects.

use super::services::Services;
use crate::{
    error::Result,
    identity::Identity,
    session::{End, Session},
};
use store::Closing;

/// Does nothing if the session still has the token of `earlier`. If its tree connects cannot be
/// brought in line, the session ends, and its durable opens wait for the client's next logon.
pub(super) async fn pass_on(services: &Services, session: &Session, earlier: &Identity) -> Result {
    let outcome = match session.replace_token(&services.store, earlier) {
        Ok(true) => services.upcalls.token_changed(session.id).await,
        unchanged_or_failed => unchanged_or_failed.map(drop),
    };
    if outcome.is_err() {
        let mut closing = Closing::default();
        session.end(&services.sessions, End::Lost, &mut closing);
        closing.wait().await;
    }
    outcome
}
