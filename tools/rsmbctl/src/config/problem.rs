// SPDX-License-Identifier: GPL-2.0

//! What is wrong with a file, and where.

use crate::text::Escaped;
use std::{collections::BTreeSet, fmt, path::Path, sync::Arc};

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

/// How much a problem matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// The line has no meaning here, and no client can tell.
    Note,
    Warning,
    Error,
}

impl Severity {
    pub fn error_if(is_error: bool) -> Self {
        if is_error {
            Self::Error
        } else {
            Self::Warning
        }
    }
}

/// What there is to say about one line.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub place: Place,
    pub severity: Severity,
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Note => "note",
            Severity::Warning => "warning",
            Severity::Error => "error",
        };
        write!(f, "{}: {severity}: {}", self.place, Escaped(&self.message))
    }
}

/// All problems, in the order of the file. A line that many shares inherit is reported once.
#[derive(Default)]
pub struct Problems(pub BTreeSet<Problem>);

impl Problems {
    pub fn report(&mut self, place: &Place, severity: Severity, message: impl Into<String>) {
        let (place, message) = (place.clone(), message.into());
        self.0.insert(Problem {
            place,
            severity,
            message,
        });
    }

    pub fn add(&mut self, place: &Place, is_error: bool, message: impl Into<String>) {
        self.report(place, Severity::error_if(is_error), message);
    }

    pub fn error(&mut self, place: &Place, message: impl Into<String>) {
        self.report(place, Severity::Error, message);
    }

    pub fn warning(&mut self, place: &Place, message: impl Into<String>) {
        self.report(place, Severity::Warning, message);
    }

    pub fn errors(&self) -> usize {
        let errors = self.0.iter().filter(|it| it.severity == Severity::Error);
        errors.count()
    }
}

/// The errors, and each warning at the first line that earns it. With `{:#}`, all problems.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shows_all, mut said) = (f.alternate(), BTreeSet::new());
        let mut shown = self.0.iter().filter(|problem| match problem.severity {
            Severity::Note => shows_all,
            Severity::Warning => shows_all || said.insert(&problem.message),
            Severity::Error => true,
        });
        shown.try_for_each(|problem| writeln!(f, "{problem}"))
    }
}
