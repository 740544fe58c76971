// SPDX-License-Identifier: GPL-2.0

//! Finding the watches that a change concerns.
//!
//! This runs inside any task's file operation. It never waits for memory: a watch that cannot be
//! told the details is told to list its directory again.

use super::{batch::Change, queue::Watch};
use crate::{bytes::release_room, error::Result};
use kapi::{
    cred::Cred,
    fsnotify::{self, Event, Link, Listener},
    vfs::{InodeKey, PATH_MAX},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use proto::{
    notify::{Action, Filter},
    Status,
};

const SHARDS: usize = 64;

/// The watches under one lock.
#[pin_data]
struct Shard {
    /// Spares unrelated changes the lock.
    count: Atomic<usize>,
    #[pin]
    watches: Mutex<RBTree<InodeKey, KVVec<Arc<Watch>>>>,
}

/// All watches, by the inode of their directory.
#[pin_data]
pub(crate) struct Table {
    count: Atomic<usize>,
    #[pin]
    shards: [Shard; SHARDS],
}

impl Table {
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            count: Atomic::new(0),
            shards <- pin_init::pin_init_array_from_fn(|_| pin_init!(Shard {
                count: Atomic::new(0),
                watches <- new_mutex!(RBTree::new()),
            })),
        })
    }

    pub(super) fn len(&self) -> usize {
        self.count.load(Relaxed)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn shard(&self, directory: InodeKey) -> Option<&Shard> {
        self.shards.get(directory.bucket(SHARDS))
    }

    pub(super) fn insert(&self, watch: &Arc<Watch>) -> Result {
        let shard = self.shard(watch.directory).ok_or(Status::INTERNAL_ERROR)?;
        let mut watches = shard.watches.lock();
        if let Some(list) = watches.get_mut(&watch.directory) {
            list.push(watch.clone(), GFP_KERNEL)?;
        } else {
            let list = KVVec::from_elem(watch.clone(), 1, GFP_KERNEL)?;
            watches.try_create_and_insert(watch.directory, list, GFP_KERNEL)?;
        }
        shard.count.add(1, Relaxed);
        self.count.add(1, Relaxed);
        Ok(())
    }

    pub(super) fn remove(&self, watch: &Arc<Watch>) -> Option<()> {
        let shard = self.shard(watch.directory)?;
        let mut watches = shard.watches.lock();
        let list = watches.get_mut(&watch.directory)?;
        let index = list.iter().position(|known| Arc::ptr_eq(known, watch))?;
        list.remove(index).ok()?;
        release_room(list);
        if list.is_empty() {
            watches.remove_node(&watch.directory);
        }
        shard.count.fetch_sub(1, Relaxed);
        self.count.fetch_sub(1, Relaxed);
        Some(())
    }

    fn for_each(&self, directory: InodeKey, visit: impl FnMut(&Arc<Watch>)) {
        let Some(shard) = self
            .shard(directory)
            .filter(|shard| shard.count.load(Relaxed) != 0)
        else {
            return;
        };
        if let Some(list) = shard.watches.lock().get(&directory) {
            list.iter().for_each(visit);
        }
    }

    /// The directory is gone, or about to go.
    pub(crate) fn end(&self, directory: InodeKey) {
        self.for_each(directory, |watch| watch.end(Status::DELETE_PENDING));
    }

    /// Queues changes to names in the directory of `link`.
    pub(crate) fn report(&self, link: Link<'_>, filter: Filter, changes: &[Change<'_>]) {
        let matches = |watch: &Watch| watch.settings.filter.intersects(filter);
        self.for_each(link.directory_key(), |watch| {
            if matches(watch) {
                watch.report(Some(&[]), changes);
            }
        });
        link.find_ancestor(|ancestor| {
            if ancestor.key() == link.directory_key() {
                return None::<()>;
            }
            let mut path = None;
            self.for_each(ancestor.key(), |watch| {
                if watch.settings.is_recursive && matches(watch) {
                    let path = path.get_or_insert_with(|| path_from(ancestor.key(), link));
                    watch.report(path.as_deref(), changes);
                }
            });
            None
        });
    }
}

/// The names between `top` and `link`, joined by slashes.
fn path_from(top: InodeKey, link: Link<'_>) -> Option<KVec<u8>> {
    let mut reversed = KVec::new();
    let is_whole = link.find_ancestor(|directory| {
        if directory.key() == top {
            return Some(true);
        }
        let pushed = directory.with_name(|name| push_reversed(&mut reversed, name));
        pushed.is_none().then_some(false)
    })?;
    reversed.pop();
    reversed.reverse();
    is_whole.then_some(reversed)
}

/// Appends `name` backwards, and a slash.
fn push_reversed(path: &mut KVec<u8>, name: &[u8]) -> Option<()> {
    let start = Some(path.len()).filter(|&start| start < PATH_MAX)?;
    path.extend_from_slice(name, GFP_NOWAIT).ok()?;
    path.get_mut(start..)?.reverse();
    path.push(b'/', GFP_NOWAIT).ok()
}

impl Listener for Table {
    fn event(&self, event: &Event<'_>) {
        let report = |link: Link<'_>, action, filter| {
            self.report(link, filter, &[Change::new(action, link.name)]);
        };
        let (link, name) = (event.link, Filter::name(event.is_directory));
        match event.change {
            fsnotify::Change::Created => report(link, Action::ADDED, name),
            fsnotify::Change::Deleted(inode) => {
                report(link, Action::REMOVED, name);
                self.end(inode);
            }
            fsnotify::Change::Renamed { to, replaced } => {
                if let Some(inode) = replaced {
                    report(to, Action::REMOVED, name);
                    self.end(inode);
                }
                if to.directory_key() == link.directory_key() {
                    let old = Change::new(Action::RENAMED_OLD_NAME, link.name);
                    let new = Change::new(Action::RENAMED_NEW_NAME, to.name);
                    self.report(link, name, &[old, new]);
                } else {
                    report(link, Action::REMOVED, name);
                    report(to, Action::ADDED, name);
                }
            }
            fsnotify::Change::Modified => {
                report(link, Action::MODIFIED, Filter::SIZE | Filter::LAST_WRITE);
            }
            fsnotify::Change::Attributes if Cred::is_applied() => {}
            fsnotify::Change::Attributes => {
                let times = Filter::LAST_WRITE | Filter::LAST_ACCESS | Filter::CREATION;
                let any = times | Filter::ATTRIBUTES | Filter::EA | Filter::SECURITY;
                report(link, Action::MODIFIED, any);
            }
        }
    }
}
