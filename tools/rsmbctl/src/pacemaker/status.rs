// SPDX-License-Identifier: GPL-2.0

//! The state of the cluster, from the XML of crm_mon.

use super::children;
use anyhow::{bail, Context, Result};
use roxmltree::{Document, Node as Element};
use std::{collections::BTreeMap, net::IpAddr};

const AGENT: &str = "ocf:rsmbd:group";
/// The attribute in which each node's helper lists the addresses of its witness service.
pub const ADDRESSES: &str = "rsmbd-witness";
pub const MAX_ADDRESSES: usize = 16;

/// One machine of the cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub is_up: bool,
    /// Up, and neither in standby, in maintenance nor shutting down.
    pub takes_groups: bool,
    pub addresses: Vec<IpAddr>,
}

/// The cluster at one moment.
#[derive(Debug)]
pub struct Status {
    pub nodes: Vec<Node>,
    /// The ids of our agent's resources, each with the node that serves it.
    pub resources: BTreeMap<String, Option<String>>,
    /// When the cluster's configuration last changed.
    pub changed: String,
}

fn is(element: Element, attribute: &str) -> bool {
    element.attribute(attribute) == Some("true")
}

fn read_node(element: Element, attributes: Option<Element>) -> Option<Node> {
    let name = element.attribute("name")?;
    let all = attributes.into_iter().flat_map(|it| children(it, "node"));
    let own = all.filter(|it| it.attribute("name") == Some(name));
    let mut own = own.flat_map(|it| children(it, "attribute"));
    let listed = own.find(|it| it.attribute("name") == Some(ADDRESSES));
    let listed = listed.and_then(|it| it.attribute("value")).unwrap_or("");
    let addresses = listed.split(' ').filter_map(|it| it.parse().ok());
    let is_up = is(element, "online") && !is(element, "unclean");
    let hindrances = ["standby", "maintenance", "shutdown", "pending"];
    Some(Node {
        name: name.into(),
        is_up,
        takes_groups: is_up && !hindrances.iter().any(|it| is(element, it)),
        addresses: addresses.take(MAX_ADDRESSES).collect(),
    })
}

/// A resource on a node that has crashed counts as started until that node is fenced. One that
/// is stopping still serves: its clients are sending their cached writes.
fn host(resource: Element, nodes: &[Node]) -> Option<String> {
    let hosts: Vec<_> = children(resource, "node").collect();
    let [host] = hosts[..] else {
        return None;
    };
    let name = host.attribute("name")?;
    let has_failed = is(resource, "failed") && !is(resource, "failure_ignored");
    let is_started =
        matches!(resource.attribute("role"), Some("Started" | "Stopping")) && !has_failed;
    (is_started && nodes.iter().any(|it| it.is_up && it.name == name)).then(|| name.into())
}

impl Status {
    /// None while the cluster elects its controller. Fails if this node cannot know the state.
    pub fn parse(xml: &str) -> Result<Option<Self>> {
        let document = Document::parse(xml.trim()).context("cannot read crm_mon's output")?;
        let find = |name: &str| document.descendants().find(|it| it.has_tag_name(name));
        let controller = find("current_dc").context("Pacemaker is not running on this node")?;
        if !is(controller, "present") {
            return Ok(None);
        }
        if !is(controller, "with_quorum") {
            bail!("this node's part of the cluster has no quorum");
        }
        let attributes = find("node_attributes");
        let nodes = find("nodes").into_iter();
        let nodes = nodes.flat_map(|it| children(it, "node"));
        let nodes: Vec<_> = nodes.filter_map(|it| read_node(it, attributes)).collect();
        let all = document.descendants();
        let ours = all.filter(|it| it.attribute("resource_agent") == Some(AGENT));
        let resources = ours.filter_map(|it| Some((it.attribute("id")?.into(), host(it, &nodes))));
        let changed = find("last_change").and_then(|it| it.attribute("time"));
        Ok(Some(Self {
            resources: resources.collect(),
            changed: changed.unwrap_or_default().into(),
            nodes,
        }))
    }

    pub fn host_of(&self, resource: &str) -> Option<&str> {
        self.resources.get(resource)?.as_deref()
    }
}

#[cfg(test)]
pub const SAMPLE: &str = r#"<pacemaker-result>
  <summary><current_dc present="true" name="a" with_quorum="true"/></summary>
  <nodes>
    <node name="a" online="true" standby="true" unclean="false"/>
    <node name="b" unclean="false" online="true" standby="false"/>
  </nodes>
  <resources><group id="all">
    <resource id="disk" resource_agent="ocf:heartbeat:Filesystem" role="Stopped"/>
    <resource id="smb" resource_agent="ocf:rsmbd:group" role="Started" failed="false">
      <node name="b"/>
    </resource>
  </group></resources>
  <node_attributes>
    <node name="b"><attribute name="rsmbd-witness" value="10.0.0.12 junk fd00::12"/></node>
  </node_attributes>
</pacemaker-result>"#;

#[cfg(test)]
mod tests {
    use super::*;

    fn edited(old: &str, new: &str) -> Result<Option<Status>> {
        assert!(SAMPLE.contains(old));
        Status::parse(&SAMPLE.replace(old, new))
    }

    #[test]
    fn reads_the_nodes_and_our_resources() {
        let status = Status::parse(SAMPLE).unwrap().unwrap();
        assert_eq!(
            (status.resources.len(), status.host_of("smb")),
            (1, Some("b"))
        );
        let [a, b] = &status.nodes[..] else {
            panic!("{status:?}");
        };
        assert!(a.is_up && !a.takes_groups && a.addresses.is_empty() && b.takes_groups);
        assert_eq!(format!("{:?}", b.addresses), "[10.0.0.12, fd00::12]");
    }

    #[test]
    fn only_a_sound_resource_on_a_live_node_is_served() {
        let stopping = edited("Started", "Stopping").unwrap().unwrap();
        assert_eq!(stopping.host_of("smb"), Some("b"));
        for (old, new) in [
            ("Started", "Starting"),
            (r#"failed="false""#, r#"failed="true""#),
            (r#"unclean="false" online"#, r#"unclean="true" online"#),
            (r#"<node name="b"/>"#, r#"<node name="b"/><node name="a"/>"#),
        ] {
            assert_eq!(edited(old, new).unwrap().unwrap().host_of("smb"), None);
        }
    }

    #[test]
    fn a_node_that_cannot_know_says_nothing() {
        assert!(edited(r#"present="true""#, r#"present="false""#).is_ok_and(|it| it.is_none()));
        assert!(edited(r#"quorum="true""#, r#"quorum="false""#).is_err());
        assert!(edited("current_dc", "crm-mon-disconnected").is_err());
        assert!(Status::parse(&SAMPLE[..100]).is_err());
    }
}
