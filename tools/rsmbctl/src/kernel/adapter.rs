// SPDX-License-Identifier: GPL-2.0

//! The machine's RDMA ports as sysfs describes them. This needs neither the module nor root.

mod flow_control;
mod symptoms;

pub use flow_control::FlowControl;
pub use symptoms::{symptoms, Sign, Symptom};

use super::records::Counters;
use serde::Serialize;
use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

/// Each address has a GID of every type, so the first few of up to 1024 entries show them all.
const GIDS_READ: u32 = 8;

/// One port of an RDMA device.
#[derive(Serialize)]
pub struct Port {
    pub device: String,
    pub port: u32,
    pub active: bool,
    #[serde(flatten)]
    pub details: Details,
}

/// What a bug report needs to know of a port. What its driver does not tell is `None`.
#[derive(Serialize)]
pub struct Details {
    /// Of the PCI function, such as `mlx5_core` or `ice`.
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub board: Option<String>,
    pub pci_id: Option<String>,
    pub link_layer: Option<String>,
    pub rate: Option<String>,
    pub interface: Option<String>,
    /// Of the interface.
    pub mtu: Option<u32>,
    pub gid_types: BTreeSet<String>,
    pub flow_control: FlowControl,
    /// All that the port has, by the driver's names.
    pub counters: Counters,
    /// Whether a counter would show lost packets.
    pub counts_losses: bool,
    pub symptoms: Vec<Symptom>,
}

pub fn ports() -> Vec<Port> {
    ports_in(Path::new("/sys/class"), FlowControl::of)
}

/// `ask` gets an interface's name, and may add counters.
fn ports_in(class: &Path, ask: impl Fn(&str, &mut Counters) -> FlowControl) -> Vec<Port> {
    let mut ports = Vec::new();
    for (name, device) in children(&class.join("infiniband")) {
        for (number, port) in children(&device.join("ports")) {
            let Ok(number) = number.parse() else { continue };
            // cxgb4 counts for the whole device.
            let directories = [
                device.join("hw_counters"),
                port.join("counters"),
                port.join("hw_counters"),
            ];
            let mut counters = directories.iter().flat_map(|it| counters(it)).collect();
            let interface = interface(&device, &port, number);
            let flow_control = interface.as_ref().map(|name| ask(name, &mut counters));
            let mtu = |name: &String| read(class.join("net").join(name).join("mtu"))?.parse().ok();
            let details = Details {
                driver: driver(&device),
                firmware: read(device.join("fw_ver")),
                board: read(device.join("board_id")),
                pci_id: pci_id(&device),
                link_layer: read(port.join("link_layer")),
                rate: read(port.join("rate")),
                mtu: interface.as_ref().and_then(mtu),
                interface,
                gid_types: gid_attributes(&port, "types").collect(),
                flow_control: flow_control.unwrap_or_default(),
                counts_losses: symptoms::can_show_loss(&counters),
                symptoms: symptoms(&counters),
                counters,
            };
            ports.push(Port {
                device: name.clone(),
                port: number,
                active: read(port.join("state")).is_some_and(|it| it.ends_with(": ACTIVE")),
                details,
            });
        }
    }
    ports
}

/// `None` for a file that is missing or empty, or that the driver refuses to fill.
fn read(path: PathBuf) -> Option<String> {
    let bytes = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&bytes).trim().to_owned();
    (!text.is_empty()).then_some(text)
}

/// By name. A device can leave at any time, so a directory that cannot be read is empty.
fn children(directory: &Path) -> BTreeSet<(String, PathBuf)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let named = entries.map(|it| (it.file_name().to_string_lossy().into_owned(), it.path()));
    named.collect()
}

fn counters(directory: &Path) -> impl Iterator<Item = (String, u64)> {
    // `lifespan` is a setting: for how long the kernel caches the counters.
    let files = children(directory)
        .into_iter()
        .filter(|it| it.0 != "lifespan");
    files.filter_map(|(name, path)| Some((name, read(path)?.parse().ok()?)))
}

fn gid_attributes(port: &Path, kind: &str) -> impl Iterator<Item = String> {
    let directory = port.join("gid_attrs").join(kind);
    (0..GIDS_READ).filter_map(move |index| read(directory.join(index.to_string())))
}

/// InfiniBand's GIDs name no interface. IPoIB's is a sibling, which counts ports from 0.
fn interface(device: &Path, port: &Path, number: u32) -> Option<String> {
    gid_attributes(port, "ndevs").next().or_else(|| {
        let dev_port = number.checked_sub(1)?.to_string();
        let mut siblings = children(&device.join("device/net")).into_iter();
        let own =
            siblings.find(|(_, path)| read(path.join("dev_port")).as_ref() == Some(&dev_port));
        own.map(|(name, _)| name)
    })
}

fn driver(device: &Path) -> Option<String> {
    if device.join("parent").exists() {
        Some("rxe".into())
    } else if read(device.join("node_desc")).is_some_and(|it| it == "Software iWARP stack") {
        Some("siw".into())
    } else {
        let link = fs::read_link(device.join("device/driver")).ok()?;
        Some(link.file_name()?.to_string_lossy().into_owned())
    }
}

/// As `lspci -n` prints it.
fn pci_id(device: &Path) -> Option<String> {
    let part = |name| Some(read(device.join("device").join(name))?.replace("0x", ""));
    Some(format!("{}:{}", part("vendor")?, part("device")?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn described(files: &[(&str, &str)]) -> serde_json::Value {
        let class = tempfile::tempdir().unwrap();
        for (path, content) in files {
            let path = class.path().join(path.replace("DEV", "infiniband/dev0"));
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            match content.strip_prefix("-> ") {
                Some(target) => std::os::unix::fs::symlink(target, path).unwrap(),
                None => fs::write(path, format!("{content}\n")).unwrap(),
            }
        }
        let ports = ports_in(class.path(), |_, _| FlowControl::default());
        serde_json::to_value(ports).unwrap()
    }

    #[test]
    fn describes_a_roce_port() {
        let ports = described(&[
            ("DEV/fw_ver", "16.35.3502"),
            ("DEV/board_id", "MT_0000000080"),
            ("DEV/device/driver", "-> ../../bus/pci/drivers/mlx5_core"),
            ("DEV/device/vendor", "0x15b3"),
            ("DEV/device/device", "0x1017"),
            ("DEV/ports/1/state", "4: ACTIVE"),
            ("DEV/ports/1/rate", "25 Gb/sec (1X EDR)"),
            ("DEV/ports/1/link_layer", "Ethernet"),
            ("DEV/ports/1/gid_attrs/types/0", "IB/RoCE v1"),
            ("DEV/ports/1/gid_attrs/types/1", "RoCE v2"),
            ("DEV/ports/1/gid_attrs/types/3", "RoCE v2"),
            ("DEV/ports/1/gid_attrs/ndevs/0", "eth2"),
            ("DEV/ports/1/gid_attrs/ndevs/3", "eth2.7"),
            ("DEV/ports/1/hw_counters/lifespan", "10"),
            ("DEV/ports/1/hw_counters/out_of_sequence", "0"),
            ("DEV/ports/1/counters/symbol_error", "N/A (no PMA)"),
            ("net/eth2/mtu", "9000"),
        ]);
        let expected = json!([{
            "device": "dev0", "port": 1, "active": true, "driver": "mlx5_core",
            "firmware": "16.35.3502", "board": "MT_0000000080", "pci_id": "15b3:1017",
            "link_layer": "Ethernet", "rate": "25 Gb/sec (1X EDR)", "interface": "eth2",
            "mtu": 9000, "gid_types": ["IB/RoCE v1", "RoCE v2"],
            "flow_control": {"rx_pause": null, "tx_pause": null, "pfc_priorities": null},
            "counters": {"out_of_sequence": 0}, "counts_losses": true, "symptoms": [],
        }]);
        assert_eq!(ports, expected);
    }

    #[test]
    fn finds_the_interface_of_an_infiniband_port() {
        let ports = described(&[
            ("DEV/ports/2/state", "2: INIT"),
            ("DEV/device/net/ib0/dev_port", "0"),
            ("DEV/device/net/ib1/dev_port", "1"),
        ]);
        assert_eq!(ports[0]["interface"], "ib1");
        assert_eq!(ports[0]["active"], false);
        assert_eq!(ports[0]["counts_losses"], false);
    }

    #[test]
    fn a_port_shows_the_counters_of_its_device() {
        let ports = described(&[
            ("DEV/ports/1/state", "4: ACTIVE"),
            ("DEV/hw_counters/ip4RetransSegs", "12"),
        ]);
        assert_eq!(ports[0]["symptoms"][0]["value"], 12);
    }

    #[test]
    fn a_machine_without_rdma_has_no_ports() {
        assert_eq!(described(&[]), json!([]));
    }
}
