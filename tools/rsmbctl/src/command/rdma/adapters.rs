// SPDX-License-Identifier: GPL-2.0

//! Prints what adapters say of themselves and of the fabric.

use crate::{
    command::table::{self, or_dash, row},
    kernel::{
        adapter::{Details, FlowControl, Sign},
        rdma::Port,
    },
    text::Escaped,
};
use std::{
    collections::BTreeSet,
    io::{self, Write},
};

fn described(ports: &[Port]) -> impl Iterator<Item = (String, &Details)> {
    ports.iter().filter_map(|port| {
        Some((
            format!("{}/{}", port.device, port.port),
            port.adapter.as_ref()?,
        ))
    })
}

fn flow_control(settings: &FlowControl) -> String {
    let priorities = settings.pfc_priorities.iter().flatten();
    let priorities: Vec<_> = priorities.map(u8::to_string).collect();
    if !priorities.is_empty() {
        return format!("PFC on {}", priorities.join(","));
    }
    or_dash(
        settings
            .rx_pause
            .zip(settings.tx_pause)
            .map(|pause| match pause {
                (true, true) => "pause",
                (true, false) => "rx pause",
                (false, true) => "tx pause",
                (false, false) => "off",
            }),
    )
}

pub fn print_details(ports: &[Port]) -> io::Result<()> {
    let rows = described(ports).map(|(name, one)| {
        let gid_types: Vec<_> = one.gid_types.iter().map(String::as_str).collect();
        row![
            name,
            or_dash(one.driver.as_ref()),
            or_dash(one.firmware.as_ref()),
            or_dash(one.rate.as_ref()),
            or_dash(one.interface.as_ref()),
            or_dash(one.mtu),
            flow_control(&one.flow_control),
            or_dash(Some(gid_types.join(", ")))
        ]
    });
    let heading = [
        "DEVICE",
        "DRIVER",
        "FIRMWARE",
        "RATE",
        "INTERFACE",
        "MTU",
        "FLOW CONTROL",
        "GID TYPES",
    ];
    table::print("Adapters", &heading, rows)
}

pub fn print_symptoms(ports: &[Port]) -> io::Result<()> {
    let (mut rows, mut signs, mut caveats) = (Vec::new(), BTreeSet::new(), Vec::new());
    for (name, one) in described(ports) {
        for symptom in &one.symptoms {
            rows.push(row![name, symptom.counter, symptom.value, symptom.meaning]);
            signs.insert(symptom.sign);
        }
        let name = Escaped(&name);
        if !one.counts_losses {
            caveats.push(format!("{name} may lose packets without counting them."));
        }
        let may_pause = one.flow_control.rx_pause.is_some();
        if may_pause && !one.counters.contains_key("rx_pause_frames") {
            caveats.push(format!("{name} shows its pauses only in `ethtool -S`."));
        }
    }
    let heading = ["DEVICE", "COUNTER", "VALUE", "MEANING"];
    table::print("Signs of a slow or lossy fabric", &heading, rows)?;
    let advice = signs.into_iter().map(Sign::advice).map(String::from);
    let notes: Vec<_> = advice.chain(caveats).collect();
    if !notes.is_empty() {
        writeln!(io::stdout(), "  {}\n", notes.join("\n  "))?;
    }
    Ok(())
}
