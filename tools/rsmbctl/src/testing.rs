// SPDX-License-Identifier: GPL-2.0

//! What the unit tests and the fuzz targets share. They rely on the users daemon (1), bin (2) and nobody.

use crate::{
    accounts::{nt_hash, Account, Accounts},
    config::Config,
    policy::Policy,
};
use std::{net::IpAddr, path::Path};

pub const PEER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(10, 0, 0, 2));

#[cfg(test)]
pub fn directory(files: &[(&str, &str)]) -> tempfile::TempDir {
    let directory = tempfile::TempDir::new().unwrap();
    for (name, text) in files {
        std::fs::write(directory.path().join(name), text).unwrap();
    }
    directory
}

/// A server named LAB, where daemon has RID 1000, bin 1001, and both the password "Password".
pub fn policy(config: &str) -> Policy {
    let (config, problems) =
        Config::parse(Path::new("t"), &format!("netbios name = lab\n{config}"));
    assert_eq!(problems.errors(), 0, "{problems}");
    let mut accounts = Accounts::new().unwrap();
    accounts.machine_sid = "S-1-5-21-1-2-3".parse().unwrap();
    for (name, rid) in [("daemon", 1000), ("bin", 1001)] {
        accounts.insert(Account {
            name: name.into(),
            rid,
            nt_hash: nt_hash("Password"),
            disabled: false,
            restrictions: Default::default(),
        });
    }
    Policy { config, accounts }
}
