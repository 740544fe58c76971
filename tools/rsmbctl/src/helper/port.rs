// SPDX-License-Identifier: GPL-2.0

//! Finds out who has taken our port.

use std::{fs, path::Path};

const LISTEN: &str = "0A";

/// The inodes of the listening sockets in a table such as /proc/net/tcp.
fn listeners(table: &str, port: u16) -> impl Iterator<Item = &str> {
    let suffix = format!(":{port:04X}");
    table.lines().filter_map(move |line| {
        let columns: Vec<_> = line.split_whitespace().collect();
        let is_ours = columns.get(1)?.ends_with(&suffix) && *columns.get(3)? == LISTEN;
        columns.get(9).copied().filter(|_| is_ours)
    })
}

fn owner(inode: &str) -> Option<String> {
    let socket = format!("socket:[{inode}]");
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        files.find(|file| {
            fs::read_link(file.path()).is_ok_and(|target| target == Path::new(&socket))
        })?;
        let name = fs::read_to_string(process.path().join("comm")).ok()?;
        Some(format!(
            "{} (pid {})",
            name.trim(),
            process.file_name().to_string_lossy()
        ))
    })
}

/// The cause and the next step.
pub fn explain(port: u16) -> String {
    format!("{}, or set another \"tcp port\"", holder(port, true))
}

/// Who has the port, and how to get it back.
pub fn holder(port: u16, may_be_ksmbd: bool) -> String {
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"]
        .map(|path| fs::read_to_string(path).unwrap_or_default());
    let (holder, step) = match listeners(&tables.concat(), port).find_map(owner) {
        Some(process) => (process, "stop it"),
        None if may_be_ksmbd && Path::new("/sys/module/ksmbd").exists() => (
            "the kernel's ksmbd".into(),
            "stop it with `ksmbd.control --shutdown`",
        ),
        None => (
            "a process that cannot be seen from here".into(),
            "find it with `ss -ltnp`",
        ),
    };
    format!("TCP port {port} is taken by {holder}; {step}")
}
