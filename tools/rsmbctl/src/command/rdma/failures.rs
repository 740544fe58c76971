// SPDX-License-Identifier: GPL-2.0

//! Prints the latest failures of RDMA connections.

use crate::{
    command::table::{self, or_dash, row, yes_no},
    kernel::failure::Failure,
    text::Escaped,
};
use std::{
    collections::BTreeSet,
    io::{self, Write},
};

/// The rest are in the JSON.
const SHOWN: usize = 10;

fn cause(failure: &Failure) -> String {
    match (&failure.error, failure.reject_reason) {
        (Some(error), _) => format!("{} ({error})", failure.cause),
        (_, Some(reason)) => format!("{} (reason {reason})", failure.cause),
        _ => failure.cause.clone(),
    }
}

pub fn print(failures: &[Failure]) -> io::Result<()> {
    let shown = &failures[failures.len().saturating_sub(SHOWN)..];
    let title = match shown.last() {
        Some(last) if last.number > shown.len() as u64 => {
            format!(
                "Failed connections (the latest {} of {})",
                shown.len(),
                last.number
            )
        }
        _ => "Failed connections".into(),
    };
    let rows = shown.iter().map(|one| {
        row![
            "TIME": one.time,
            "DEVICE": format!("{}/{}", one.device, one.device_port),
            "PEER": one.peer,
            "STARTED": yes_no(one.started),
            "VENDOR CODE": or_dash(one.vendor_code.map(|code| format!("{code:#x}"))),
            "CAUSE": cause(one),
        ]
    });
    table::print(&title, rows)?;
    let distinct: BTreeSet<_> = shown.iter().map(|it| (cause(it), it.explanation)).collect();
    for (cause, explanation) in distinct {
        writeln!(io::stdout(), "  {}: {explanation}\n", Escaped(&cause))?;
    }
    Ok(())
}
