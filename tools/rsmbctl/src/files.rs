// SPDX-License-Identifier: GPL-2.0

//! Files that are replaced whole or not at all.

use anyhow::{Context, Result};
use std::{
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Opens the directory that holds `path`, creating it if need be.
pub fn parent(path: &Path) -> io::Result<File> {
    let directory = std::path::absolute(path)?.with_file_name("");
    fs::create_dir_all(&directory)?;
    File::open(directory)
}

pub fn replace(path: &Path, contents: &[u8], mode: u32) -> Result<()> {
    let draft = with_suffix(path, ".new");
    let write = || {
        let directory = parent(path)?;
        // A draft that a crash left behind may have another mode, or be open elsewhere.
        let _ = fs::remove_file(&draft);
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(&draft)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.write_all(contents)?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        directory.sync_all()
    };
    write()
        .inspect_err(|_| drop(fs::remove_file(&draft)))
        .with_context(|| format!("cannot write {}, so it is unchanged", path.display()))
}
