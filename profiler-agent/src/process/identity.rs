//! The service and container that a process belongs to.

use foldhash::HashMap;
use std::fs::File;
use std::io::Read;
use std::sync::Mutex;

const MAX_CGROUPS: usize = 4096;
const MAX_SERVICE_NAME: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    /// As the process's environment gives it.
    pub service: Option<String>,
    pub container: Option<String>,
    /// As it is until an exec is over.
    pub environment_is_empty: bool,
}

#[derive(Default)]
pub struct Identifier {
    /// By cgroup v2 ID, for processes that are gone before they can be asked.
    by_cgroup: Mutex<HashMap<u64, Identity>>,
}

impl Identifier {
    /// `tasks` are a thread of the process, the process, and its ancestors.
    pub fn identify(&self, tasks: &[u32], cgroup: u64) -> Identity {
        let by_cgroup = || crate::lock(&self.by_cgroup);
        let mut own = tasks.iter().take(2);
        if let Some((identity, unified)) = own.clone().find_map(|task| of_running(*task)) {
            if unified && identity.container.is_some() {
                let mut known = by_cgroup();
                if known.len() >= MAX_CGROUPS {
                    known.clear();
                }
                known.insert(cgroup, identity.clone());
            }
            return identity;
        }
        // Its environment is gone, and was most likely that of an ancestor in the same container.
        let known = by_cgroup().get(&cgroup).cloned();
        let container = match own.find_map(|task| container_of(*task)) {
            Some((container, _)) => container,
            None => known.as_ref().and_then(|known| known.container.clone()),
        };
        let ancestor = tasks.iter().skip(2).find_map(|task| of_running(*task));
        let mut relatives = ancestor.map(|(identity, _)| identity).into_iter().chain(known);
        let service = relatives.find(|other| other.container == container).and_then(|r| r.service);
        Identity { service, container, environment_is_empty: false }
    }
}

/// This is read for every short process, where procfs's parsing would cost more than the reading.
fn read(task: u32, name: &str) -> Option<Vec<u8>> {
    let mut file = File::open(format!("/proc/{task}/{name}")).ok()?;
    let (mut bytes, mut piece) = (Vec::new(), [0; 8192]);
    loop {
        let length = file.read(&mut piece).ok()?;
        bytes.extend(&piece[..length]);
        // These files give all that fits, so no further call has to find their end.
        if length < piece.len() {
            return Some(bytes);
        }
    }
}

/// With whether the cgroup v2 tree alone names the container.
fn of_running(task: u32) -> Option<(Identity, bool)> {
    let environment = read(task, "environ")?;
    if environment.is_empty() {
        // Either it was started without one, or it is exiting.
        std::fs::read_link(format!("/proc/{task}/exe")).ok()?;
    }
    let variable = |name: &[u8]| {
        let mut values = environment.split(|byte| *byte == 0).filter_map(|v| v.strip_prefix(name));
        values.next().map(String::from_utf8_lossy)
    };
    let service = service_name(
        variable(b"OTEL_SERVICE_NAME=").as_deref(),
        variable(b"OTEL_RESOURCE_ATTRIBUTES=").as_deref(),
    );
    let (container, unified) = container_of(task)?;
    Some((Identity { service, container, environment_is_empty: environment.is_empty() }, unified))
}

fn service_name(name: Option<&str>, attributes: Option<&str>) -> Option<String> {
    let given = |name: &String| !name.is_empty();
    let from_attributes = || {
        let pairs = crate::cli::values::pairs(attributes?).flatten();
        pairs.filter(|(key, _)| *key == "service.name").last().map(|(_, value)| value)
    };
    let name = name.map(|name| name.trim().to_owned()).filter(given).or_else(from_attributes);
    name.filter(given).map(|name| name[..name.floor_char_boundary(MAX_SERVICE_NAME)].to_owned())
}

fn container_of(task: u32) -> Option<(Option<String>, bool)> {
    let cgroups = read(task, "cgroup")?;
    let cgroups = String::from_utf8_lossy(&cgroups);
    let found =
        cgroups.lines().rev().find_map(|line| Some((container_id(line)?, line.starts_with("0::"))));
    Some((found.map(|(id, _)| id.to_owned()), found.is_some_and(|(_, unified)| unified)))
}

/// The innermost folder that is named after a container. CRI-O's and Podman's monitor is not in it.
fn container_id(cgroup: &str) -> Option<&str> {
    cgroup.rsplit('/').filter(|folder| !folder.contains("conmon-")).find_map(|folder| {
        let id = folder.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
        (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(id)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn container_ids_are_found_under_both_cgroup_drivers() {
        let id = "0123456789abcdef".repeat(4);
        for path in [
            format!("/docker/{id}"),
            format!("/system.slice/docker-{id}.scope"),
            format!("/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
            format!("/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:{id}"),
            format!("/machine.slice/libpod-{id}.scope/container"),
        ] {
            assert_eq!(container_id(&path), Some(id.as_str()), "{path}");
        }
        assert_eq!(container_id(&format!("/machine.slice/libpod-conmon-{id}.scope")), None);
        assert_eq!(container_id("/system.slice/ssh.service"), None);
    }

    #[test]
    fn the_service_name_wins_over_resource_attributes() {
        let attributes = Some("a=b, service.name = shop%20front");
        assert_eq!(service_name(Some("cart"), attributes).unwrap(), "cart");
        assert_eq!(service_name(Some(""), attributes).unwrap(), "shop front");
        assert_eq!(service_name(None, Some("service.name=")), None);
        assert_eq!(service_name(Some(&"é".repeat(200)), None).unwrap().len(), 254);
    }
}
