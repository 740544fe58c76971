// SPDX-License-Identifier: GPL-2.0

//! Checks that need several options at once, or a look at this machine.

mod groups;
mod lists;

use super::{
    differences, interfaces,
    options::{Global, Share},
    problem::{Place, Problems, Severity},
    settings::Settings,
    substitute,
    user_map::UserMap,
    value::{Encryption, Protocol, Role, Security, Signing, Value},
    Config,
};
use crate::{availability::Needs, gssapi, pam, text, unix};
use std::path::Path;

const MAX_SHARE_NAME: usize = 80;
const MODULES: [&str; 7] = [
    "acl_xattr",
    "fruit",
    "full_audit",
    "recycle",
    "shadow_copy2",
    "snapper",
    "streams_xattr",
];

/// Checks one section, and reports at the line of the option at fault.
pub struct Validator<'a> {
    pub settings: &'a Settings,
    /// Blamed for an option that is missing.
    pub section: &'a Place,
    pub problems: &'a mut Problems,
}

impl Validator<'_> {
    fn report(&mut self, option: &str, severity: Severity, message: impl Into<String>) {
        let place = self.settings.0.get(option).map(|setting| &setting.place);
        self.problems
            .report(place.unwrap_or(self.section), severity, message);
    }

    fn error(&mut self, option: &str, message: impl Into<String>) {
        self.report(option, Severity::Error, message);
    }

    fn warning(&mut self, option: &str, message: impl Into<String>) {
        self.report(option, Severity::Warning, message);
    }

    pub fn global(&mut self, global: &mut Global) {
        if global.max_protocol == Protocol::Smb1 || global.max_protocol < global.min_protocol {
            let message = "\"server max protocol\" leaves no dialect to speak; raise it";
            self.error("server max protocol", message);
        }
        if global.min_protocol == Protocol::Smb1 {
            let message = "rsmbd has no SMB1; the oldest dialect that it speaks is SMB2_02";
            self.warning("server min protocol", message);
        }
        if global.signing == Signing::Disabled {
            let message = "without signing, a logon below SMB 3.1.1 can be relayed; write auto";
            self.warning("server signing", message);
        }
        self.encryption("smb3 encryption", global.encryption, global);
        self.guest_account(&global.guest_account);
        self.membership(global);
        self.logon(global);
        self.interfaces(global);
    }

    pub fn user_map(&mut self, global: &Global) -> UserMap {
        let Some(setting) = self.settings.0.get("username map") else {
            return UserMap::default();
        };
        if global.username_map.is_empty() {
            return UserMap::default();
        }
        let directory = setting.place.file.with_file_name("");
        let path = directory.join(&global.username_map);
        match text::read(&path) {
            Ok(text) => UserMap::parse(&path, &text, self.problems),
            Err(error) => {
                let path = path.display();
                let message = format!("cannot read {path}: {error}; create it or remove this line");
                self.error("username map", message);
                UserMap::default()
            }
        }
    }

    fn membership(&mut self, global: &mut Global) {
        if !global.is_member() {
            return;
        }
        if global.security == Security::User || global.role == Role::Standalone {
            let message = "\"security\" and \"server role\" disagree on whether this is a \
                           domain's member; remove one";
            self.error("server role", message);
        }
        for option in ["workgroup", "realm"] {
            if self.settings.value(option).is_none_or(str::is_empty) {
                let message = format!(
                    "a domain's member needs \"{option}\"; `rsmbctl domain join` writes it"
                );
                self.error("security", message);
            }
        }
        global.kerberos = self.wants_kerberos(global);
    }

    /// Whether the file asks for Kerberos, which a member's does unless it says otherwise.
    pub fn wants_kerberos(&self, global: &Global) -> bool {
        let given = self.settings.value("kerberos support");
        given.map_or(global.is_member(), |it| bool::parse(it) == Ok(true))
    }

    fn logon(&mut self, global: &mut Global) {
        match global.kerberos.then(|| gssapi::check_keytab(global)) {
            Some(Err(error)) if global.is_member() => {
                let message = format!(
                    "domain users can log on only with NTLM: {}; `rsmbctl domain join` makes a \
                     keytab",
                    error.message
                );
                self.warning("security", message);
                global.kerberos = false;
            }
            Some(Ok(default)) if global.realm.is_empty() => global.realm = default,
            Some(Err(error)) => {
                let message = format!(
                    "Kerberos cannot work: {}; see \"kerberos keytab file\" in rsmbd.conf(5)",
                    error.message
                );
                self.error("kerberos support", message);
            }
            _ => {}
        }
        let guard = || pam::session_guard(Path::new("/etc/pam.d"));
        if let Some(module) = global.obey_pam.then(guard).flatten() {
            let message = format!(
                "rsmbd opens no PAM session, so it cannot enforce {module} there; make that an \
                 account module, or set this to no if the shares may be open without it"
            );
            self.error("obey pam restrictions", message);
        }
    }

    fn encryption(&mut self, option: &str, wanted: Encryption, global: &Global) {
        let is_off = global.encryption == Encryption::Disabled;
        if wanted == Encryption::Required && (is_off || global.max_protocol < Protocol::Smb300) {
            let message = "encryption is required, but [global] rules it out; see \
                 \"smb3 encryption\" and \"server max protocol\"";
            self.error(option, message);
        }
    }

    fn interfaces(&mut self, global: &mut Global) {
        let resolved = global.interfaces.resolve(&interfaces::local());
        for name in resolved.absent {
            let message = format!("no interface matches \"{name}\" now; see `ip address`");
            self.warning("interfaces", message);
        }
        if global.bind_interfaces_only {
            for (name, address) in resolved.unlisted {
                let message = format!(
                    "rsmbd serves whole interfaces, and {name} also has {address}; list {name} by \
                     name, and limit clients with \"hosts allow\""
                );
                self.error("interfaces", message);
            }
            if resolved.interfaces.is_empty() {
                let message = "no interface is left to serve; name one in \"interfaces\"";
                self.error("bind interfaces only", message);
            }
        }
        global.interfaces.0 = resolved.interfaces;
    }

    pub fn share(&mut self, name: &str, share: &Share, config: &Config) {
        let global = &config.global;
        let is_odd = |c: char| c.is_control() || "\\/:*?\"<>|".contains(c);
        if name.is_empty() || name.chars().count() > MAX_SHARE_NAME || name.contains(is_odd) {
            let message = format!(
                "clients cannot ask for a share named \"{name}\"; use 1 to {MAX_SHARE_NAME} \
                 characters, and none of \\/:*?\"<>|"
            );
            self.problems.error(self.section, message);
        }
        self.variables();
        self.path(name, share, global);
        self.encryption("smb encrypt", share.encryption, global);
        if let Some(lack) = Needs::new(name, share, global).check() {
            let message = format!("[{name}] is refused for now: {}", lack.reason);
            self.warning(lack.option, message);
        }
        self.guest_account(&share.guest_account);
        self.lists(share, config);
        self.modules(&share.vfs_objects.0);
        self.module_options(share);
        self.audit(share);
        self.time_machine(name, share, global);
        self.cluster_group(name, share, config);
        if share.continuous && !text::same(name, super::IPC) {
            self.continuous_availability(name, share, config);
        }
    }

    fn continuous_availability(&mut self, name: &str, share: &Share, config: &Config) {
        const OPTION: &str = "continuous availability";
        if !config.global.persistent_handles || config.global.max_protocol < Protocol::Smb300 {
            let message = format!(
                "[{name}] is not continuously available, since [global] rules that out; see \
                 \"persistent handles\" and \"server max protocol\""
            );
            return self.warning(OPTION, message);
        }
        let Some(own) = config.records_of(share) else {
            let message = format!(
                "the opens of [{name}] have to be back before any user connects, so it needs a \
                 path without variables"
            );
            return self.error(OPTION, message);
        };
        let is_above = |other: &String| *other != own && Path::new(&own).starts_with(other);
        if let Some((outer, _)) = config.continuous_shares().find(|(_, it)| is_above(it)) {
            let message = format!(
                "[{name}] lies within [{outer}], and one file cannot have records in both; make \
                 only one of them continuously available"
            );
            self.error(OPTION, message);
        }
    }

    fn audit(&mut self, share: &Share) {
        if !share.vfs_objects.has("full_audit") {
            return;
        }
        for (option, list) in [
            ("full_audit:success", &share.audit_success),
            ("full_audit:failure", &share.audit_failure),
        ] {
            list.differences().for_each(|it| self.warning(option, it));
        }
        if let Some(name) = substitute::unknown_to_audit(&share.audit_prefix) {
            let message =
                format!("\"full_audit:prefix\" has no variable %{name}, which stays as it is");
            self.warning("full_audit:prefix", message);
        }
    }

    fn time_machine(&mut self, name: &str, share: &Share, global: &Global) {
        for (option, is_on) in [
            ("oplocks", share.oplocks),
            ("smb2 leases", global.leases),
            ("durable handles", global.durable_handles),
        ] {
            if share.time_machine && !is_on {
                let message = format!(
                    "Time Machine needs durable handles, and \"{option} = no\" keeps [{name}] \
                     from granting them"
                );
                self.warning("fruit:time machine", message);
            }
        }
    }

    fn module_options(&mut self, share: &Share) {
        let (modules, bin) = (&share.vfs_objects, share.recycle_bin());
        if modules.has("recycle")
            && (!super::is_below(bin) || substitute::unsupported(bin).is_some())
        {
            let message = format!("\"{bin}\" cannot be the recycle bin; write a path below the share's, such as .recycle/%U");
            self.error("recycle:repository", message);
        }
        let prefix = || crate::snapshots::prefix(share);
        if let Some(Err(error)) = modules.has("shadow_copy2").then(prefix) {
            let message = format!("\"shadow:snapprefix\" is not valid: {error}");
            self.error("shadow:snapprefix", message);
        }
    }

    fn variables(&mut self) {
        let lists = ["valid users", "invalid users", "read list", "write list"];
        for option in [
            &["path", "force user", "force group", "root preexec"][..],
            &lists,
        ]
        .concat()
        {
            // Only the command can know the path.
            let known = if option == "root preexec" { "%S" } else { "%P" };
            let value = self
                .settings
                .value(option)
                .map(|it| it.replace("%P", known));
            if let Some(name) = value.as_deref().and_then(substitute::unsupported) {
                let message = format!(
                    "rsmbd has no variable %{name}; see rsmbd.conf(5), or write %% for a % sign"
                );
                self.error(option, message);
            }
        }
        for option in ["force user", "force group"] {
            if substitute::uses("m", self.settings.value(option).unwrap_or_default()) {
                let message =
                    format!("a client can give any name for %m; remove it from \"{option}\"");
                self.error(option, message);
            }
        }
        for option in ["veto files", "hide files", "veto oplock files"] {
            let patterns = self.settings.value(option);
            if patterns.is_some_and(|text| substitute::constant(text).is_none()) {
                let message = format!("\"{option}\" takes no variables; write %% for a % sign");
                self.error(option, message);
            }
        }
    }

    fn path(&mut self, name: &str, share: &Share, global: &Global) {
        if text::same(name, super::IPC) || text::same(name, super::HOMES) && share.path.is_empty() {
            return;
        }
        if share.path.is_empty() {
            let message = format!("[{name}] has no path; add \"path = /some/directory\"");
            return self.error("path", message);
        }
        let path = super::rooted(global, &share.path);
        if !path.starts_with('/') && !path.starts_with("%H") {
            let message = format!("the path \"{path}\" is relative; start it with /");
            self.error("path", message);
        }
    }

    fn guest_account(&mut self, name: &str) {
        if !name.is_empty() && unix::user(name).is_none() {
            let message =
                format!("guests are refused, since no Unix user {name} exists; see useradd(8)");
            self.warning("guest account", message);
        }
    }

    fn modules(&mut self, names: &[String]) {
        for name in names.iter().filter(|it| !MODULES.contains(&it.as_str())) {
            let (severity, message) = match differences::of_module(name) {
                Some("") => (Severity::Note, format!("rsmbd needs no module {name}")),
                Some(difference) => (
                    Severity::Warning,
                    format!("rsmbd has no module {name}: {difference}"),
                ),
                None => (
                    Severity::Error,
                    format!(
                        "rsmbd has no module {name}, which might restrict access; it has {}",
                        MODULES.join(", ")
                    ),
                ),
            };
            self.report("vfs objects", severity, message);
        }
    }
}
