//! The service that a process's environment names.

use super::cgroup::Cgroup;
use crate::limits::Setback;
use foldhash::HashMap;
use std::fs::File;
use std::io::Read;
use std::sync::{LazyLock, Mutex};

const MAX_CONTAINERS: usize = 4096;
const MAX_SERVICE_NAME: usize = 255;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Identity {
    pub service: Option<String>,
    /// As it is until an exec is over.
    pub environment_is_empty: bool,
}

/// For the processes of a container that are gone before they can be asked.
static SERVICES_BY_CONTAINER: LazyLock<Mutex<HashMap<String, String>>> =
    LazyLock::new(Mutex::default);

/// `tasks` are a thread of the process, the process, and its ancestors.
pub fn identify(tasks: &[u32], cgroup: &Cgroup) -> Identity {
    if let Some(identity) = tasks.iter().take(2).find_map(|task| of_running(*task)) {
        return identity.noted_for(cgroup);
    }
    // Its environment is gone, and was most likely that of an ancestor in the same container.
    let container = cgroup.containers.first();
    let shares_container = |task: &&u32| {
        let is_named = |id| Some(String::from_utf8_lossy(&read(**task, "cgroup")?).contains(id));
        container.is_none_or(|id| is_named(id) == Some(true))
    };
    let ancestor = tasks.iter().skip(2).filter(shares_container).find_map(|t| of_running(*t));
    let service = ancestor.and_then(|ancestor| ancestor.service);
    let service = service.or_else(|| crate::lock(&SERVICES_BY_CONTAINER).get(container?).cloned());
    Identity { service, environment_is_empty: false }
}

/// This is read for every short process, where procfs's parsing would cost more than the reading.
fn read(task: u32, name: &str) -> Option<Vec<u8>> {
    let mut file = Setback::check(File::open(format!("/proc/{task}/{name}"))).ok()?;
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

fn of_running(task: u32) -> Option<Identity> {
    let environment = read(task, "environ")?;
    if environment.is_empty() {
        // Either it was started without one, or it is exiting.
        std::fs::read_link(format!("/proc/{task}/exe")).ok()?;
    }
    Some(Identity::of(&environment))
}

impl Identity {
    pub fn of(environment: &[u8]) -> Self {
        let variables = environment.split(|byte| *byte == 0);
        let variables: Vec<_> =
            variables.filter(|variable| variable.starts_with(b"OTEL_")).collect();
        let variable = |name: &[u8]| {
            variables.iter().find_map(|v| v.strip_prefix(name)).map(String::from_utf8_lossy)
        };
        let service = service_name(
            variable(b"OTEL_SERVICE_NAME=").as_deref(),
            variable(b"OTEL_RESOURCE_ATTRIBUTES=").as_deref(),
        );
        Self { service, environment_is_empty: environment.is_empty() }
    }

    /// Keeps its service as that of the cgroup's container, if there is one.
    pub fn noted_for(self, cgroup: &Cgroup) -> Self {
        if let Some((container, service)) = cgroup.containers.first().zip(self.service.as_ref()) {
            let mut known = crate::lock(&SERVICES_BY_CONTAINER);
            if known.len() >= MAX_CONTAINERS {
                known.clear();
            }
            known.insert(container.clone(), service.clone());
        }
        self
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_service_name_wins_over_resource_attributes() {
        let attributes = Some("a=b, service.name = shop%20front");
        assert_eq!(service_name(Some("cart"), attributes).unwrap(), "cart");
        assert_eq!(service_name(Some(""), attributes).unwrap(), "shop front");
        assert_eq!(service_name(None, Some("service.name=")), None);
        assert_eq!(service_name(Some(&"é".repeat(200)), None).unwrap().len(), 254);
    }
}
