// SPDX-License-Identifier: GPL-2.0

//! The family's operations and their policies. scripts/generate-netlink writes this
//! file from Documentation/netlink/specs/rsmbd.yaml.

use kapi::netlink::{Operation, Policy, Rule};
use proto::uapi::command;

pub(super) const OPERATIONS: &[Operation] = &[
    Operation::Request(command::CONFIGURE, CONFIGURE),
    Operation::Request(command::STOP, &[]),
    Operation::Request(command::SERVER_GET, &[]),
    Operation::Dump(command::CONNECTION_GET),
    Operation::Dump(command::SESSION_GET),
    Operation::Dump(command::OPEN_GET),
    Operation::Request(command::CLOSE, CLOSE),
    Operation::Dump(command::PORT_GET),
    Operation::Dump(command::ADDRESS_GET),
    Operation::Request(command::ANSWER, ANSWER),
    Operation::Dump(command::SHARE_GET),
    Operation::Dump(command::TREE_GET),
    Operation::Request(command::TREE_SET, TREE_SET),
    Operation::Request(command::RECALL, RECALL),
    Operation::Dump(command::FAILURE_GET),
    Operation::Request(command::AUDIT_GET, AUDIT_GET),
    Operation::Request(command::RECORDS_PREPARE, RECORDS_PREPARE),
    Operation::Request(command::RECORDS_RESTORE, RECORDS_RESTORE),
    Operation::Request(command::GROUP_START, GROUP_START),
    Operation::Request(command::GROUP_STOP, GROUP_STOP),
    Operation::Request(command::GROUP_GET, &[]),
];

#[rustfmt::skip]
const INTERFACE: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::FLAG,                  // serve
    Rule::enumeration(2),        // rdma
    Rule::enumeration(2),        // rss
    Rule::UINT,                  // speed
];

#[rustfmt::skip]
const AUDIT: Policy = &[
    Rule::REJECT,
    Rule::flags(0x7ffff),        // success
    Rule::flags(0x7ffff),        // failure
    Rule::BINARY,                // label
];

#[rustfmt::skip]
const GROUP: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::exact_len(16),         // server-guid
    Rule::BINARY,                // address
    Rule::enumeration(2),        // state
];

#[rustfmt::skip]
const CONFIGURE: Policy = &[
    Rule::REJECT,
    Rule::exact_len(16),         // server-guid
    Rule::BINARY,                // negotiate-token
    Rule::U16,                   // tcp-port
    Rule::U16,                   // min-dialect
    Rule::U16,                   // max-dialect
    Rule::FLAG,                  // require-signing
    Rule::enumeration(3),        // encryption
    Rule::U32,                   // max-read
    Rule::U32,                   // max-write
    Rule::U32,                   // max-transact
    Rule::U32,                   // max-credits
    Rule::FLAG,                  // multichannel
    Rule::FLAG,                  // leases
    Rule::FLAG,                  // durable-handles
    Rule::FLAG,                  // smb-direct
    Rule::U32,                   // max-rdma-io
    Rule::U32,                   // max-connections
    Rule::U32,                   // max-address-connections
    Rule::U32,                   // max-sessions
    Rule::U32,                   // max-open-files
    Rule::U32,                   // dead-time
    Rule::U32,                   // upcall-timeout
    Rule::U32,                   // fs-capabilities
    Rule::FLAG,                  // listed-interfaces-only
    Rule::nest(INTERFACE),       // interface
    Rule::U32,                   // signing-algorithms
    Rule::U32,                   // ciphers
    Rule::FLAG,                  // compression
    Rule::FLAG,                  // dfs
    Rule::FLAG,                  // optional-signing
    Rule::nest(AUDIT),           // audit
    Rule::FLAG,                  // persistent-handles
    Rule::nest(GROUP),           // group
];

#[rustfmt::skip]
const CLOSE: Policy = &[
    Rule::REJECT,
    Rule::UINT,                  // session
    Rule::U32,                   // tree
    Rule::UINT,                  // open
];

#[rustfmt::skip]
const IDENTITY: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::STRING,                // domain
    Rule::U32,                   // uid
    Rule::U32,                   // gid
    Rule::BINARY,                // groups
    Rule::BINARY,                // sid
    Rule::FLAG,                  // guest
    Rule::FLAG,                  // anonymous
    Rule::STRING,                // principal
    Rule::STRING,                // account
    Rule::STRING,                // workstation
];

#[rustfmt::skip]
const RECYCLE: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // repository
    Rule::flags(0xf),            // options
    Rule::U32,                   // directory-mode
    Rule::U32,                   // subdirectory-mode
    Rule::UINT,                  // min-size
    Rule::UINT,                  // max-size
    Rule::STRING,                // exclude
    Rule::STRING,                // exclude-directory
    Rule::STRING,                // no-versions
];

#[rustfmt::skip]
const FRUIT: Policy = &[
    Rule::REJECT,
    Rule::flags(0x1fff),         // options
    Rule::STRING,                // model
    Rule::UINT,                  // max-size
];

#[rustfmt::skip]
const SHARE: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::STRING,                // path
    Rule::U32,                   // maximal-access
    Rule::flags(0x1ffffff),      // options
    Rule::enumeration(3),        // encryption
    Rule::U32,                   // create-mask
    Rule::U32,                   // directory-mask
    Rule::U32,                   // force-create-mode
    Rule::U32,                   // force-directory-mode
    Rule::STRING,                // veto
    Rule::U32,                   // max-connections
    Rule::UINT,                  // fingerprint
    Rule::nest(RECYCLE),         // recycle
    Rule::nest(FRUIT),           // fruit
    Rule::STRING,                // hide
    Rule::STRING,                // veto-oplock
    Rule::enumeration(3),        // offline-files
    Rule::flags(0x1f),           // privileges
    Rule::nest(AUDIT),           // audit
    Rule::STRING,                // records
];

#[rustfmt::skip]
const ANSWER: Policy = &[
    Rule::REJECT,
    Rule::UINT,                  // id
    Rule::U32,                   // status
    Rule::REJECT,                // handle
    Rule::REJECT,                // peer
    Rule::BINARY,                // data
    Rule::BINARY,                // session-key
    Rule::U32,                   // lifetime
    Rule::nest(IDENTITY),        // identity
    Rule::REJECT,                // name
    Rule::nest(SHARE),           // share
    Rule::REJECT,                // pipe-action
    Rule::REJECT,                // max-data
    Rule::BINARY,                // sid
    Rule::enumeration(3),        // id-kind
    Rule::U32,                   // unix-id
    Rule::U32,                   // delay
    Rule::REJECT,                // time
    Rule::STRING,                // path
    Rule::STRING,                // subpath
    Rule::BINARY,                // claimed-name
    Rule::nest(AUDIT),           // audit
    Rule::REJECT,                // offset
    Rule::REJECT,                // total
    Rule::REJECT,                // group
];

#[rustfmt::skip]
const TREE_SET: Policy = &[
    Rule::REJECT,
    Rule::UINT,                  // session
    Rule::U32,                   // tree
    Rule::nest(SHARE),           // share
    Rule::nest(IDENTITY),        // identity
];

#[rustfmt::skip]
const RECALL: Policy = &[
    Rule::REJECT,
    Rule::UINT,                  // session
    Rule::U32,                   // tree
    Rule::UINT,                  // open
];

#[rustfmt::skip]
const AUDIT_GET: Policy = &[
    Rule::REJECT,
    Rule::UINT,                  // delivered
    Rule::REJECT,                // record
];

#[rustfmt::skip]
const RECORDS_PREPARE: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // path
    Rule::BINARY,                // data
    Rule::REJECT,                // share
    Rule::REJECT,                // identity
    Rule::REJECT,                // owner
    Rule::REJECT,                // peer
    Rule::REJECT,                // instance
    Rule::REJECT,                // lost
    Rule::REJECT,                // last-try
    Rule::FLAG,                  // served
    Rule::STRING,                // group
];

#[rustfmt::skip]
const RECORDS_RESTORE: Policy = &[
    Rule::REJECT,
    Rule::REJECT,                // path
    Rule::BINARY,                // data
    Rule::nest(SHARE),           // share
    Rule::nest(IDENTITY),        // identity
    Rule::nest(IDENTITY),        // owner
    Rule::BINARY,                // peer
    Rule::REJECT,                // instance
    Rule::REJECT,                // lost
    Rule::FLAG,                  // last-try
    Rule::REJECT,                // served
    Rule::STRING,                // group
];

#[rustfmt::skip]
const GROUP_START: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::FLAG,                  // ready
    Rule::REJECT,                // group
];

#[rustfmt::skip]
const GROUP_STOP: Policy = &[
    Rule::REJECT,
    Rule::STRING,                // name
    Rule::REJECT,                // ready
    Rule::REJECT,                // group
];
