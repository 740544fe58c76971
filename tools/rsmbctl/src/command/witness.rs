// SPDX-License-Identifier: GPL-2.0

//! `rsmbctl witness`

use super::table::{self, or_dash, row, yes_no};
use crate::{
    helper::control::{self, Request},
    text::Escaped,
    witness::Report,
};
use anyhow::{Context, Result};
use std::io::{self, Write};

pub fn witness(json: bool) -> Result<()> {
    let answer = control::send(Request::Witness)?;
    let answer = answer.context("no helper is running; start one with `rsmbctl serve`")?;
    let report: Report = serde_json::from_str(&answer)?;
    if json {
        return table::print_json(&report);
    }
    let mut out = io::stdout();
    let ports: Vec<_> = report.ports.iter().map(u16::to_string).collect();
    if !ports.is_empty() {
        writeln!(
            out,
            "The witness service listens on TCP {}.",
            ports.join(" and ")
        )?;
    } else if report.problems.is_empty() {
        let needs = "a share with a \"cluster group\", and a \"witness port\" other than 0";
        writeln!(out, "The witness service is off. It needs {needs}.")?;
    }
    for problem in &report.problems {
        writeln!(out, "Warning: {}", Escaped(problem))?;
    }
    writeln!(out)?;
    let rows = report.registrations.iter().map(|it| {
        row![
            "GROUP": it.group,
            "CLIENT": it.peer,
            "COMPUTER": it.request.client_name,
            "USER": format!("{}\\{}", it.domain, it.user),
            "NET NAME": it.request.net_name,
            "ADDRESS": it.request.address,
            "SHARE": or_dash(it.request.share.as_ref()),
            "VERSION": it.request.version,
            "WAITING": yes_no(it.waiting),
        ]
    });
    Ok(table::print("Registrations", rows)?)
}
