// SPDX-License-Identifier: GPL-2.0

//! The numbers of the netlink family. scripts/generate-netlink writes this file from
//! Documentation/netlink/specs/rsmbd.yaml.

pub const FAMILY_NAME: &str = "rsmbd";
pub const FAMILY_VERSION: u8 = 1;

pub mod command {
    pub const CONFIGURE: u8 = 1;
    pub const STOP: u8 = 2;
    pub const SERVER_GET: u8 = 3;
    pub const CONNECTION_GET: u8 = 4;
    pub const SESSION_GET: u8 = 5;
    pub const OPEN_GET: u8 = 6;
    pub const CLOSE: u8 = 7;
    pub const PORT_GET: u8 = 8;
    pub const ADDRESS_GET: u8 = 9;
    pub const ANSWER: u8 = 10;
    pub const AUTHENTICATE: u8 = 11;
    pub const TREE_CONNECT: u8 = 12;
    pub const MAP_SID: u8 = 13;
    pub const PIPE: u8 = 14;
    pub const STOPPED: u8 = 15;
    pub const SHARE_GET: u8 = 16;
    pub const SNAPSHOT: u8 = 17;
    pub const REFERRAL: u8 = 18;
    pub const TREE_GET: u8 = 19;
    pub const TREE_SET: u8 = 20;
    pub const RECALL: u8 = 21;
    pub const FAILURE_GET: u8 = 22;
    pub const AUDIT_GET: u8 = 23;
    pub const AUDIT_READY: u8 = 24;
    pub const TOKEN_CHANGED: u8 = 25;
    pub const RECORDS_PREPARE: u8 = 26;
    pub const RECORDS_RESTORE: u8 = 27;
    pub const RECORDS_COMMIT: u8 = 28;
    pub const GROUP_START: u8 = 29;
    pub const GROUP_STOP: u8 = 30;
    pub const GROUP_GET: u8 = 31;
}

pub mod transport_value {
    pub const TCP: u32 = 0;
    pub const RDMA: u32 = 1;
}

pub mod encryption_value {
    pub const DISABLED: u32 = 0;
    pub const OFFERED: u32 = 1;
    pub const DESIRED: u32 = 2;
    pub const REQUIRED: u32 = 3;
}

pub mod override_value {
    pub const AUTO: u32 = 0;
    pub const NEVER: u32 = 1;
    pub const ALWAYS: u32 = 2;
}

pub mod rdma_protocol_value {
    pub const INFINIBAND: u32 = 0;
    pub const ROCE: u32 = 1;
    pub const IWARP: u32 = 2;
}

pub mod rdma_reason_value {
    pub const READY: u32 = 0;
    pub const FORCED_ON: u32 = 1;
    pub const FORCED_OFF: u32 = 2;
    pub const NOT_BUILT: u32 = 3;
    pub const DISABLED: u32 = 4;
    pub const NOT_SERVED: u32 = 5;
    pub const LOOPBACK: u32 = 6;
    pub const LINK_LOCAL: u32 = 7;
    pub const LINK_DOWN: u32 = 8;
    pub const TENTATIVE: u32 = 9;
    pub const NO_DEVICE: u32 = 10;
    pub const NO_CONNECTION_MANAGER: u32 = 11;
    pub const NO_FAST_REGISTRATION: u32 = 12;
    pub const NO_REGISTRATION_LENGTH: u32 = 13;
    pub const DEVICE_LIMITS: u32 = 14;
    pub const PORT_INACTIVE: u32 = 15;
    pub const LISTEN_FAILED: u32 = 16;
    pub const PORT_MAPPED: u32 = 17;
    pub const DEVICE_FAILED: u32 = 18;
    pub const CONNECTION_MANAGER_FAILED: u32 = 19;
    pub const NOT_MANAGED: u32 = 20;
    pub const NO_GID: u32 = 21;
}

pub mod rdma_failure_kind_value {
    pub const COMPLETION: u32 = 0;
    pub const DEVICE_EVENT: u32 = 1;
    pub const CONNECTION_EVENT: u32 = 2;
    pub const PEER: u32 = 3;
    pub const LOCAL: u32 = 4;
}

pub mod rdma_step_value {
    pub const LOGGED_ON: u32 = 0;
    pub const OFFERED_MULTICHANNEL: u32 = 1;
    pub const ASKED_INTERFACES: u32 = 2;
    pub const CONNECTED: u32 = 3;
    pub const BOUND: u32 = 4;
    pub const MOVED_DATA: u32 = 5;
}

pub mod pipe_action_value {
    pub const OPEN: u32 = 0;
    pub const WRITE: u32 = 1;
    pub const READ: u32 = 2;
    pub const TRANSACT: u32 = 3;
    pub const CLOSE: u32 = 4;
}

pub mod id_kind_value {
    pub const USER: u32 = 0;
    pub const GROUP: u32 = 1;
    pub const OWNING_GROUP: u32 = 2;
    pub const DOMAIN_ONLY: u32 = 3;
}

pub mod group_state_value {
    pub const STARTING: u32 = 0;
    pub const SERVED: u32 = 1;
    pub const STOPPING: u32 = 2;
}

pub mod share_option_value {
    pub const FOLLOW_SYMLINKS: u32 = 1;
    pub const CROSS_MOUNTS: u32 = 2;
    pub const HIDE_DOT_FILES: u32 = 4;
    pub const INHERIT_OWNER: u32 = 8;
    pub const OPLOCKS: u32 = 16;
    pub const STORE_DOS_ATTRIBUTES: u32 = 32;
    pub const ACL_XATTR: u32 = 64;
    pub const STREAMS_XATTR: u32 = 128;
    pub const KSMBD_STREAMS: u32 = 256;
    pub const HIDE_UNREADABLE: u32 = 512;
    pub const SMB_ONLY: u32 = 1024;
    pub const DROP_BEHIND: u32 = 2048;
    pub const DIRECT_IO: u32 = 4096;
    pub const DFS_ROOT: u32 = 8192;
    pub const SNAPSHOTS: u32 = 16384;
    pub const POSIX_EXTENSIONS: u32 = 32768;
    pub const COMPRESS_DATA: u32 = 65536;
    pub const ADOPT_ACLS: u32 = 131072;
    pub const INHERIT_PERMISSIONS: u32 = 262144;
    pub const INHERIT_ACLS: u32 = 524288;
    pub const DELETE_VETOED: u32 = 1048576;
    pub const CASE_SENSITIVE: u32 = 2097152;
    pub const HIDE_SPECIAL: u32 = 4194304;
    pub const EXECUTE_READABLE: u32 = 8388608;
    pub const CLUSTER: u32 = 16777216;
}

pub mod offline_files_value {
    pub const MANUAL: u32 = 0;
    pub const DOCUMENTS: u32 = 1;
    pub const PROGRAMS: u32 = 2;
    pub const NONE: u32 = 3;
}

pub mod privilege_value {
    pub const BACKUP: u32 = 1;
    pub const RESTORE: u32 = 2;
    pub const SECURITY: u32 = 4;
    pub const TAKE_OWNERSHIP: u32 = 8;
    pub const ADMIN_USER: u32 = 16;
}

pub mod recycle_option_value {
    pub const KEEP_TREE: u32 = 1;
    pub const VERSIONS: u32 = 2;
    pub const TOUCH: u32 = 4;
    pub const TOUCH_MTIME: u32 = 8;
}

pub mod fruit_option_value {
    pub const AAPL: u32 = 1;
    pub const COPYFILE: u32 = 2;
    pub const NFS_ACES: u32 = 4;
    pub const ZERO_FILE_ID: u32 = 8;
    pub const TIME_MACHINE: u32 = 16;
    pub const METADATA_STREAM: u32 = 32;
    pub const RESOURCE_STREAM: u32 = 64;
    pub const NATIVE_NAMES: u32 = 128;
    pub const VETO_APPLEDOUBLE: u32 = 256;
    pub const VALIDATE_AFPINFO: u32 = 512;
    pub const CONVERT: u32 = 1024;
    pub const WIPE_BLANK_FORKS: u32 = 2048;
    pub const DELETE_EMPTY_FORKS: u32 = 4096;
}

pub mod audit_operation_value {
    pub const LOGON: u32 = 1;
    pub const CONNECT: u32 = 2;
    pub const DISCONNECT: u32 = 4;
    pub const OPEN: u32 = 8;
    pub const CLOSE: u32 = 16;
    pub const MAKE_DIRECTORY: u32 = 32;
    pub const LIST: u32 = 64;
    pub const READ: u32 = 128;
    pub const WRITE: u32 = 256;
    pub const COPY: u32 = 512;
    pub const TRUNCATE: u32 = 1024;
    pub const RENAME: u32 = 2048;
    pub const LINK: u32 = 4096;
    pub const DELETE: u32 = 8192;
    pub const SET_ACL: u32 = 16384;
    pub const SET_TIMES: u32 = 32768;
    pub const SET_ATTRIBUTES: u32 = 65536;
    pub const SET_EA: u32 = 131072;
    pub const SET_REPARSE_POINT: u32 = 262144;
}

pub mod config {
    pub const SERVER_GUID: u16 = 1;
    pub const NEGOTIATE_TOKEN: u16 = 2;
    pub const TCP_PORT: u16 = 3;
    pub const MIN_DIALECT: u16 = 4;
    pub const MAX_DIALECT: u16 = 5;
    pub const REQUIRE_SIGNING: u16 = 6;
    pub const ENCRYPTION: u16 = 7;
    pub const MAX_READ: u16 = 8;
    pub const MAX_WRITE: u16 = 9;
    pub const MAX_TRANSACT: u16 = 10;
    pub const MAX_CREDITS: u16 = 11;
    pub const MULTICHANNEL: u16 = 12;
    pub const LEASES: u16 = 13;
    pub const DURABLE_HANDLES: u16 = 14;
    pub const SMB_DIRECT: u16 = 15;
    pub const MAX_RDMA_IO: u16 = 16;
    pub const MAX_CONNECTIONS: u16 = 17;
    pub const MAX_ADDRESS_CONNECTIONS: u16 = 18;
    pub const MAX_SESSIONS: u16 = 19;
    pub const MAX_OPEN_FILES: u16 = 20;
    pub const DEAD_TIME: u16 = 21;
    pub const UPCALL_TIMEOUT: u16 = 22;
    pub const FS_CAPABILITIES: u16 = 23;
    pub const LISTED_INTERFACES_ONLY: u16 = 24;
    pub const INTERFACE: u16 = 25;
    pub const SIGNING_ALGORITHMS: u16 = 26;
    pub const CIPHERS: u16 = 27;
    pub const COMPRESSION: u16 = 28;
    pub const DFS: u16 = 29;
    pub const OPTIONAL_SIGNING: u16 = 30;
    pub const AUDIT: u16 = 31;
    pub const PERSISTENT_HANDLES: u16 = 32;
    pub const GROUP: u16 = 33;
}

pub mod group {
    pub const NAME: u16 = 1;
    pub const SERVER_GUID: u16 = 2;
    pub const ADDRESS: u16 = 3;
    pub const STATE: u16 = 4;
}

pub mod holding {
    pub const NAME: u16 = 1;
    pub const READY: u16 = 2;
    pub const GROUP: u16 = 3;
}

pub mod interface {
    pub const NAME: u16 = 1;
    pub const SERVE: u16 = 2;
    pub const RDMA: u16 = 3;
    pub const RSS: u16 = 4;
    pub const SPEED: u16 = 5;
}

pub mod identity {
    pub const NAME: u16 = 1;
    pub const DOMAIN: u16 = 2;
    pub const UID: u16 = 3;
    pub const GID: u16 = 4;
    pub const GROUPS: u16 = 5;
    pub const SID: u16 = 6;
    pub const GUEST: u16 = 7;
    pub const ANONYMOUS: u16 = 8;
    pub const PRINCIPAL: u16 = 9;
    pub const ACCOUNT: u16 = 10;
    pub const WORKSTATION: u16 = 11;
}

pub mod share {
    pub const NAME: u16 = 1;
    pub const PATH: u16 = 2;
    pub const MAXIMAL_ACCESS: u16 = 3;
    pub const OPTIONS: u16 = 4;
    pub const ENCRYPTION: u16 = 5;
    pub const CREATE_MASK: u16 = 6;
    pub const DIRECTORY_MASK: u16 = 7;
    pub const FORCE_CREATE_MODE: u16 = 8;
    pub const FORCE_DIRECTORY_MODE: u16 = 9;
    pub const VETO: u16 = 10;
    pub const MAX_CONNECTIONS: u16 = 11;
    pub const FINGERPRINT: u16 = 12;
    pub const RECYCLE: u16 = 13;
    pub const FRUIT: u16 = 14;
    pub const HIDE: u16 = 15;
    pub const VETO_OPLOCK: u16 = 16;
    pub const OFFLINE_FILES: u16 = 17;
    pub const PRIVILEGES: u16 = 18;
    pub const AUDIT: u16 = 19;
    pub const RECORDS: u16 = 20;
}

pub mod recycle {
    pub const REPOSITORY: u16 = 1;
    pub const OPTIONS: u16 = 2;
    pub const DIRECTORY_MODE: u16 = 3;
    pub const SUBDIRECTORY_MODE: u16 = 4;
    pub const MIN_SIZE: u16 = 5;
    pub const MAX_SIZE: u16 = 6;
    pub const EXCLUDE: u16 = 7;
    pub const EXCLUDE_DIRECTORY: u16 = 8;
    pub const NO_VERSIONS: u16 = 9;
}

pub mod fruit {
    pub const OPTIONS: u16 = 1;
    pub const MODEL: u16 = 2;
    pub const MAX_SIZE: u16 = 3;
}

pub mod upcall {
    pub const ID: u16 = 1;
    pub const STATUS: u16 = 2;
    pub const HANDLE: u16 = 3;
    pub const PEER: u16 = 4;
    pub const DATA: u16 = 5;
    pub const SESSION_KEY: u16 = 6;
    pub const LIFETIME: u16 = 7;
    pub const IDENTITY: u16 = 8;
    pub const NAME: u16 = 9;
    pub const SHARE: u16 = 10;
    pub const PIPE_ACTION: u16 = 11;
    pub const MAX_DATA: u16 = 12;
    pub const SID: u16 = 13;
    pub const ID_KIND: u16 = 14;
    pub const UNIX_ID: u16 = 15;
    pub const DELAY: u16 = 16;
    pub const TIME: u16 = 17;
    pub const PATH: u16 = 18;
    pub const SUBPATH: u16 = 19;
    pub const CLAIMED_NAME: u16 = 20;
    pub const AUDIT: u16 = 21;
    pub const OFFSET: u16 = 22;
    pub const TOTAL: u16 = 23;
    pub const GROUP: u16 = 24;
}

pub mod counter {
    pub const NAME: u16 = 1;
    pub const VALUE: u16 = 2;
}

pub mod endpoint {
    pub const ADDRESS: u16 = 1;
    pub const PORT: u16 = 2;
    pub const TRANSPORT: u16 = 3;
}

pub mod server {
    pub const VERSION: u16 = 1;
    pub const RUNNING: u16 = 2;
    pub const HELPER_PID: u16 = 3;
    pub const SMB_DIRECT_BUILT: u16 = 4;
    pub const LISTENER: u16 = 5;
    pub const COUNTER: u16 = 6;
}

pub mod connection {
    pub const ID: u16 = 1;
    pub const PEER: u16 = 2;
    pub const LOCAL: u16 = 3;
    pub const CLIENT_GUID: u16 = 4;
    pub const DIALECT: u16 = 5;
    pub const SIGNING_ALGORITHM: u16 = 6;
    pub const CIPHER: u16 = 7;
    pub const RDMA_SIGNING: u16 = 8;
    pub const RDMA_ENCRYPTION: u16 = 9;
    pub const COUNTER: u16 = 10;
    pub const GROUP: u16 = 11;
}

pub mod tree {
    pub const ID: u16 = 1;
    pub const SHARE: u16 = 2;
    pub const FINGERPRINT: u16 = 3;
    pub const SESSION: u16 = 4;
    pub const AGE: u16 = 5;
}

pub mod session {
    pub const ID: u16 = 1;
    pub const IDENTITY: u16 = 2;
    pub const SIGNED: u16 = 3;
    pub const ENCRYPTED: u16 = 4;
    pub const CONNECTION: u16 = 5;
    pub const RDMA_STEP: u16 = 6;
    pub const RDMA_OFFERED: u16 = 7;
    pub const AGE: u16 = 8;
    pub const IDLE: u16 = 9;
}

pub mod open {
    pub const ID: u16 = 1;
    pub const SESSION: u16 = 2;
    pub const SHARE: u16 = 3;
    pub const PATH: u16 = 4;
    pub const ACCESS: u16 = 5;
    pub const SHARE_ACCESS: u16 = 6;
    pub const OPLOCK_LEVEL: u16 = 7;
    pub const LEASE_STATE: u16 = 8;
    pub const DURABLE: u16 = 9;
    pub const LOCKS: u16 = 10;
    pub const STALLED: u16 = 11;
    pub const PERSISTENT: u16 = 12;
}

pub mod close {
    pub const SESSION: u16 = 1;
    pub const TREE: u16 = 2;
    pub const OPEN: u16 = 3;
}

pub mod terms {
    pub const SESSION: u16 = 1;
    pub const TREE: u16 = 2;
    pub const SHARE: u16 = 3;
    pub const IDENTITY: u16 = 4;
}

pub mod port {
    pub const DEVICE: u16 = 1;
    pub const NUMBER: u16 = 2;
    pub const PROTOCOL: u16 = 3;
    pub const REASON: u16 = 4;
    pub const FAILURES: u16 = 5;
}

pub mod address {
    pub const ADDRESS: u16 = 1;
    pub const INTERFACE: u16 = 2;
    pub const IFINDEX: u16 = 3;
    pub const SPEED: u16 = 4;
    pub const LISTED: u16 = 5;
    pub const RSS: u16 = 6;
    pub const RDMA: u16 = 7;
    pub const REASON: u16 = 8;
    pub const ERRNO: u16 = 9;
    pub const DEVICE: u16 = 10;
    pub const DEVICE_PORT: u16 = 11;
    pub const LISTEN_PORT: u16 = 12;
    pub const HAS_CONNECTED: u16 = 13;
}

pub mod usage {
    pub const NAME: u16 = 1;
    pub const TREES: u16 = 2;
    pub const COUNTER: u16 = 3;
}

pub mod failure {
    pub const NUMBER: u16 = 1;
    pub const TIME: u16 = 2;
    pub const DEVICE: u16 = 3;
    pub const DEVICE_PORT: u16 = 4;
    pub const PEER: u16 = 5;
    pub const LOCAL: u16 = 6;
    pub const STARTED: u16 = 7;
    pub const KIND: u16 = 8;
    pub const CAUSE: u16 = 9;
    pub const ERRNO: u16 = 10;
    pub const REJECT_REASON: u16 = 11;
    pub const VENDOR_CODE: u16 = 12;
}

pub mod audit {
    pub const SUCCESS: u16 = 1;
    pub const FAILURE: u16 = 2;
    pub const LABEL: u16 = 3;
}

pub mod audit_record {
    pub const NUMBER: u16 = 1;
    pub const TIME: u16 = 2;
    pub const LABEL: u16 = 3;
    pub const DROPPED: u16 = 4;
    pub const OPERATION: u16 = 5;
    pub const STATUS: u16 = 6;
    pub const SESSION: u16 = 7;
    pub const PEER: u16 = 8;
    pub const IDENTITY: u16 = 9;
    pub const CLAIMED_NAME: u16 = 10;
    pub const OPEN: u16 = 11;
    pub const PATH: u16 = 12;
    pub const OTHER_PATH: u16 = 13;
    pub const ACCESS: u16 = 14;
    pub const DIRECTORY: u16 = 15;
    pub const DISPOSITION: u16 = 16;
    pub const ACTION: u16 = 17;
}

pub mod audit_batch {
    pub const DELIVERED: u16 = 1;
    pub const RECORD: u16 = 2;
}

pub mod lost_open {
    pub const ID: u16 = 1;
    pub const STATUS: u16 = 2;
}

pub mod records {
    pub const PATH: u16 = 1;
    pub const DATA: u16 = 2;
    pub const SHARE: u16 = 3;
    pub const IDENTITY: u16 = 4;
    pub const OWNER: u16 = 5;
    pub const PEER: u16 = 6;
    pub const INSTANCE: u16 = 7;
    pub const LOST: u16 = 8;
    pub const LAST_TRY: u16 = 9;
    pub const SERVED: u16 = 10;
    pub const GROUP: u16 = 11;
}
