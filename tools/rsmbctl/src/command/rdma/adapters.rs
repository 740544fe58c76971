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
        let name = format!("{}/{}", port.device, port.port);
        Some((name, port.adapter.as_ref()?))
    })
}

fn flow_control(settings: &FlowControl) -> String {
    let priorities = settings.pfc_priorities.iter().flatten();
    let priorities: Vec<_> = priorities.map(u8::to_string).collect();
    if !priorities.is_empty() {
        return format!("PFC on {}", priorities.join(","));
    }
    let pause = settings.rx_pause.zip(settings.tx_pause);
    or_dash(pause.map(|pause| match pause {
        (true, true) => "pause",
        (true, false) => "rx pause",
        (false, true) => "tx pause",
        (false, false) => "off",
    }))
}

pub fn print_details(ports: &[Port]) -> io::Result<()> {
    let rows = described(ports).map(|(name, one)| {
        let gid_types: Vec<_> = one.gid_types.iter().map(String::as_str).collect();
        row![
            "DEVICE": name,
            "DRIVER": or_dash(one.driver.as_ref()),
            "FIRMWARE": or_dash(one.firmware.as_ref()),
            "RATE": or_dash(one.rate.as_ref()),
            "INTERFACE": or_dash(one.interface.as_ref()),
            "MTU": or_dash(one.mtu),
            "FLOW CONTROL": flow_control(&one.flow_control),
            "GID TYPES": or_dash(Some(gid_types.join(", "))),
        ]
    });
    table::print("Adapters", rows)
}

pub fn print_symptoms(ports: &[Port]) -> io::Result<()> {
    let (mut rows, mut signs, mut caveats) = (Vec::new(), BTreeSet::new(), Vec::new());
    for (name, one) in described(ports) {
        for symptom in &one.symptoms {
            rows.push(row![
                "DEVICE": name,
                "COUNTER": symptom.counter,
                "VALUE": symptom.value,
                "MEANING": symptom.meaning,
            ]);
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
    table::print("Signs of a slow or lossy fabric", rows)?;
    let advice = signs.into_iter().map(Sign::advice).map(String::from);
    let notes: Vec<_> = advice.chain(caveats).collect();
    if !notes.is_empty() {
        writeln!(io::stdout(), "  {}\n", notes.join("\n  "))?;
    }
    Ok(())
}
