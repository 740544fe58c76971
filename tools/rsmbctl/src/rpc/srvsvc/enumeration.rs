// SPDX-License-Identifier: GPL-2.0

//! The parameters and the answer that all enumerations of MS-SRVS have in common.

use super::ERROR_INVALID_LEVEL;
use crate::rpc::{
    ndr::{Ndr, Ndr::*, Reader},
    Outputs,
};

const ERROR_MORE_DATA: u32 = 234;
const NERR_BUF_TOO_SMALL: u32 = 2123;

/// Which entries a client wants, and in what form.
pub struct Enumeration {
    level: u32,
    is_known: bool,
    /// The most bytes that it prefers.
    length: usize,
    /// How many entries it has had, if it wants to go on later.
    resume: Option<u32>,
}

impl Enumeration {
    /// `levels` are the arms of the call's union.
    pub fn read(request: &mut Reader, levels: &[u32]) -> Option<Self> {
        let (level, _) = (request.long()?, request.long()?);
        request.unique(|container| container.long().and(container.pointer()))?;
        Some(Self {
            level,
            is_known: levels.contains(&level),
            length: request.long()? as usize,
            resume: request.unique(Reader::long)?,
        })
    }

    /// The same for all entries at once.
    pub fn whole(self) -> Self {
        Self {
            length: usize::MAX,
            resume: self.resume.and(Some(0)),
            ..self
        }
    }

    /// `list` gives the fields of every entry at a level, or an error.
    pub fn answer(&self, list: impl FnOnce(u32) -> Result<Vec<Vec<Ndr>>, u32>) -> Outputs {
        let listed = self.is_known.then(|| list(self.level));
        let listed = listed.unwrap_or(Err(ERROR_INVALID_LEVEL));
        let (error, done) = (
            listed.as_ref().err().copied(),
            self.resume.unwrap_or(0) as usize,
        );
        let left = listed
            .unwrap_or_default()
            .into_iter()
            .skip(done)
            .map(Struct);
        let (total, mut length) = (left.len(), 0);
        let fits = |entry: &Ndr| {
            length += Ndr::encode(std::slice::from_ref(entry)).len();
            length <= self.length
        };
        let entries: Vec<_> = left.take_while(fits).collect();
        let (status, next) = match entries.len() {
            count if count == total => (0, 0),
            0 => (NERR_BUF_TOO_SMALL, done),
            count => (ERROR_MORE_DATA, done + count),
        };
        let level = Long(self.level);
        Some(vec![
            Struct(vec![level.clone(), level, Ndr::counted(entries).pointer()]),
            Ndr::size(total),
            self.resume.map_or(Null, |_| Ndr::size(next).pointer()),
            Long(error.unwrap_or(status)),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of an answer from a list of five that follow its pointers, and its last three.
    fn page(length: u32, resume: u32) -> (Vec<u32>, [u32; 3]) {
        let stub = Ndr::encode(&[2, 2, 4, 0, 0, length, 4, resume].map(Long));
        let asked = Enumeration::read(&mut Reader::new(&stub), &[2]).unwrap();
        let outputs = asked.answer(|_| Ok((10..15).map(|id| vec![Long(id)]).collect()));
        let bytes = Ndr::encode(&outputs.unwrap());
        let mut reader = Reader::new(&bytes);
        let words: Vec<_> = std::iter::from_fn(|| reader.long()).collect();
        let [.., total, _, next, status] = words[..] else {
            panic!("{words:?}");
        };
        let entries = words.iter().skip(6).take(words[3] as usize);
        (entries.copied().collect(), [total, next, status])
    }

    #[test]
    fn a_long_list_comes_in_parts() {
        assert_eq!(page(8, 0), (vec![10, 11], [5, 2, ERROR_MORE_DATA]));
        assert_eq!(page(12, 2), (vec![12, 13, 14], [3, 0, 0]));
        assert_eq!(page(3, 2), (vec![], [3, 2, NERR_BUF_TOO_SMALL]));
        assert_eq!(page(u32::MAX, 9), (vec![], [0, 0, 0]));
    }
}
