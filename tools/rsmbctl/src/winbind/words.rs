// SPDX-License-Identifier: GPL-2.0

//! The lines that rsmbd-winbind reads and writes. Its source describes them.

use super::{Error, Id, Result};
use crate::status::Status;
use std::str::{FromStr, Split};

pub fn encode(value: impl AsRef<[u8]>) -> String {
    hex::encode(value)
}

/// The words of an answer that are still to be read.
pub struct Words<'a>(Split<'a, char>);

impl Words<'_> {
    pub fn parse<T: FromStr>(&mut self) -> Option<T> {
        self.0.next()?.parse().ok()
    }

    pub fn bytes(&mut self) -> Option<Vec<u8>> {
        hex::decode(self.0.next()?).ok()
    }

    pub fn text(&mut self) -> Option<String> {
        String::from_utf8(self.bytes()?).ok()
    }

    pub fn rest<T, E>(
        &mut self,
        parse: impl Fn(&str) -> std::result::Result<T, E>,
    ) -> Option<Vec<T>> {
        self.0.by_ref().map(|word| parse(word).ok()).collect()
    }
}

pub fn id(word: &str) -> Result<Option<Id>> {
    let kind = match word.chars().next() {
        Some('-') => return Ok(None),
        Some('u') => Id::User,
        Some('g') => Id::Group,
        Some('b') => Id::Both,
        _ => return Err(Error::Failed),
    };
    Ok(Some(kind(word[1..].parse().or(Err(Error::Failed))?)))
}

/// The values of an answer, or None if it says "unknown".
pub fn decode<T>(answer: &str, read: impl FnOnce(&mut Words) -> Option<T>) -> Result<Option<T>> {
    let garbled = || Error::Unreachable("rsmbd-winbind gave no usable answer".into());
    let mut words = Words(answer.split(' '));
    match words.0.next() {
        Some("ok") => read(&mut words).map(Some).ok_or_else(garbled),
        Some("unknown") => Ok(None),
        Some("refused") => Err(Error::Refused(Status(words.parse().ok_or_else(garbled)?))),
        Some("failed") => Err(Error::Failed),
        Some("down") => Err(Error::Unreachable("winbind is not running".into())),
        _ => Err(garbled()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_the_kinds_of_answer_apart() {
        let ids = |answer| decode(answer, |words| words.rest(id));
        let all = vec![Some(Id::User(1)), None, Some(Id::Both(30))];
        assert_eq!(ids("ok u1 - b30"), Ok(Some(all)));
        assert_eq!(ids("unknown"), Ok(None));
        assert_eq!(ids("refused 5"), Err(Error::Refused(Status(5))));
        for answer in ["", "down", "ok x1", "ok u", "refused"] {
            assert!(
                matches!(ids(answer), Err(Error::Unreachable(_))),
                "{answer}"
            );
        }
    }
}
