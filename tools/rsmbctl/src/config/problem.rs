// SPDX-License-Identifier: GPL-2.0

//! What is wrong with a file, and where.

use crate::text::Escaped;
use std::{fmt, path::Path, sync::Arc};

/// A line of a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.display(), self.line)
    }
}

/// An error or a warning about one line.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub place: Place,
    pub is_error: bool,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.is_error { "error" } else { "warning" };
        write!(f, "{}: {severity}: {}", self.place, Escaped(&self.message))
    }
}

/// All problems, in the order of the file. A line that many shares inherit is reported once.
#[derive(Default)]
pub struct Problems(pub std::collections::BTreeSet<Problem>);

impl Problems {
    pub fn add(&mut self, place: &Place, is_error: bool, message: impl Into<String>) {
        let (place, message) = (place.clone(), message.into());
        self.0.insert(Problem {
            place,
            is_error,
            message,
        });
    }

    pub fn error(&mut self, place: &Place, message: impl Into<String>) {
        self.add(place, true, message);
    }

    pub fn warning(&mut self, place: &Place, message: impl Into<String>) {
        self.add(place, false, message);
    }

    pub fn errors(&self) -> usize {
        self.0.iter().filter(|problem| problem.is_error).count()
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|problem| writeln!(f, "{problem}"))
    }
}
