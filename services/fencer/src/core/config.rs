//! The configuration: which agent, with which options, reaches each node's machine.
//!
//! A node that is listed by name takes nothing from its Node. A pattern takes pieces of the
//! providerID, which a kubelet writes: so those can only choose a machine, never where the
//! credentials are sent, and hold nothing but the characters of a name.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use moorage_model::Name;
use moorage_model::text::{quoted, steers};
use regex::{Captures, Regex};
use serde::Deserialize;

use super::target::{SELECTORS, Target};

static PLACEHOLDER: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\$\{([^}]*)\}").expect("the pattern is valid"));

/// Older names that the agents still take.
const ALIASES: [(&str, &str); 4] =
    [("ipaddr", "ip"), ("port", "plug"), ("login", "username"), ("passwd", "password")];
/// How the names of options that hold credentials end.
const CREDENTIALS: [&str; 6] = ["password", "passwd", "secret", "secret_key", "token", "_kg"];

type Options = BTreeMap<String, String>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    targets: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Group {
    agent: String,
    #[serde(default)]
    options: Options,
    #[serde(default)]
    secrets: Options,
    #[serde(default)]
    nodes: BTreeMap<String, Option<Options>>,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
}

/// What is wrong with the file. It never quotes an option's value.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("it is not UTF-8 text")]
    NotText,
    #[error("{0}")]
    Syntax(String),
    #[error("it has no targets")]
    Empty,
    #[error("targets[{0}]: {1}")]
    Group(usize, String),
}

#[derive(Default)]
pub struct Config {
    by_name: BTreeMap<Name, Target>,
    /// Each with a target whose options still have their placeholders.
    patterns: Vec<(Regex, Target)>,
}

impl Config {
    /// Secrets' files are found from `folder`.
    pub fn parse(bytes: &[u8], folder: &Path) -> Result<Self, ConfigError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            return Err(ConfigError::NotText);
        }
        // A snippet of the file could show a password that was put there by mistake.
        let file: File = serde_saphyr::from_str(&text)
            .map_err(|error| ConfigError::Syntax(error.without_snippet().to_string()))?;
        if file.targets.is_empty() {
            return Err(ConfigError::Empty);
        }
        let mut config = Self::default();
        for (index, group) in file.targets.iter().enumerate() {
            config.add(group, folder).map_err(|why| ConfigError::Group(index, why))?;
        }
        Ok(config)
    }

    fn add(&mut self, group: &Group, folder: &Path) -> Result<(), String> {
        if !group
            .agent
            .rsplit('/')
            .next()
            .is_some_and(|name| name.starts_with("fence_") && is_name(name))
        {
            return Err(format!(
                "{} is not a fence agent, such as fence_redfish",
                quoted(&group.agent)
            ));
        }
        match (&group.provider_id, group.nodes.is_empty()) {
            (Some(pattern), true) => self.patterns.push(group.pattern(pattern, folder)?),
            (None, false) => {}
            _ => return Err("give either nodes or providerID".into()),
        }
        for (node, own) in &group.nodes {
            let target = group.target(own.as_ref(), folder, |_, placeholder| match placeholder {
                "node" => Ok(node.clone()),
                _ => Err("only ${node} can be filled in for listed nodes".into()),
            });
            let problem = match target {
                _ if !is_name(node) => "it is not a node's name".into(),
                Err(why) => why,
                Ok(target) => match self.by_name.insert(Name::new(node), target) {
                    Some(_) => "it is listed twice".into(),
                    None => continue,
                },
            };
            return Err(format!("node {}: {problem}", quoted(node)));
        }
        Ok(())
    }

    /// The nodes that are listed by name.
    pub fn nodes(&self) -> impl Iterator<Item = &Name> {
        self.by_name.keys()
    }

    /// The node's own target, or else that of the first pattern that matches. An error says why
    /// there is none.
    pub fn target(&self, node: &str, provider_id: &str) -> Result<Target, String> {
        if let Some(target) = self.by_name.get(node) {
            return Ok(target.clone());
        }
        let mut patterns = self.patterns.iter();
        let found = patterns.find_map(|(pattern, it)| Some((pattern.captures(provider_id)?, it)));
        let Some((pieces, template)) = found else {
            return Err(format!(
                "it is not listed, and no pattern matches its providerID {}",
                quoted(provider_id)
            ));
        };
        let mut target = template.clone();
        for value in target.options.values_mut() {
            *value = fill(value, |placeholder| {
                let piece = pieces.name(placeholder).map_or("", |piece| piece.as_str());
                is_name(piece).then(|| piece.to_owned()).ok_or_else(|| {
                    format!(
                        "its providerID gives {} for {placeholder}, which is not a name",
                        quoted(piece)
                    )
                })
            })?;
        }
        Ok(target)
    }
}

impl Group {
    fn pattern(&self, pattern: &str, folder: &Path) -> Result<(Regex, Target), String> {
        // Alone first, so that a stray parenthesis cannot undo the anchors.
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let whole = whole.map_err(|error| format!("providerID: {error}"))?;
        let target = self.target(None, folder, |option, placeholder| {
            if option != "plug" && !SELECTORS.contains(&option) {
                Err(format!("the providerID can fill in only plug, {}", SELECTORS.join(", ")))
            } else if whole.capture_names().any(|name| name == Some(placeholder)) {
                Ok(format!("${{{placeholder}}}"))
            } else {
                Err(format!("providerID has no group (?<{placeholder}>...)"))
            }
        })?;
        if !target.options.values().any(|value| PLACEHOLDER.is_match(value)) {
            return Err(
                "no option takes a ${group} of providerID, so all nodes would share one machine"
                    .into(),
            );
        }
        Ok((whole, target))
    }

    /// The target with a node's `own` options. `lookup` gets an option and a placeholder in it.
    fn target(
        &self,
        own: Option<&Options>,
        folder: &Path,
        lookup: impl Fn(&str, &str) -> Result<String, String>,
    ) -> Result<Target, String> {
        let entry = |name: &str, value: &str, secret: bool| {
            let checked = option_name(name).and_then(|name| {
                if value.contains(steers) {
                    return Err("its value has a line break or another control character".into());
                }
                if !secret && CREDENTIALS.iter().any(|end| name.ends_with(end)) {
                    return Err("put it in a file, and name that under secrets".into());
                }
                let value = fill(value, |it| lookup(if secret { "" } else { &name }, it))?;
                Ok((name, value))
            });
            checked.map_err(|why| format!("option {}: {why}", quoted(name)))
        };
        let (mut options, mut secrets) = (Options::new(), BTreeMap::new());
        for (name, value) in self.options.iter().chain(own.into_iter().flatten()) {
            options.extend([entry(name, value, false)?]);
        }
        // Agents take a switch that is present as on, whatever its value.
        options.retain(|_, value| !value.eq_ignore_ascii_case("false"));
        options
            .values_mut()
            .filter(|it| it.eq_ignore_ascii_case("true"))
            .for_each(|it| *it = "1".into());
        for (name, file) in &self.secrets {
            let (name, file) = entry(name, file, true)?;
            if options.contains_key(&name) {
                return Err(format!("option {name} is given both as a value and under secrets"));
            }
            secrets.insert(name, folder.join(file));
        }
        Ok(Target { agent: self.agent.clone(), options, secrets })
    }
}

/// The option's usual name, unless it must not be set.
fn option_name(given: &str) -> Result<String, String> {
    let name = given.replace('-', "_");
    let name = ALIASES.iter().find(|(old, _)| *old == name).map_or(&*name, |(_, new)| new);
    Err(match name {
        _ if !is_name(name) => "it is not an option's name",
        "action" | "option" => "the fencer sets the action",
        "missing_as_off" => "a machine that is not found would count as off",
        "plug_separator" => "separate plugs with commas",
        _ if name.contains("verbose") || name.contains("debug") => "it could print credentials",
        _ if name.ends_with("_script") || name.starts_with("runon") => "it is run by a shell",
        _ => return Ok(name.to_owned()),
    }
    .into())
}

fn is_name(text: &str) -> bool {
    text.len() <= 253
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn fill(text: &str, lookup: impl Fn(&str) -> Result<String, String>) -> Result<String, String> {
    let mut failure = None;
    let filled = PLACEHOLDER.replace_all(text, |found: &Captures| {
        lookup(&found[1]).map_err(|why| failure = Some(why)).unwrap_or_default()
    });
    failure.map_or_else(|| Ok(filled.into_owned()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str = "
targets:
  - agent: fence_apc
    options: {ipaddr: '${node}-pdu', ssl-insecure: false, ssh: true, plug: 1}
    secrets: {passwd: 'pdu-${node}'}
    nodes:
      n1: {plug: 007}
      n2:
  - agent: fence_aws
    providerID: 'aws:///(?<region>.+)[a-z]/(?<id>[^/]*)'
    options: {region: '${region}', plug: '${id}'}
";

    fn parse(bytes: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
        Config::parse(bytes.as_ref(), Path::new("/etc"))
    }

    fn options(node: &str, provider_id: &str) -> Result<String, String> {
        let target = parse(FILE).unwrap().target(node, provider_id)?;
        Ok(target.options.iter().map(|(name, value)| format!("{name}={value} ")).collect())
    }

    #[test]
    fn a_listed_node_takes_nothing_from_its_provider_id_however_the_file_was_saved() {
        assert_eq!(options("n1", "aws:///eu-west-1a/i-1").unwrap(), "ip=n1-pdu plug=007 ssh=1 ");
        assert_eq!(options("n2", "").unwrap(), "ip=n2-pdu plug=1 ssh=1 ");
        let plain = parse(FILE).unwrap().target("n1", "").unwrap();
        assert_eq!(plain.secrets["password"], Path::new("/etc/pdu-n1"));
        let windows = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let wide = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [windows.into_bytes(), wide] {
            assert_eq!(parse(bytes).unwrap().target("n1", "").unwrap(), plain);
        }
    }

    #[test]
    fn a_provider_id_can_only_name_one_machine() {
        assert_eq!(options("n3", "aws:///eu-west-1a/i-1").unwrap(), "plug=i-1 region=eu-west-1 ");
        for id in ["i-1\naction=on", "i-1,i-2", "", "-h", "$(id)", "${region}", "..", "i-1/more"] {
            assert!(options("n3", &format!("aws:///eu-west-1a/{id}")).is_err(), "{id:?}");
        }
        assert!(options("n3", "xaws:///eu-west-1a/i-1").unwrap_err().contains("no pattern"));
    }

    #[test]
    fn a_mistake_is_named_and_no_value_is_shown() {
        for (group, complaint) in [
            ("nodes: {a: {password: hunter2}}", "under secrets"),
            ("nodes: {a: {passwd: hunter2}}, option: {}", "unknown field"),
            (r#"nodes: {a: {ip: "hunter2\naction=on"}}"#, "line break"),
            (r#"nodes: {a: {"ip=x\naction": on}}"#, "not an option's name"),
            ("nodes: {a: {action: reboot}}", "sets the action"),
            ("nodes: {a: {missing-as-off: 1}}", "count as off"),
            ("nodes: {a: {password_script: hunter2}}", "shell"),
            ("nodes: {a: {verbose: 1}}", "credentials"),
            ("nodes: {a: {ip: '${id}'}}", "only ${node}"),
            ("nodes: {a: {ip: x}}, secrets: {ipaddr: y}", "both"),
            ("nodes: {'a b': {}}", "not a node's name"),
            ("nodes: {a: {}, a: {}}", "duplicate"),
            ("nodes: {a: {}}}, {agent: fence_b, nodes: {a: {}}", "listed twice"),
            ("nodes: {a: {}}}, {agent: /bin/sh, nodes: {b: {}}", "not a fence agent"),
            ("nodes: {a: {}}, providerID: x", "either"),
            ("options: {}", "either"),
            ("providerID: 'a)|(b'", "providerID:"),
            ("providerID: '(?<id>.+)', options: {plug: x}", "share one machine"),
            ("providerID: '(?<id>.+)', options: {plug: '${vm}'}", "no group"),
            ("providerID: '(?<id>.+)', options: {ipaddr: '${id}'}", "only plug"),
            ("providerID: '(?<id>.+)', secrets: {plug: '${id}'}", "only plug"),
        ] {
            let error = parse(format!("targets: [{{agent: fence_a, {group}}}]")).err().unwrap();
            let error = error.to_string();
            assert!(error.contains(complaint) && !error.contains("hunter2"), "{group}: {error}");
        }
        assert!(matches!(parse("targets: []"), Err(ConfigError::Empty)));
        assert!(matches!(parse(b"targets: \xe9"), Err(ConfigError::NotText)));
    }
}
