// SPDX-License-Identifier: GPL-2.0

//! The cache of which SID belongs to which Unix id.

use crate::services::Mapping;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::Mutex,
    time::{Delta, Instant, Monotonic},
};
use proto::{security::posix::Id, sid::Sid};

const MAX_ANSWERS: usize = 4096;

const LIFETIME: Delta = Delta::from_secs(60);

/// The helper's recent answers. All are forgotten at once, when they are too many or too old.
#[pin_data]
pub(crate) struct Cache {
    #[pin]
    answers: Mutex<Answers>,
}

/// The answers since one moment, in both directions.
pub(super) struct Answers {
    since: Instant<Monotonic>,
    count: usize,
    pub(super) ids: RBTree<Sid, Mapping>,
    pub(super) sids: RBTree<Id, Sid>,
}

impl Answers {
    fn new() -> Self {
        Self {
            since: Instant::now(),
            count: 0,
            ids: RBTree::new(),
            sids: RBTree::new(),
        }
    }
}

impl Cache {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            answers <- new_mutex!(Answers::new()),
        })
    }

    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Answers) -> T) -> T {
        let mut answers = self.answers.lock();
        if answers.count >= MAX_ANSWERS || answers.since.elapsed() > LIFETIME {
            *answers = Answers::new();
        }
        work(&mut answers)
    }

    pub(super) fn remember<K: Ord, V>(
        &self,
        table: fn(&mut Answers) -> &mut RBTree<K, V>,
        key: K,
        value: V,
    ) {
        self.with(|answers| {
            if table(answers)
                .try_create_and_insert(key, value, GFP_KERNEL)
                .is_ok()
            {
                answers.count = answers.count.saturating_add(1);
            }
        });
    }
}
