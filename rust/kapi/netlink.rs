// SPDX-License-Identifier: GPL-2.0

//! A generic netlink family of the initial network namespace, for callers with `CAP_NET_ADMIN`.
//!
//! The core checks a request against its [`Policy`]. The attributes then pass through as bytes, so
//! that safe code parses them.

bindings!("netlink");

mod policy;

pub use policy::{Operation, Policy, Rule};

use crate::{module::ModuleUse, net::Namespace};
use core::{
    mem::{offset_of, ManuallyDrop},
    ptr, slice,
};
use kernel::{
    error::{from_result, to_result},
    prelude::*,
    types::{Opaque, ScopeGuard},
};

/// The operations of a family. They run concurrently, in the process that sent the request.
pub trait Handler: Send + Sync + 'static {
    /// At most 15 bytes.
    const NAME: &'static str;
    /// The family's version.
    const VERSION: u8;
    /// The commands, each once.
    const OPERATIONS: &'static [Operation];

    /// Serves one request.
    fn request(&self, request: &Request<'_>) -> Result;

    /// Adds the items from [`Dump::cursor`] on. It is called again after `EMSGSIZE`.
    fn dump(&self, command: u8, dump: &mut Dump<'_>) -> Result;

    /// The most bytes of attributes that an item of a dump has now. A batch gets room for them.
    fn largest_item(&self) -> usize;

    /// The generic netlink socket with this port id was closed.
    fn socket_closed(&self, port: u32);
}

/// Netlink adds headers and padding in `int`, so a length must stay far below its limit.
fn checked_len(attributes: &[u8]) -> Result<usize> {
    u32::try_from(attributes.len().saturating_mul(4))?;
    Ok(attributes.len())
}

/// The fields of the netlink and generic netlink headers that a reply or an event needs.
#[derive(Clone, Copy)]
struct Headers {
    family: u16,
    version: u8,
    port: u32,
    sequence: u32,
}

impl Headers {
    /// # Safety
    ///
    /// `skb` is a valid buffer that the caller may append to.
    unsafe fn put(
        self,
        skb: *mut bindings::sk_buff,
        command: u8,
        flags: u32,
        attributes: &[u8],
    ) -> Result {
        let header = [command, self.version, 0, 0];
        let len = c_int::try_from(header.len() + checked_len(attributes)?)?;
        let (family, flags) = (self.family.into(), flags as c_int);
        // SAFETY: By the caller's guarantee.
        let message =
            unsafe { bindings::nlmsg_put(skb, self.port, self.sequence, family, len, flags) };
        if message.is_null() {
            return Err(EMSGSIZE);
        }
        // SAFETY: `nlmsg_put` reserved `len` bytes after the netlink header.
        unsafe {
            let payload = message.add(1).cast::<[u8; 4]>();
            payload.write(header);
            ptr::copy_nonoverlapping(attributes.as_ptr(), payload.add(1).cast(), attributes.len());
        }
        Ok(())
    }

    fn send(self, namespace: &Namespace, command: u8, attributes: &[u8]) -> Result {
        let len = checked_len(attributes)?;
        // SAFETY: This context may sleep.
        let skb = unsafe { bindings::new_message(len) };
        if skb.is_null() {
            return Err(ENOMEM);
        }
        // SAFETY: The buffer is ours until it is sent.
        let free = ScopeGuard::new(|| unsafe { bindings::nlmsg_free(skb) });
        // SAFETY: As above.
        unsafe { self.put(skb, command, 0, attributes) }?;
        free.dismiss();
        // SAFETY: The namespace is referenced. The call takes the buffer, also when it fails.
        to_result(unsafe { bindings::genlmsg_unicast(namespace.as_ptr(), skb, self.port) })
    }
}

/// A socket in userspace.
#[derive(Clone)]
pub struct Peer {
    namespace: Namespace,
    headers: Headers,
}

impl Peer {
    /// Its port id, which another socket may get after [`Handler::socket_closed`].
    pub fn port(&self) -> u32 {
        self.headers.port
    }

    /// Its network namespace.
    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// Sends it an event, or fails with `EAGAIN` if its receive buffer is full.
    pub fn send(&self, command: u8, attributes: &[u8]) -> Result {
        let headers = Headers {
            sequence: 0,
            ..self.headers
        };
        headers.send(&self.namespace, command, attributes)
    }
}

/// A request, during its handler.
///
/// # Invariants
///
/// The core filled in the `genl_info`, and checked that the message holds both headers.
pub struct Request<'a>(&'a bindings::genl_info);

impl Request<'_> {
    /// The command's number.
    pub fn command(&self) -> u8 {
        // SAFETY: By the invariant.
        unsafe { (*self.0.genlhdr).cmd }
    }

    /// The attributes, which obey the policy of the command.
    pub fn attributes(&self) -> &[u8] {
        // SAFETY: The message is `nlmsg_len` bytes long, in a buffer that outlives the handler.
        let message = unsafe {
            slice::from_raw_parts(self.0.nlhdr.cast(), (*self.0.nlhdr).nlmsg_len as usize)
        };
        message.get(bindings::GENL_HEADERS_LEN..).unwrap_or(&[])
    }

    /// The socket that sent it.
    pub fn sender(&self) -> Peer {
        Peer {
            // SAFETY: The sender's socket keeps the namespace during the request.
            namespace: unsafe { Namespace::get(bindings::genl_info_net(self.0)) },
            headers: self.headers(),
        }
    }

    /// Sends the reply.
    pub fn reply(&self, attributes: &[u8]) -> Result {
        let sender = self.sender();
        sender
            .headers
            .send(&sender.namespace, self.command(), attributes)
    }

    /// Attaches `message` to the error that the handler is about to return.
    pub fn explain(&self, message: &CStr) {
        // SAFETY: `extack` is null or this request's own, and the message is copied.
        unsafe { bindings::set_error_message(self.0.extack, message.as_char_ptr()) };
    }

    fn headers(&self) -> Headers {
        // SAFETY: The family stays registered while its handlers run.
        let (id, version) = unsafe { ((*self.0.family).id, (*self.0.family).version) };
        Headers {
            family: id as u16,
            version: version as u8,
            port: self.0.snd_portid,
            sequence: self.0.snd_seq,
        }
    }

    /// # Safety
    ///
    /// The family is part of a `Family<H>`.
    unsafe fn handler<H>(&self) -> &H {
        // SAFETY: By the caller's guarantee, and it outlives its registration.
        unsafe {
            &(*self
                .0
                .family
                .byte_sub(offset_of!(Family<H>, family))
                .cast::<Family<H>>())
            .handler
        }
    }
}

/// One batch of a dump.
///
/// # Invariants
///
/// `skb` is the batch's buffer.
pub struct Dump<'a> {
    skb: *mut bindings::sk_buff,
    request: &'a Request<'a>,
    cursor: &'a mut u128,
}

impl Dump<'_> {
    /// The lowest key that was not sent yet.
    pub fn cursor(&self) -> u128 {
        *self.cursor
    }

    /// Adds an item, or fails with `EMSGSIZE` if the batch is full. Keys must rise.
    pub fn push(&mut self, key: u128, attributes: &[u8]) -> Result {
        let (headers, command) = (self.request.headers(), self.request.command());
        // SAFETY: By the invariant.
        unsafe { headers.put(self.skb, command, bindings::NLM_F_MULTI, attributes) }?;
        *self.cursor = key.saturating_add(1);
        Ok(())
    }
}

/// A `genl_family` with its operations, its notifier of closed sockets and its handler.
struct Family<H> {
    family: Opaque<bindings::genl_family>,
    notifier: Opaque<bindings::notifier_block>,
    _operations: KVec<bindings::genl_ops>,
    handler: H,
}

impl<H: Handler> Family<H> {
    /// # Safety
    ///
    /// The core calls it for a `Family<H>`.
    unsafe extern "C" fn doit(_: *mut bindings::sk_buff, info: *mut bindings::genl_info) -> c_int {
        // SAFETY: By the caller's guarantee.
        let request = Request(unsafe { &*info });
        // SAFETY: As above.
        let handler = unsafe { request.handler::<H>() };
        from_result(|| handler.request(&request).map(|()| 0))
    }

    /// Makes the next batch large enough. An item that fits no batch would fail the dump.
    ///
    /// # Safety
    ///
    /// `callback` is that of a dump of a `Family<H>`, and the core has lent it to the caller.
    unsafe extern "C" fn size_batch(callback: *mut bindings::netlink_callback) -> c_int {
        // SAFETY: By the caller's guarantee. The core sets the dump's `genl_info` before `start`.
        let request = Request(unsafe { &*bindings::genl_info_dump(callback) });
        // SAFETY: By the caller's guarantee.
        let item = unsafe { request.handler::<H>() }.largest_item();
        let len = item.saturating_add(bindings::GENL_HEADERS_LEN);
        // SAFETY: As above. The core reads it as an `int`.
        unsafe { (*callback).min_dump_alloc = len.min(c_int::MAX as usize) as u32 };
        0
    }

    /// # Safety
    ///
    /// The core calls it for a `Family<H>`.
    unsafe extern "C" fn dumpit(
        skb: *mut bindings::sk_buff,
        callback: *mut bindings::netlink_callback,
    ) -> c_int {
        // SAFETY: By the caller's guarantee. The cursor is the dump's own scratch space, which
        // starts as zeros and has room for a `u128`.
        let (request, stored) = unsafe {
            let stored = bindings::dump_cursor(callback).cast::<u128>();
            (Request(&*bindings::genl_info_dump(callback)), stored)
        };
        // SAFETY: As above.
        let (handler, mut cursor) = unsafe { (request.handler::<H>(), stored.read_unaligned()) };
        let mut dump = Dump {
            skb,
            request: &request,
            cursor: &mut cursor,
        };
        // The core goes on after `EMSGSIZE` if the batch is not empty.
        let result = handler.dump(request.command(), &mut dump);
        // SAFETY: As above.
        unsafe {
            stored.write_unaligned(cursor);
            Self::size_batch(callback);
        }
        from_result(|| result.map(|()| 0))
    }

    /// # Safety
    ///
    /// The netlink notifier chain calls it for a `Family<H>`.
    unsafe extern "C" fn notify(
        notifier: *mut bindings::notifier_block,
        event: c_ulong,
        data: *mut c_void,
    ) -> c_int {
        // SAFETY: By the caller's guarantee; that chain passes a `netlink_notify`.
        let (this, socket) = unsafe {
            let this = notifier.byte_sub(offset_of!(Self, notifier)).cast::<Self>();
            (&*this, &*data.cast::<bindings::netlink_notify>())
        };
        if event == bindings::NETLINK_URELEASE as c_ulong
            && socket.protocol == bindings::NETLINK_GENERIC as c_int
            && socket.net == &raw mut bindings::init_net
        {
            this.handler.socket_closed(socket.portid);
        }
        bindings::NOTIFY_DONE as c_int
    }
}

/// A registered family. Dropping it waits for running handlers, and then drops the handler.
///
/// Dropped before the module exits, it leaks the handler: the core does not wait for an unfinished
/// dump, which refers to the family and holds only the module.
///
/// # Invariants
///
/// The family and the notifier of `inner` are registered.
pub struct Registration<H: Handler> {
    inner: ManuallyDrop<Pin<KBox<Family<H>>>>,
    _module: ModuleUse,
}

// SAFETY: It may be unregistered from any thread, and `H` is `Send`.
unsafe impl<H: Handler> Send for Registration<H> {}
// SAFETY: A shared reference gives access to nothing.
unsafe impl<H: Handler> Sync for Registration<H> {}

impl<H: Handler> Registration<H> {
    /// Registers the family on behalf of `module`.
    pub fn new(module: &'static ThisModule, handler: H) -> Result<Self> {
        const { assert!(H::NAME.len() < bindings::GENL_NAMSIZ as usize) };
        let mut operations = KVec::new();
        for operation in H::OPERATIONS {
            // Without a policy, the core refuses every attribute.
            let mut raw = bindings::genl_ops {
                flags: bindings::GENL_ADMIN_PERM as u8,
                ..Default::default()
            };
            match *operation {
                Operation::Request(command, policy) => {
                    raw.cmd = command;
                    raw.doit = Some(Family::<H>::doit);
                    if !policy.is_empty() {
                        let (rules, last) = policy::raw_parts(policy);
                        (raw.policy, raw.maxattr) = (rules, last.into());
                    }
                }
                Operation::Dump(command) => {
                    raw.cmd = command;
                    raw.dumpit = Some(Family::<H>::dumpit);
                    raw.start = Some(Family::<H>::size_batch);
                }
            }
            operations.push(raw, GFP_KERNEL)?;
        }
        let mut family = bindings::genl_family {
            version: H::VERSION.into(),
            ops: operations.as_ptr(),
            n_ops: operations.len().try_into()?,
            module: module.as_ptr(),
            ..Default::default()
        };
        family.name[..H::NAME.len()].copy_from_slice(H::NAME.as_bytes());
        family.set_parallel_ops(1);
        let notifier = bindings::notifier_block {
            notifier_call: Some(Family::<H>::notify),
            ..Default::default()
        };
        let this = Family {
            family: Opaque::new(family),
            notifier: Opaque::new(notifier),
            _operations: operations,
            handler,
        };
        let this = KBox::pin(this, GFP_KERNEL)?;
        // SAFETY: Both are pinned, and unregistered before they are freed.
        unsafe {
            to_result(bindings::netlink_register_notifier(this.notifier.get()))?;
            to_result(bindings::genl_register_family(this.family.get())).inspect_err(|_| {
                bindings::netlink_unregister_notifier(this.notifier.get());
            })?;
        }
        Ok(Self {
            inner: ManuallyDrop::new(this),
            _module: ModuleUse::new(),
        })
    }
}

impl<H: Handler> Drop for Registration<H> {
    fn drop(&mut self) {
        // Such a kernel counts no dumps, so an init that fails from now on must not free the module.
        #[cfg(all(MODULE, not(CONFIG_MODULE_UNLOAD)))]
        core::mem::forget(ModuleUse::new());
        // SAFETY: Both are registered. A module exits only when no dump holds it, and the family
        // is not used again.
        unsafe {
            bindings::genl_unregister_family(self.inner.family.get());
            bindings::netlink_unregister_notifier(self.inner.notifier.get());
            if bindings::owner_is_exiting(self.inner.family.get()) {
                ManuallyDrop::drop(&mut self.inner);
            }
        }
    }
}
