// SPDX-License-Identifier: GPL-2.0

//! Who holds privileges, and who manages the server from a client.

use super::{lists::Match, Policy};
use crate::{
    accounts::privilege::Privilege,
    config::IPC,
    identity::Identity,
    sid::{self, Sid},
};
use proto::security::Privileges;
use std::{collections::BTreeSet, net::IpAddr};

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

    /// The user's groups of this machine, whose members can change at any time.
    pub(super) fn memberships(&self, user: &Identity) -> BTreeSet<Sid> {
        // An anonymous client acts as the guest account, but does not become one of the Guests.
        let is_fixed = |sid: &Sid| *sid == sid::BUILTIN_GUESTS && !user.is_authenticated();
        let can_change =
            |sid: &Sid| sid::PRIVILEGED_GROUPS.contains(sid) || self.accounts.group(sid).is_some();
        let all = user.sids.iter().copied();
        all.filter(|sid| can_change(sid) && !is_fixed(sid))
            .collect()
    }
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

    /// Makes `members` those of a group from Samba that has the backup privilege.
    fn set_archivists(policy: &mut Policy, gid: Option<u32>, members: &[Sid]) -> Sid {
        let sid = policy.accounts.sid(2000);
        policy.accounts.insert_group(Group {
            name: "archivists".into(),
            sid,
            gid,
            is_alias: true,
            members: members.to_vec(),
            keeps_defaults: false,
        });
        *policy.accounts.holders_mut(Privilege::Backup) = vec![sid];
        sid
    }

    #[test]
    fn a_domains_user_who_leaves_a_local_group_loses_its_sid_gid_and_privileges() {
        // The first gid is also that of a Unix group, which does not list the user.
        for gid in [2, 70_001] {
            let mut policy = policy("workgroup = FIRM");
            let of_domain = ["S-1-5-21-7-8-9-1104", "S-1-5-21-7-8-9-513"];
            let [own, primary] = of_domain.map(|it| it.parse::<Sid>().unwrap());
            let group = set_archivists(&mut policy, Some(gid), &[own]);
            let user = Identity {
                name: "FIRM\\carol".into(),
                account: "FIRM\\carol".into(),
                uid: 80_000,
                gid: 80_513,
                groups: vec![gid, 80_513],
                sids: vec![own, primary, sid::BUILTIN_USERS, group],
                ..Default::default()
            };
            assert_eq!(policy.with_current_groups(&user), user);
            assert_eq!(policy.privileges(&user), Privileges::BACKUP);
            set_archivists(&mut policy, Some(gid), &[]);
            let now = policy.with_current_groups(&user);
            assert_eq!(now.sids, [own, primary, sid::BUILTIN_USERS]);
            assert_eq!(now.groups, [80_513]);
            assert_eq!(policy.privileges(&now), Privileges::NONE);
        }
    }

    #[test]
    fn a_connected_user_acts_with_todays_local_groups() {
        for (options, rid) in [("", 1000), ("force user = bin", 1001)] {
            let mut policy = staffed(options);
            let member = policy.accounts.sid(rid);
            let group = set_archivists(&mut policy, None, &[member]);
            policy.accounts.holders_mut(Privilege::Backup).clear();
            let user = policy.user("daemon").unwrap();
            let connect = |policy: &Policy| {
                let grant = policy.view(&user, PEER, "s").unwrap().grant().unwrap();
                let acting = grant.forced.as_ref().unwrap_or(&user);
                (acting.sids.contains(&group), grant.fingerprint())
            };
            let before = connect(&policy);
            set_archivists(&mut policy, None, &[]);
            policy.accounts.holders_mut(Privilege::Backup).clear();
            let after = connect(&policy);
            assert_eq!((before.0, after.0), (true, false), "{options}");
            assert_ne!(before.1, after.1, "{options}");
        }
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
