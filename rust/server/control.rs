// SPDX-License-Identifier: GPL-2.0

//! The netlink family (Documentation/netlink/specs/rsmbd.yaml).

mod groups;
mod policy;
mod records;
mod revoke;
mod status;

use crate::{
    audit::Queue,
    bytes::Bytes,
    command::Services,
    config::Config,
    instance::{Instance, Server},
};
use kapi::{
    errno::EOPNOTSUPP,
    netlink::{Dump, Handler, Operation, Registration, Request},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use proto::{
    netlink::Attributes,
    uapi::{self, command},
    Status,
};

/// An open has the most attributes: a path of 4 KiB, and the names of a share and a stream.
const LARGEST_WITHOUT_IDENTITY: usize = 7 << 10;

/// The registered family. Dropping it also stops the server.
pub struct Control {
    _registration: Registration<Family>,
}

impl Control {
    /// Registers the family. The server starts when the helper configures it.
    pub fn register(module: &'static ThisModule) -> Result<Self> {
        let audit = Arc::pin_init(Queue::new(), GFP_KERNEL)?;
        let state = pin_init!(State {
            audit,
            server <- new_mutex!(None),
            instance <- new_mutex!(None),
        });
        let _registration = Registration::new(module, Family(KBox::pin_init(state, GFP_KERNEL)?))?;
        Ok(Self { _registration })
    }
}

#[pin_data]
struct State {
    /// For requests that must not wait for a start or a stop.
    #[pin]
    server: Mutex<Option<Server>>,
    #[pin]
    instance: Mutex<Option<Instance>>,
    audit: Arc<Queue>,
}

struct Family(Pin<KBox<State>>);

/// The errno for a failure of code that is shared with SMB requests.
pub(crate) fn to_errno(status: impl Into<Status>) -> Error {
    match status.into() {
        Status::INSUFFICIENT_RESOURCES => ENOMEM,
        Status::NOT_SUPPORTED => EOPNOTSUPP,
        Status::BAD_NETWORK_NAME => ENOENT,
        Status::ACCESS_DENIED => EACCES,
        _ => EINVAL,
    }
}

fn refuse<T>(request: &Request<'_>, errno: Error, message: &CStr) -> Result<T> {
    request.explain(message);
    Err(errno)
}

impl Family {
    fn server(&self) -> Option<Server> {
        self.0.server.lock().clone()
    }

    fn running(&self, request: &Request<'_>) -> Result<Server> {
        let stopped = || refuse(request, ESRCH, c"the server is not running");
        self.server().map_or_else(stopped, Ok)
    }

    fn configure(&self, request: &Request<'_>) -> Result {
        let config = Config::parse(request.attributes()).or_else(|error| {
            refuse(
                request,
                to_errno(error),
                c"a setting is missing or out of range",
            )
        })?;
        let (helper, timeout) = (request.sender(), config.upcall_timeout);
        let mut slot = self.0.instance.lock();
        let instance = match &mut *slot {
            Some(instance) => {
                let attached = instance.server.services.upcalls.helper();
                if attached.is_some_and(|(port, _)| port != helper.port()) {
                    return refuse(request, EBUSY, c"another helper is attached");
                }
                instance.reconfigure(config)?;
                instance
            }
            stopped => stopped.insert(Instance::start(
                helper.namespace().clone(),
                config,
                self.0.audit.clone(),
            )?),
        };
        *self.0.server.lock() = Some(instance.server.clone());
        let pid = current!().group_leader().pid().unsigned_abs();
        instance
            .server
            .services
            .upcalls
            .attach(helper, pid, timeout);
        Ok(())
    }

    fn stop(&self) {
        let mut instance = self.0.instance.lock();
        *instance = None;
        let _last_reference = self.0.server.lock().take();
    }

    /// Has `handle` work on the store that a request about records names.
    fn restoring(
        &self,
        request: &Request<'_>,
        handle: fn(&Services, &Request<'_>) -> Result,
    ) -> Result {
        let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
        let group = attributes.optional(uapi::records::GROUP, Attributes::text);
        let (group, server) = (group.map_err(to_errno)?, self.running(request)?);
        let restore = |services: &Services| handle(services, request);
        server.groups.restoring(group.map(str::as_bytes), restore)
    }

    fn audit_records(&self, request: &Request<'_>) -> Result {
        let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
        let delivered = attributes.optional(uapi::audit_batch::DELIVERED, Attributes::uint);
        let batch = self
            .0
            .audit
            .next_batch(delivered.map_err(to_errno)?.unwrap_or(0));
        request.reply(&batch.map_err(to_errno)?)
    }

    fn answer(&self, request: &Request<'_>) -> Result {
        let server = self.running(request)?;
        if server.services.upcalls.helper().map(|(port, _)| port) != Some(request.sender().port()) {
            return refuse(request, EPERM, c"only the helper's socket may answer");
        }
        let attributes = Attributes::parse(request.attributes()).map_err(to_errno)?;
        server
            .services
            .upcalls
            .deliver(attributes)
            .map_err(to_errno)
    }
}

impl Handler for Family {
    const NAME: &'static str = uapi::FAMILY_NAME;
    const VERSION: u8 = uapi::FAMILY_VERSION;
    const OPERATIONS: &'static [Operation] = policy::OPERATIONS;

    fn request(&self, request: &Request<'_>) -> Result {
        match request.command() {
            command::CONFIGURE => self.configure(request),
            command::STOP => {
                self.stop();
                Ok(())
            }
            command::SERVER_GET => {
                let instance = self.0.instance.lock();
                request.reply(&status::server(instance.as_ref()).map_err(to_errno)?)
            }
            command::CLOSE => revoke::close(&self.running(request)?, request),
            command::RECALL => revoke::recall(&self.running(request)?, request),
            command::TREE_SET => revoke::set_tree(&self.running(request)?.services, request),
            command::RECORDS_PREPARE => self.restoring(request, records::prepare),
            command::RECORDS_RESTORE => self.restoring(request, records::restore),
            command::GROUP_START => groups::start(&self.running(request)?.groups, request),
            command::GROUP_STOP => groups::stop(&self.running(request)?.groups, request),
            command::GROUP_GET => {
                groups::list(self.server().map(|it| it.groups).as_deref(), request)
            }
            command::ANSWER => self.answer(request),
            command::AUDIT_GET => self.audit_records(request),
            _ => Err(EOPNOTSUPP),
        }
    }

    fn dump(&self, command: u8, dump: &mut Dump<'_>) -> Result {
        let Some(server) = self.server() else {
            return Ok(());
        };
        let Services {
            sessions,
            addresses,
            ..
        } = &*server.services;
        match command {
            command::CONNECTION_GET => each(dump, |id, sink| {
                status::connection(&server.connections, id, sink)
            }),
            command::SESSION_GET => each(dump, |id, sink| status::session(sessions, id, sink)),
            command::TREE_GET => each(dump, |key, sink| status::tree(sessions, key, sink)),
            command::SHARE_GET => each(dump, |id, sink| status::share(&sessions.shares, id, sink)),
            command::OPEN_GET => {
                let stores = server.groups.stores()?;
                each(dump, |id, sink| status::open(&stores, id, sink))
            }
            command::PORT_GET => each(dump, |id, sink| addresses.describe_port(id, sink)),
            command::ADDRESS_GET => each(dump, |id, sink| addresses.describe_address(id, sink)),
            command::FAILURE_GET => each(dump, |id, sink| addresses.describe_failure(id, sink)),
            _ => Err(EOPNOTSUPP),
        }
    }

    fn largest_item(&self) -> usize {
        let identity = self
            .server()
            .map(|it| it.services.sessions.largest_identity());
        identity
            .unwrap_or(0)
            .saturating_add(LARGEST_WITHOUT_IDENTITY)
    }

    fn socket_closed(&self, port: u32) {
        if self
            .server()
            .is_some_and(|it| it.services.upcalls.detach(Some(port)).is_some())
        {
            pr_warn!("the helper has gone; logons fail until it is back\n");
        }
    }
}

/// Dumps objects in the order of their keys. `describe` appends the attributes of the first whose
/// key is at least the given one, and returns that key.
fn each<K, E>(
    dump: &mut Dump<'_>,
    describe: impl Fn(K, &mut Bytes) -> Result<Option<K>, E>,
) -> Result
where
    K: TryFrom<u128> + Into<u128>,
    E: Into<Status>,
{
    while let Ok(first) = dump.cursor().try_into() {
        let mut attributes = Bytes::new();
        let Some(key) = describe(first, &mut attributes).map_err(to_errno)? else {
            break;
        };
        dump.push(key.into(), &attributes)?;
    }
    Ok(())
}
