// SPDX-License-Identifier: GPL-2.0

//! Pacemaker, through its command-line tools. It alone knows the nodes and places the groups.

pub mod status;
pub mod watch;

use anyhow::{bail, Context, Result};
use roxmltree::{Document, Node};
use status::Status;
use std::process::{Command, Output, Stdio};

/// The seconds after which a tool is killed.
const TOOL_TIME: &str = "30";
const NOT_FOUND: i32 = 127;
/// CRM_EX_TIMEOUT
const STILL_BUSY: i32 = 124;
const STATUS_ARGUMENTS: [&str; 3] = [
    "--output-as=xml",
    "--exclude=all",
    "--include=summary,nodes,resources,attributes",
];

fn attempt(program: &str, arguments: &[&str]) -> Result<Output> {
    let output = Command::new("timeout")
        .args(["--signal=KILL", TOOL_TIME, program])
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .with_context(|| format!("cannot run {program}"))?;
    match output.status.code() {
        Some(NOT_FOUND) => bail!("{program} is missing; install Pacemaker and its tools"),
        None => bail!("{program} did not answer in {TOOL_TIME} seconds"),
        _ => Ok(output),
    }
}

fn printed(program: &str, output: &Output) -> Result<String> {
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("{program} failed ({}): {}", output.status, said.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// Returns what the tool prints.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    printed(program, &attempt(program, arguments)?)
}

/// None while the cluster elects its controller.
pub fn status() -> Result<Option<Status>> {
    // If it fails, it says so in XML.
    let output = attempt("crm_mon", &STATUS_ARGUMENTS)?;
    if output.stdout.is_empty() {
        printed("crm_mon", &output)?;
    }
    Status::parse(&String::from_utf8_lossy(&output.stdout))
}

/// Waits a few seconds for the cluster to have nothing left to do, and returns whether it has not.
pub fn has_settled() -> Result<bool> {
    let output = attempt("crm_resource", &["--wait", "--timeout=3s"])?;
    if output.status.code() == Some(STILL_BUSY) {
        return Ok(false);
    }
    printed("crm_resource", &output).map(|_| true)
}

/// The resource that serves a cluster group.
#[derive(Debug, PartialEq)]
pub struct Definition {
    /// As in rsmbd.conf.
    pub group: String,
    pub resource: String,
    /// What moves as a whole: the resource group around it, or else itself.
    pub unit: String,
}

fn children<'a, 'b>(node: Node<'a, 'b>, name: &'a str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.children().filter(move |it| it.has_tag_name(name))
}

/// Those of the resources in `status`, which does not show their parameters.
pub fn definitions(status: &Status) -> Result<Vec<Definition>> {
    parse_definitions(&run("cibadmin", &["--query", "--scope=resources"])?, status)
}

fn parse_definitions(xml: &str, status: &Status) -> Result<Vec<Definition>> {
    let document = Document::parse(xml).context("cannot read cibadmin's output")?;
    let define = |primitive: Node| {
        let resource = primitive.attribute("id")?;
        status.resources.get(resource)?;
        let sets = children(primitive, "instance_attributes");
        let mut parameters = sets.flat_map(|set| children(set, "nvpair"));
        let name = parameters.find(|it| it.attribute("name") == Some("name"))?;
        let around = primitive.parent().filter(|it| it.has_tag_name("group"));
        Some(Definition {
            group: name.attribute("value")?.into(),
            resource: resource.into(),
            unit: around.unwrap_or(primitive).attribute("id")?.into(),
        })
    };
    let all = document.descendants();
    let primitives = all.filter(|it| it.has_tag_name("primitive"));
    Ok(primitives.filter_map(define).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_found_by_the_parameter_of_our_agent() {
        let primitive = |id: &str, name: &str| {
            format!(
                r#"<primitive id="{id}">
                <meta_attributes><nvpair name="name" value="other"/></meta_attributes>
                <instance_attributes><nvpair name="name" value="{name}"/></instance_attributes>
                </primitive>"#
            )
        };
        let (disk, smb) = (primitive("disk", "vms"), primitive("smb", "vms"));
        let xml = format!(r#"<resources><group id="all">{disk}{smb}</group></resources>"#);
        let status = Status::parse(status::SAMPLE).unwrap().unwrap();
        let [group, resource, unit] = ["vms", "smb", "all"].map(String::from);
        let expected = Definition {
            group,
            resource,
            unit,
        };
        assert_eq!(parse_definitions(&xml, &status).unwrap(), [expected]);
    }
}
