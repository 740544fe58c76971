// SPDX-License-Identifier: GPL-2.0

//! A session as one connection sees it.

use super::{Session, Signer};
use crate::error::Result;
use kapi::crypto::sha512;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex, SetOnce},
};
use proto::smb2::keys::PreauthHash;

/// A logon, binding or reauthentication between two of its steps.
pub(crate) struct Logon {
    /// The helper's name for it.
    pub(crate) conversation: u64,
    pub(crate) preauth: PreauthHash,
}

impl Logon {
    pub(crate) fn extend_preauth(&mut self, message: &[u8]) {
        self.preauth = sha512(&[&self.preauth, message]);
    }
}

#[pin_data]
pub(crate) struct Channel {
    pub(crate) session: Arc<Session>,
    signer: SetOnce<Arc<Signer>>,
    /// Kept here and not in the session, since Windows binds several channels at once.
    #[pin]
    pub(crate) logon: Mutex<Option<Logon>>,
}

impl Channel {
    pub(crate) fn new(session: Arc<Session>) -> Result<Arc<Self>> {
        let channel = pin_init!(Self {
            session,
            signer: SetOnce::new(),
            logon <- new_mutex!(None),
        });
        Ok(Arc::pin_init(channel, GFP_KERNEL)?)
    }

    /// Whether its logon or binding has succeeded.
    pub(crate) fn is_established(&self) -> bool {
        self.signer.as_ref().is_some()
    }

    pub(crate) fn establish(&self, signer: Arc<Signer>) {
        self.signer.populate(signer);
    }

    /// Its own key, or while it is being bound the session's. A GMAC key never leaves its
    /// connection, so not even the refusal of a binding is signed with it.
    pub(crate) fn signer(&self) -> Option<&Signer> {
        let session_signer = || {
            let security = self.session.security.as_ref()?;
            self.session
                .signing
                .allows_binding()
                .then_some(&security.signer)
        };
        self.signer.as_ref().or_else(session_signer).map(|it| &**it)
    }
}
