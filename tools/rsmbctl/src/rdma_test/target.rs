// SPDX-License-Identifier: GPL-2.0

//! The server and the share, as the user names them.

use serde::Serialize;
use std::str::FromStr;

/// Keeps a name within the 16-bit lengths of SMB.
pub const MAX_NAME: usize = 1024;

/// The directory of a share in which the test runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Target {
    pub server: String,
    pub share: String,
    /// Where the temporary file goes.
    directory: Vec<String>,
}

impl Target {
    pub fn path_of(&self, name: &str) -> String {
        [&self.directory[..], &[name.into()]].concat().join("\\")
    }
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "write it as //server/share or //server/share/directory";
        let text = text.replace('\\', "/");
        let path = text.strip_prefix("//").filter(|it| it.len() <= MAX_NAME);
        let mut names = path.ok_or(FORM)?.split('/').filter(|it| !it.is_empty());
        let (server, share) = names.next().zip(names.next()).ok_or(FORM)?;
        Ok(Self {
            server: server.trim_matches(['[', ']']).into(),
            share: share.into(),
            directory: names.map(String::from).collect(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_both_kinds_of_slash_and_a_directory() {
        let target: Target = "//[fd00::1]/share/a/b/".parse().unwrap();
        assert_eq!((&*target.server, &*target.share), ("fd00::1", "share"));
        assert_eq!(target.path_of("c"), r"a\b\c");
        assert_eq!(r"\\fd00::1\share\a\b".parse(), Ok(target));
        for wrong in ["", "server/share", "//server", "///share"] {
            assert!(wrong.parse::<Target>().is_err(), "{wrong}");
        }
    }
}
