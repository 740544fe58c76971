// SPDX-License-Identifier: GPL-2.0

//! Puts a failure in plain words, with what to check.

use super::steps::{Failure, Step};
use crate::client::{Fault, VerbsFault};
use nix::errno::Errno;
use proto::Status;
use serde::Serialize;
use std::time::Duration;

// enum ibv_wc_status
const WINDOW_NOT_BOUND: i32 = 6;
const RETRY_EXCEEDED: i32 = 12;
const RECEIVER_NOT_READY: i32 = 13;
/// The reason with which InfiniBand and RoCE reject a connection that nobody listens for.
const INVALID_SERVICE_ID: i32 = 8;

const SERVER_STATE: &str = "`rsmbctl rdma` and the kernel's log on the server";
const FABRIC: &str = "that both adapters and all switches have the same MTU, the switches' flow \
                      control, and the error counters in `rsmbctl rdma` on the server";
const PATH: &str = "that both adapters speak the same protocol (RoCE v2, iWARP or InfiniBand), \
                    that firewalls pass UDP port 4791 for RoCE or TCP port 5445 for iWARP, and \
                    that `rsmbctl rdma` on the server shows the address as ready";
const ROUTE: &str = "with `ip route get ADDRESS` that the route leaves by an interface which \
                     `rdma link` shows as ACTIVE, and that the address answers ping";
const LOCKED_MEMORY: &str =
    "the limit on locked memory: raise `ulimit -l` to 32768, or run as root";
const WRONG_DATA: &str = "nothing more: data is being damaged, so do not use RDMA between these \
                          machines, and report this with --json";
const LOCAL_ADAPTER: &str = "this machine's kernel log, and its adapter's driver and firmware";

/// The cause of a failed step, and what the user should check.
#[derive(Serialize)]
pub struct Diagnosis {
    pub cause: String,
    pub check: &'static str,
    nt_status: Option<String>,
    rdma_error: Option<VerbsFault>,
}

pub fn diagnose(step: Step, failure: &Failure, limit: Duration) -> Diagnosis {
    let (mut nt_status, mut rdma_error) = (None, None);
    let (mut cause, check) = match &failure.fault {
        Fault::Timeout => (
            format!("no answer within {:.1} seconds", limit.as_secs_f64()),
            usual_check(step),
        ),
        Fault::Closed => ("the server closed the connection".into(), usual_check(step)),
        Fault::Io(error) => (error.to_string(), usual_check(step)),
        Fault::Malformed(how) => (
            format!("the server broke the protocol: {how}"),
            "that this is an SMB 3.1.1 server; if it is rsmbd, report this with --json",
        ),
        Fault::Explained { cause, check } => (cause.clone(), *check),
        Fault::Refused(status) => {
            let (words, check) = refusal(step, *status);
            let code = nt_status.insert(format!("{:#010x}", status.0));
            (format!("{words} (status {code})"), check)
        }
        Fault::Verbs(fault) => {
            rdma_error = Some(fault.clone());
            rdma_failure(step, fault)
        }
    };
    if let Some(transfer) = &failure.transfer {
        cause = format!("{transfer}: {cause}");
    }
    Diagnosis {
        cause,
        check,
        nt_status,
        rdma_error,
    }
}

fn usual_check(step: Step) -> &'static str {
    use Step::*;
    match step {
        Devices | Memory => LOCAL_ADAPTER,
        Tcp => {
            "that the server runs (`rsmbctl status` there), and that firewalls pass its TCP port"
        }
        Negotiate => {
            "that \"server max protocol\" allows SMB 3.1.1, and \"hosts allow\" this machine"
        }
        Logon | Share | Interfaces | Create | Close => "the log of the server and of its helper",
        Address => ROUTE,
        Route => "the subnet manager on InfiniBand, and the VLAN and the GID table on RoCE",
        Connect => PATH,
        SmbDirect | Bind => SERVER_STATE,
        Messages | Write | Read | Invalidate | WriteRate | ReadRate => FABRIC,
    }
}

fn refusal(step: Step, status: Status) -> (&'static str, &'static str) {
    match (step, status) {
        (Step::Logon, Status::LOGON_FAILURE) => (
            "the user's name or password is wrong",
            "both, and `rsmbctl user list` on the server, whose log has the reason",
        ),
        (_, Status::NO_LOGON_SERVERS) => (
            "the server's helper does not answer",
            "that `rsmbctl serve` runs on the server",
        ),
        (Step::Negotiate, Status::NOT_SUPPORTED) => {
            ("the server does not offer SMB 3.1.1", usual_check(step))
        }
        (Step::Share, Status::BAD_NETWORK_NAME) => (
            "the server has no such share, or cannot serve it",
            "the share's name, and `rsmbctl status` on the server",
        ),
        (Step::Share, Status::ACCESS_DENIED) => (
            "the user may not use the share",
            "the share's \"valid users\", \"hosts allow\" and \"smb encrypt\"",
        ),
        (Step::Create, Status::ACCESS_DENIED | Status::MEDIA_WRITE_PROTECTED) => (
            "the user may not create a file there",
            "\"read only\" and the directory's permissions, or name another directory as \
             //server/share/directory",
        ),
        (Step::Create, Status::OBJECT_PATH_NOT_FOUND) => ("there is no such directory", "its name"),
        (_, Status::DISK_FULL | Status::DISK_QUOTA_EXCEEDED | Status::QUOTA_EXCEEDED) => (
            "the share is full",
            "that the user has 64 MiB of space there",
        ),
        (_, Status::INVALID_SIGNATURE | Status::AUTH_TAG_MISMATCH) => (
            "the data reached the server with a wrong signature",
            WRONG_DATA,
        ),
        (Step::Bind, _) => (
            "the server refused the channel",
            "that the address belongs to the same server, and the log there",
        ),
        (
            Step::Messages
            | Step::Write
            | Step::Read
            | Step::Invalidate
            | Step::WriteRate
            | Step::ReadRate,
            _,
        ) => ("the server failed the request", SERVER_STATE),
        _ => ("the server refused", usual_check(step)),
    }
}

/// The error number in `fault`, if it has one.
fn errno(fault: &VerbsFault) -> Option<Errno> {
    match *fault {
        VerbsFault::Call { errno, .. } => Some(Errno::from_raw(errno)),
        VerbsFault::ConnectionManager {
            status: status @ ..0,
            ..
        } => Some(Errno::from_raw(status.saturating_neg())),
        _ => None,
    }
}

/// Without the kernel's RDMA core, the library has no list of devices at all.
pub fn means_no_device(fault: &VerbsFault) -> bool {
    matches!(fault, VerbsFault::Call { function, .. } if function == "ibv_get_device_list")
}

/// Whether this machine is simply not on the network of an address.
pub fn means_no_route(fault: &VerbsFault) -> bool {
    use Errno::*;
    matches!(
        errno(fault),
        Some(ENODEV | ENETUNREACH | EADDRNOTAVAIL | EAFNOSUPPORT)
    )
}

fn rdma_failure(step: Step, fault: &VerbsFault) -> (String, &'static str) {
    let errno = errno(fault);
    let detail = match fault {
        VerbsFault::Call { function: what, .. }
        | VerbsFault::ConnectionManager { event: what, .. }
            if errno.is_some() =>
        {
            format!("{what}: {}", errno.map_or("", Errno::desc))
        }
        VerbsFault::ConnectionManager {
            event,
            status: reason @ 1..,
        } => format!("{event}, reason {reason}"),
        VerbsFault::Completion {
            text, vendor_code, ..
        } => format!("{text}, vendor code {vendor_code:#x}"),
        VerbsFault::Call { function: what, .. }
        | VerbsFault::ConnectionManager { event: what, .. }
        | VerbsFault::Adapter { event: what } => what.clone(),
    };
    let (words, check) = match fault {
        _ if step == Step::Devices => (
            "the RDMA connection manager cannot be opened",
            "that the module rdma_ucm is loaded, and that this user may use /dev/infiniband",
        ),
        _ if step == Step::Address && means_no_route(fault) => {
            ("no RDMA device here has a route to the address", ROUTE)
        }
        _ if step == Step::Address => ("the address does not answer", ROUTE),
        _ if step == Step::Route => ("there is no path to the address", usual_check(step)),
        VerbsFault::Call { .. } if errno == Some(Errno::ENOMEM) => {
            ("the adapter gets too little memory", LOCKED_MEMORY)
        }
        VerbsFault::ConnectionManager { event, .. } if event.ends_with("DEVICE_REMOVAL") => {
            ("the adapter was removed", LOCAL_ADAPTER)
        }
        _ if step == Step::Connect => connect_failure(fault),
        VerbsFault::Call { .. } | VerbsFault::Adapter { .. } => {
            ("the local adapter reports an error", LOCAL_ADAPTER)
        }
        VerbsFault::Completion {
            status: RETRY_EXCEEDED,
            ..
        } => (
            "packets were lost, or the server's adapter has stopped",
            FABRIC,
        ),
        VerbsFault::Completion {
            status: RECEIVER_NOT_READY,
            ..
        } => (
            "the server granted a credit and had no buffer for it",
            SERVER_STATE,
        ),
        VerbsFault::Completion {
            status: WINDOW_NOT_BOUND,
            ..
        } => (
            "the server left the token valid, or the adapter here cannot bind one",
            SERVER_STATE,
        ),
        VerbsFault::Completion { .. } | VerbsFault::ConnectionManager { .. } => {
            ("the RDMA connection ended", SERVER_STATE)
        }
    };
    (format!("{words} ({detail})"), check)
}

fn connect_failure(fault: &VerbsFault) -> (&'static str, &'static str) {
    match fault {
        VerbsFault::ConnectionManager { status, .. }
            if *status == INVALID_SERVICE_ID || errno(fault) == Some(Errno::ECONNREFUSED) =>
        {
            ("nothing accepts RDMA connections at the address", PATH)
        }
        VerbsFault::ConnectionManager { event, .. } if event.ends_with("REJECTED") => {
            ("the server rejected the connection", SERVER_STATE)
        }
        VerbsFault::ConnectionManager { .. } => ("the server cannot be reached by RDMA", PATH),
        _ => (
            "the local adapter cannot set up a connection",
            LOCAL_ADAPTER,
        ),
    }
}

pub fn wrong_data(cause: impl Into<String>) -> Fault {
    Fault::explained(cause, WRONG_DATA)
}

pub fn no_device() -> Fault {
    Fault::explained(
        "this machine has no RDMA device that libibverbs can use",
        "that `rdma link` shows one (is the adapter's RDMA driver loaded?), and that \
         ibverbs-providers is installed",
    )
}

pub fn no_multichannel() -> Fault {
    Fault::explained(
        "the server does not offer multichannel, without which Windows uses no RDMA",
        "\"server multi channel support\" on the server, and that \"server smb3 signing \
         algorithms\" allows more than AES-128-GMAC",
    )
}

pub fn nothing_advertised() -> Fault {
    Fault::explained(
        "the server advertises no address for RDMA",
        "`rsmbctl rdma` on the server, which gives the reason for each address",
    )
}

pub fn no_route() -> Fault {
    Fault::explained(
        "no RDMA device here has a route to any of the server's RDMA addresses",
        ROUTE,
    )
}

pub fn no_memory_windows() -> Fault {
    Fault::explained(
        "this needs memory windows of type 2, which the adapter here does not offer",
        "nothing: the server is not at fault",
    )
}

pub fn out_of_time() -> Fault {
    Fault::explained(
        "the time for the whole test ran out",
        "one address at a time with --address, or raise --time-limit",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failed_completion_keeps_its_status_and_vendor_code() {
        let fault = Fault::Verbs(VerbsFault::Completion {
            text: "transport retry counter exceeded".into(),
            status: RETRY_EXCEEDED,
            vendor_code: 0x81,
        });
        let diagnosis = diagnose(Step::Write, &fault.into(), Duration::ZERO);
        assert!(diagnosis.cause.starts_with("packets were lost"));
        assert!(diagnosis.cause.ends_with("vendor code 0x81)") && diagnosis.check.contains("MTU"));
        let error = &serde_json::to_value(&diagnosis).unwrap()["rdma_error"];
        assert_eq!(
            (&error["status"], &error["vendor_code"]),
            (&12.into(), &0x81.into())
        );
    }
}
