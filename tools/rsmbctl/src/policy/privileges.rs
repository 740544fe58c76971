// SPDX-License-Identifier: GPL-2.0

//! Who holds privileges, and who manages the server from a client.

use super::{lists::Match, Policy};
use crate::{accounts::privilege::Privilege, config::IPC, identity::Identity, sid};
use proto::security::Privileges;
use std::net::IpAddr;

/// What `admin users` have on their share.
pub(super) const OF_ADMIN_USERS: Privileges = Privileges::ADMIN_USER
    .with(Privileges::BACKUP)
    .with(Privileges::RESTORE)
    .with(Privileges::SECURITY)
    .with(Privileges::TAKE_OWNERSHIP);

impl Policy {
    /// A guest has none, even if Everyone does.
    pub(super) fn privileges(&self, user: &Identity) -> Privileges {
        let is_held = |privilege: &Privilege| {
            let mut holders = self.accounts.holders(*privilege).iter();
            holders.any(|sid| self.has_sid(sid, user) == Match::Yes)
        };
        (Privilege::ALL.into_iter().filter(is_held))
            .fold(Privileges::NONE, |all, one| all | one.flag())
            .when(self.config.global.privileges && user.is_authenticated())
    }

    /// Whether the user may see and close what others have open, by today's groups.
    pub fn is_administrator(&self, user: &Identity, peer: IpAddr) -> bool {
        let by_option = || {
            let grant = self.view(user, peer, IPC).and_then(|it| it.grant().ok());
            grant.is_some_and(|it| it.privileges.contains(Privileges::ADMIN_USER))
        };
        let by_group =
            |now: Identity| now.uid == 0 || now.sids.contains(&sid::BUILTIN_ADMINISTRATORS);
        user.is_authenticated() && (self.refreshed(user).is_some_and(by_group) || by_option())
    }
}

/// For each of the groups whose members can change at any time, whether the user is in it.
pub(super) fn memberships(user: &Identity) -> [bool; 2] {
    sid::PRIVILEGED_GROUPS.map(|group| user.sids.contains(&group))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        accounts::Group,
        testing::{policy, PEER},
    };

    const BACKUP_AND_RESTORE: Privileges = Privileges::BACKUP.with(Privileges::RESTORE);

    /// daemon is an administrator, and the Unix group bin has the backup operators.
    fn staffed(options: &str) -> Policy {
        let mut policy = policy(&format!("{options}\n[s]\npath = /tmp\nguest ok = yes"));
        let members = [policy.accounts.sid(1000), "S-1-22-2-2".parse().unwrap()];
        for (sid, member) in sid::PRIVILEGED_GROUPS.into_iter().zip(members) {
            policy.accounts.insert_group(Group {
                name: sid.to_string(),
                sid,
                gid: None,
                is_alias: true,
                members: vec![member],
                keeps_defaults: true,
            });
        }
        policy
    }

    fn users(policy: &Policy) -> [Identity; 3] {
        [policy.user("daemon"), policy.user("bin"), policy.guest()].map(Option::unwrap)
    }

    fn granted(policy: &Policy) -> [Privileges; 3] {
        users(policy).map(|it| {
            policy
                .view(&it, PEER, "s")
                .unwrap()
                .grant()
                .unwrap()
                .privileges
        })
    }

    #[test]
    fn the_groups_and_the_options_decide_on_privileges() {
        let (none, four) = (
            Privileges::NONE,
            OF_ADMIN_USERS.without(Privileges::ADMIN_USER),
        );
        for (options, expected) in [
            ("", [four, BACKUP_AND_RESTORE, none]),
            ("enable privileges = no", [none; 3]),
            ("guest only = yes\nadmin users = daemon nobody", [none; 3]),
            ("force user = bin", [none, BACKUP_AND_RESTORE, none]),
            ("force user = daemon", [four, none, none]),
            ("admin users = @bin nobody", [four, OF_ADMIN_USERS, none]),
        ] {
            assert_eq!(granted(&staffed(options)), expected, "{options}");
        }
    }

    #[test]
    fn a_default_can_be_revoked_and_a_grant_never_reaches_guests() {
        let mut policy = staffed("");
        policy.accounts.holders_mut(Privilege::Restore).clear();
        *policy.accounts.holders_mut(Privilege::Security) = vec![sid::EVERYONE];
        let common = Privileges::BACKUP | Privileges::SECURITY;
        let expected = [
            common | Privileges::TAKE_OWNERSHIP,
            common,
            Privileges::NONE,
        ];
        assert_eq!(granted(&policy), expected);
    }

    #[test]
    fn only_administrators_manage_the_server() {
        for (options, expected) in [
            ("", [true, false, false]),
            (
                "[other]\npath = /tmp\nadmin users = bin",
                [true, false, false],
            ),
            ("admin users = bin nobody", [true, true, false]),
        ] {
            let policy = staffed(options);
            let verdicts = users(&policy).map(|it| policy.is_administrator(&it, PEER));
            assert_eq!(verdicts, expected, "{options}");
        }
    }
}
