// SPDX-License-Identifier: GPL-2.0

//! Writes each target's seeds to a directory of its name, below the one that is given.

use std::{env, fs, io, path::PathBuf};

fn main() -> io::Result<()> {
    let corpora = PathBuf::from(env::args_os().nth(1).ok_or(io::ErrorKind::InvalidInput)?);
    for target in fuzz::TARGETS {
        let corpus = corpora.join(target.name);
        fs::create_dir_all(&corpus)?;
        for (number, seed) in (target.seeds)().iter().enumerate() {
            fs::write(corpus.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
