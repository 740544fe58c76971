// SPDX-License-Identifier: GPL-2.0

//! Every option that rsmbd has, with its other names and its default.

use super::{
    algorithms::{Ciphers, SigningAlgorithms},
    audit::{Facility, Operations, Priority},
    groups::{GroupAddresses, GroupName},
    hosts::Hosts,
    interfaces::Interfaces,
    share_acl::ShareAcl,
    syntax::{fold_key, folded},
    value::{
        Bytes, Case, Character, CommandLine, Commas, Encoding, Encryption, FinderStore, ForkStore,
        IoMode, MapToGuest, Mode, Names, Ntlm, Number, OfflineFiles, Parsed, Patterns, Port,
        Protocol, Role, Security, Signing, StreamsFormat, Value, Words,
    },
};
use std::time::Duration;

/// How strictly an option's value is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// Getting it wrong could open a share, so anything doubtful about it is an error.
    Guard,
    /// Free text, which may contain ; and #.
    Text,
    Plain,
}

/// The definition of one option.
pub struct Spec {
    /// The usual name, then synonyms. One that starts with ! means the opposite.
    pub names: &'static [&'static str],
    pub kind: Kind,
    pub default: &'static str,
    /// Parses a value and spells it in the usual way.
    pub normalize: fn(&str) -> Parsed<String>,
}

impl Spec {
    pub fn name(&self) -> &'static str {
        self.names[0]
    }
}

/// The option that `key` names, and the index of that name among its `names`.
pub fn find(specs: &'static [Spec], key: &str) -> Option<(&'static Spec, usize)> {
    let key = fold_key(key);
    specs.iter().find_map(|spec| {
        let index = spec
            .names
            .iter()
            .position(|name| folded(name.trim_start_matches('!')).eq(key.chars()))?;
        Some((spec, index))
    })
}

pub fn is_known(key: &str) -> bool {
    find(Global::SPECS, key)
        .or(find(Share::SPECS, key))
        .is_some()
}

macro_rules! options {
    ($name:ident {
        $($field:ident: $type:ty = $default:literal, $kind:ident, $first:literal $(| $other:literal)*;)*
    }) => {
        #[derive(Clone)]
        pub struct $name {
            $(pub $field: $type,)*
        }

        impl $name {
            pub const SPECS: &'static [Spec] = &[$(Spec {
                names: &[$first $(, $other)*],
                kind: Kind::$kind,
                default: $default,
                normalize: |text| <$type as Value>::parse(text).map(|value| value.show()),
            },)*];

            /// `given` looks up a normalized value by the option's usual name.
            pub fn build<'a>(given: impl Fn(&str) -> Option<&'a str>) -> Self {
                Self {
                    $($field: Value::parse(given($first).unwrap_or($default))
                        .expect("defaults and normalized values parse"),)*
                }
            }

            pub fn show(&self) -> Vec<(&'static str, String)> {
                vec![$(($first, self.$field.show()),)*]
            }
        }
    };
}

/// Windows gives up on a server that offers less than 64 KiB.
type Size = Number<{ 64 << 10 }, { 8 << 20 }>;

options!(Global {
    trusted_domains: bool = "yes", Guard, "allow trusted domains";
    bind_interfaces_only: bool = "no", Guard, "bind interfaces only";
    compression: bool = "yes", Plain, "smb3 compression";
    dead_minutes: Number = "0", Plain, "deadtime";
    durable_handles: bool = "yes", Plain, "durable handles";
    privileges: bool = "yes", Guard, "enable privileges";
    guest_account: String = "nobody", Guard, "guest account";
    hosts_allow: Hosts = "", Guard, "hosts allow" | "allow hosts";
    hosts_deny: Hosts = "", Guard, "hosts deny" | "deny hosts";
    host_msdfs: bool = "yes", Plain, "host msdfs";
    interfaces: Interfaces = "", Guard, "interfaces";
    ipc_timeout: Number<0, 3600> = "30", Plain, "ipc timeout";
    keytab: String = "", Plain, "kerberos keytab file" | "dedicated keytab file";
    service_principal: String = "", Plain, "kerberos service name";
    kerberos: bool = "no", Plain, "kerberos support";
    max_sessions: Number = "0", Plain, "max active sessions";
    max_connections: Number = "0", Plain, "max connections" | "max smbd processes";
    max_address_connections: Number = "0", Plain, "max ip connections";
    max_open_files: Number = "0", Plain, "max open files";
    map_to_guest: MapToGuest = "never", Guard, "map to guest";
    min_domain_uid: Number = "1000", Guard, "min domain uid";
    netbios_name: String = "", Plain, "netbios name";
    ntlm: Ntlm = "ntlmv2-only", Guard, "ntlm auth";
    obey_pam: bool = "no", Guard, "obey pam restrictions";
    persistent_handles: bool = "yes", Plain, "persistent handles";
    realm: String = "", Plain, "realm";
    restrict_anonymous: Number<0, 2> = "0", Guard, "restrict anonymous";
    root_directory: String = "", Guard, "root directory" | "root dir" | "root";
    security: Security = "auto", Guard, "security";
    max_protocol: Protocol = "SMB3_11", Plain, "server max protocol" | "max protocol" | "protocol";
    min_protocol: Protocol = "SMB2_02", Guard, "server min protocol" | "min protocol";
    multichannel: bool = "yes", Plain, "server multi channel support";
    role: Role = "auto", Guard, "server role";
    signing: Signing = "auto", Guard, "server signing";
    ciphers: Ciphers = "", Guard, "server smb3 encryption algorithms";
    signing_algorithms: SigningAlgorithms = "", Guard, "server smb3 signing algorithms";
    server_string: String = "rsmbd", Text, "server string";
    fs_capabilities: Number = "0", Plain, "share:fake_fscaps";
    smb_direct: bool = "yes", Plain, "smb direct";
    leases: bool = "yes", Plain, "smb2 leases";
    max_credits: Number<1, 65535> = "8192", Plain, "smb2 max credits";
    max_read: Size = "4M", Plain, "smb2 max read";
    max_transact: Size = "8M", Plain, "smb2 max trans";
    max_write: Size = "4M", Plain, "smb2 max write";
    encryption: Encryption = "auto", Guard, "smb3 encryption" | "smb encrypt" | "server smb encrypt";
    max_rdma_io: Size = "8M", Plain, "smbd max io size";
    tcp_port: Port = "445", Plain, "tcp port" | "smb ports" | "server smb transports";
    username_map: String = "", Guard, "username map";
    separator: Character = "\\", Guard, "winbind separator";
    default_domain: bool = "no", Guard, "winbind use default domain";
    witness_port: Number<0, 65535> = "5135", Plain, "witness port";
    workgroup: String = "WORKGROUP", Plain, "workgroup";
});

impl Global {
    pub fn is_member(&self) -> bool {
        self.security == Security::Ads || self.role == Role::Member
    }

    /// How long the module waits for an answer of the helper.
    pub fn upcall_time(&self) -> Duration {
        let given = Some(self.ipc_timeout.0).filter(|&seconds| seconds != 0);
        Duration::from_secs(given.unwrap_or(30).into())
    }
}

options!(Share {
    access_based_enum: bool = "no", Guard, "access based share enum";
    execute_readable: bool = "no", Plain, "acl allow execute always";
    admin_users: Names = "", Guard, "admin users";
    available: bool = "yes", Guard, "available";
    browseable: bool = "yes", Guard, "browseable" | "browsable";
    case_sensitive: Case = "auto", Plain, "case sensitive" | "casesignames";
    cluster_addresses: GroupAddresses = "", Guard, "cluster addresses";
    cluster_group: GroupName = "", Guard, "cluster group";
    comment: String = "", Text, "comment";
    continuous: bool = "no", Plain, "continuous availability";
    copy: String = "", Guard, "copy";
    create_mask: Mode = "0744", Guard, "create mask" | "create mode";
    cross_mounts: bool = "yes", Guard, "crossmnt";
    offline_files: OfflineFiles = "manual", Plain, "csc policy";
    delete_vetoed: bool = "no", Plain, "delete veto files";
    directory_mask: Mode = "0755", Guard, "directory mask" | "directory mode";
    follow_symlinks: bool = "yes", Guard, "follow symlinks";
    force_create_mode: Mode = "0000", Plain, "force create mode";
    force_directory_mode: Mode = "0000", Plain, "force directory mode";
    force_group: String = "", Guard, "force group" | "group";
    force_user: String = "", Guard, "force user";
    fruit_aapl: bool = "yes", Plain, "fruit:aapl";
    fruit_convert: bool = "yes", Plain, "fruit:convert_adouble";
    fruit_copyfile: bool = "yes", Plain, "fruit:copyfile";
    fruit_delete_empty: bool = "no", Plain, "fruit:delete_empty_adfiles";
    fruit_encoding: Encoding = "private", Plain, "fruit:encoding";
    fruit_metadata: FinderStore = "netatalk", Plain, "fruit:metadata";
    fruit_model: String = "MacSamba", Plain, "fruit:model";
    fruit_nfs_aces: bool = "yes", Plain, "fruit:nfs_aces";
    fruit_resource: ForkStore = "file", Plain, "fruit:resource" | "fruit:ressource";
    time_machine: bool = "no", Plain, "fruit:time machine";
    time_machine_max_size: Bytes = "0", Plain, "fruit:time machine max size";
    fruit_validate: bool = "yes", Plain, "fruit:validate_afpinfo";
    fruit_veto: bool = "yes", Plain, "fruit:veto_appledouble";
    fruit_wipe_blank: bool = "no", Plain, "fruit:wipe_intentionally_left_blank_rfork";
    fruit_zero_file_id: bool = "yes", Plain, "fruit:zero_file_id";
    audit_facility: Facility = "user", Plain, "full_audit:facility";
    audit_failure: Operations = "none", Plain, "full_audit:failure";
    audit_prefix: String = "%u|%I", Text, "full_audit:prefix";
    audit_priority: Priority = "notice", Plain, "full_audit:priority";
    audit_success: Operations = "none", Plain, "full_audit:success";
    audit_syslog: bool = "yes", Plain, "full_audit:syslog";
    guest_account: String = "", Guard, "guest account";
    guest_ok: bool = "no", Guard, "guest ok" | "public";
    guest_only: bool = "no", Guard, "guest only" | "only guest";
    hide_dot_files: bool = "yes", Plain, "hide dot files";
    hide_files: Patterns = "", Plain, "hide files";
    hide_special: bool = "no", Plain, "hide special files";
    hide_unreadable: bool = "no", Guard, "hide unreadable";
    hosts_allow: Hosts = "", Guard, "hosts allow" | "allow hosts";
    hosts_deny: Hosts = "", Guard, "hosts deny" | "deny hosts";
    inherit_acls: bool = "no", Plain, "inherit acls";
    inherit_owner: bool = "no", Plain, "inherit owner";
    inherit_permissions: bool = "no", Plain, "inherit permissions";
    invalid_users: Names = "", Guard, "invalid users";
    io_mode: IoMode = "cached", Plain, "io mode";
    max_connections: Number = "0", Plain, "max connections";
    compress_data: bool = "no", Plain, "compress data";
    msdfs_root: bool = "no", Plain, "msdfs root";
    nt_acls: bool = "yes", Guard, "nt acl support";
    oplocks: bool = "yes", Plain, "oplocks";
    path: String = "", Guard, "path" | "directory";
    printable: bool = "no", Plain, "printable" | "print ok";
    read_list: Names = "", Guard, "read list";
    read_only: bool = "yes", Guard, "read only" | "!writable" | "!writeable" | "!write ok";
    recycle_directory_mode: Mode = "0700", Plain, "recycle:directory_mode";
    recycle_exclude: Commas = "", Plain, "recycle:exclude";
    recycle_exclude_directories: Commas = "", Plain, "recycle:exclude_dir";
    recycle_keep_tree: bool = "no", Plain, "recycle:keeptree";
    recycle_max_size: Bytes = "0", Plain, "recycle:maxsize";
    recycle_min_size: Bytes = "0", Plain, "recycle:minsize";
    recycle_no_versions: Commas = "", Plain, "recycle:noversions";
    recycle_repository: String = ".recycle", Plain, "recycle:repository";
    recycle_subdirectory_mode: Mode = "0000", Plain, "recycle:subdir_mode";
    recycle_touch: bool = "no", Plain, "recycle:touch";
    recycle_touch_mtime: bool = "no", Plain, "recycle:touch_mtime";
    recycle_versions: bool = "yes", Plain, "recycle:versions";
    preexec: CommandLine = "", Text, "root preexec";
    preexec_close: bool = "no", Guard, "root preexec close";
    shadow_base: String = "", Plain, "shadow:basedir";
    shadow_delimiter: String = "_GMT", Plain, "shadow:delimiter";
    shadow_format: String = "@GMT-%Y.%m.%d-%H.%M.%S", Plain, "shadow:format";
    shadow_local_time: bool = "no", Plain, "shadow:localtime";
    shadow_mount_point: String = "", Plain, "shadow:mountpoint";
    shadow_directory: String = ".snapshots", Plain, "shadow:snapdir";
    shadow_prefix: String = "", Plain, "shadow:snapprefix";
    shadow_share_path: String = "", Plain, "shadow:snapsharepath";
    shadow_seconds: bool = "no", Plain, "shadow:sscanf";
    share_acl: ShareAcl = "", Guard, "share acl";
    unix_extensions: bool = "yes", Plain, "smb3 unix extensions";
    encryption: Encryption = "auto", Guard, "smb encrypt" | "server smb encrypt" | "smb3 encryption";
    smb_only: bool = "no", Plain, "smb only";
    store_dos_attributes: bool = "yes", Plain, "store dos attributes";
    streams_format: StreamsFormat = "samba", Plain, "streams format";
    valid_users: Names = "", Guard, "valid users";
    veto_files: Patterns = "", Guard, "veto files";
    veto_oplock_files: Patterns = "", Plain, "veto oplock files";
    vfs_objects: Words = "", Guard, "vfs objects" | "vfs object";
    write_list: Names = "", Guard, "write list";
});

impl Share {
    /// `recycle:repository` from the share's path, which it may also begin with.
    pub fn recycle_bin(&self) -> &str {
        let written = self.recycle_repository.as_str();
        let starts = ["%P", ".", self.path.trim_end_matches('/')];
        let below = |start: &str| written.strip_prefix(start)?.strip_prefix('/');
        let mut starts = starts.into_iter().filter(|start| !start.is_empty());
        starts
            .find_map(below)
            .unwrap_or(written)
            .trim_end_matches('/')
    }

    /// The lists of users, by the names of their options.
    pub fn lists(&self) -> [(&'static str, &Names); 5] {
        [
            ("admin users", &self.admin_users),
            ("valid users", &self.valid_users),
            ("write list", &self.write_list),
            ("invalid users", &self.invalid_users),
            ("read list", &self.read_list),
        ]
    }
}
