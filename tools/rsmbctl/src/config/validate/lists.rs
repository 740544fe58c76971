// SPDX-License-Identifier: GPL-2.0

//! Finds the entries in lists of users that do not stand for whom they seem to.

use super::Validator;
use crate::{
    config::{substitute, Config, Share},
    principal::{domain_name, unix_name, with_backslash, Principal},
    sid::Sid,
    text, unix,
};

impl Validator<'_> {
    pub(super) fn lists(&mut self, share: &Share, config: &Config) {
        for (option, names) in share.lists() {
            let denies = ["invalid users", "read list"].contains(&option);
            for name in names.0.iter().filter_map(|name| substitute::constant(name)) {
                // `rsmbctl domain status` checks these, so that a start does not need winbind.
                if domain_name(&config.global, name.trim_start_matches(['@', '+'])).is_some() {
                    continue;
                }
                let doubt = match name.strip_prefix(['@', '+']) {
                    Some(group) if denies => missing_group(unix_name(&config.global, group)),
                    None if name.parse::<Sid>().is_err() => doubtful_user(&name, denies, config),
                    _ => None,
                };
                if let Some(doubt) = doubt {
                    self.warning(option, format!("\"{option}\" has {name}, {doubt}"));
                }
            }
        }
    }
}

fn missing_group(name: &str) -> Option<String> {
    let exists = matches!(unix::group(name), Ok(Some(_)));
    (!exists).then(|| "which is no Unix group; check the spelling".into())
}

fn doubtful_user(name: &str, denies: bool, config: &Config) -> Option<String> {
    let global = &config.global;
    let name = &*with_backslash(global, name);
    let mapped =
        Principal::named(global, name).and_then(|it| config.user_map.unix_user(global, it));
    let (bare, domain) = Principal::split(name).unwrap_or((name, ""));
    let is_server = text::same(domain, &global.netbios_name);
    match unix::user(if is_server { bare } else { name }) {
        _ if mapped.is_some() => None,
        Some(user) if denies && domain.is_empty() && global.kerberos => {
            let principal = format!("{name}@{}", global.realm);
            let is_another = unix::user(&principal).is_some_and(|other| other.uid != user.uid);
            is_another.then(|| format!("which is not {principal}; list both to keep both out"))
        }
        Some(_) => None,
        None if text::same(domain, &global.workgroup) && unix::user(bare).is_some() => {
            let effect = if denies {
                format!("so it applies to every {bare}")
            } else {
                format!("and it is never a local {bare}")
            };
            Some(format!(
                "which NSS does not know, {effect}; write {bare} for the Unix user, or see \
                 \"username map\""
            ))
        }
        None => denies.then(|| "which is no Unix user; check the spelling".into()),
    }
}
