//! LocalDiskAction manifests, in YAML or JSON: single, in several documents, or in a List.
//!
//! A rule's conditions are ANDed, so one that is dropped makes the rule match *more*. A field that
//! is misspelt, misplaced, repeated or left without a value is therefore an error.

use anyhow::{Context, anyhow, bail, ensure};
use moorage_model::quantity;
use moorage_proto::diskaction::v1::Rule;
use serde_json::value::RawValue;
use serde_json::{Map, Value};

const KIND: &str = "LocalDiskAction";

/// What a file holds.
#[derive(Debug, Default)]
pub struct RuleFile {
    pub rules: Vec<Rule>,
    /// What its author should know, though it could be read.
    pub notes: Vec<String>,
}

impl RuleFile {
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let mut file = Self::default();
        for (index, document) in documents(text)?.iter().enumerate() {
            file.take(document).with_context(|| format!("document {}", index + 1))?;
        }
        ensure!(!file.rules.is_empty(), "it holds no {KIND}");
        Ok(file)
    }

    fn take(&mut self, object: &Value) -> anyhow::Result<()> {
        match (object, object["kind"].as_str()) {
            (Value::Null, _) => {}
            (Value::Array(items), _) => items.iter().try_for_each(|item| self.take(item))?,
            (_, Some("List" | "LocalDiskActionList")) => self.take(&object["items"])?,
            (_, Some(KIND)) => {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                let rule = self.rule(name, object).with_context(|| format!("{KIND} {name:?}"))?;
                self.rules.push(rule);
            }
            (_, Some(other)) if object["spec"]["action"] == "reserve" => {
                bail!("it looks like a rule, but its kind is {other:?}, not {KIND}")
            }
            (_, Some(other)) => self.notes.push(format!("skipped a {other}, which is no {KIND}")),
            (_, None) => bail!("it has no kind; a rule has `kind: {KIND}`"),
        }
        Ok(())
    }

    fn rule(&mut self, name: &str, object: &Value) -> anyhow::Result<Rule> {
        fields(object, "the object", &["apiVersion", "kind", "metadata", "spec", "status"])?;
        fields(&object["spec"], "spec", &["action", "rule"])?;
        let action = &object["spec"]["action"];
        ensure!(action == "reserve", "spec.action is {action}, and must be \"reserve\"");
        let known = ["devicePath", "minCapacity", "maxCapacity"];
        let conditions = fields(&object["spec"]["rule"], "spec.rule", &known)?;

        let device_path = match conditions.get("devicePath") {
            None => String::new(),
            Some(Value::String(pattern)) => pattern.clone(),
            Some(other) => bail!("spec.rule.devicePath is {other}, and must be text in quotes"),
        };
        Ok(Rule {
            name: name.to_owned(),
            min_capacity: self.capacity(conditions, "minCapacity")?,
            max_capacity: self.capacity(conditions, "maxCapacity")?,
            device_path,
        })
    }

    fn capacity(&mut self, conditions: &Map<String, Value>, field: &str) -> anyhow::Result<i64> {
        let text = match conditions.get(field) {
            None => return Ok(0),
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            Some(other) => bail!("spec.rule.{field} is {other}, and must be a size"),
        };
        let bytes = size(&text).with_context(|| format!("spec.rule.{field}"))?;
        if conditions[field].as_i64().is_none() {
            self.notes.push(format!(
                "the cluster takes only whole bytes: before you apply this, write {field}: {bytes} \
                 for {text}"
            ));
        }
        Ok(bytes)
    }
}

/// A quantity in bytes. To Kubernetes `100m` is a tenth of a byte, which nobody means.
pub fn size(text: &str) -> anyhow::Result<i64> {
    let bytes = quantity::parse(text)?;
    anyhow::ensure!(
        !text.ends_with(['m', 'u', 'n']),
        "{text:?} counts fractions of a byte; write M or Mi"
    );
    Ok(bytes)
}

/// The members of the mapping at `place`, all of which must be `known`.
fn fields<'a>(
    value: &'a Value,
    place: &str,
    known: &[&str],
) -> anyhow::Result<&'a Map<String, Value>> {
    let members = value.as_object().with_context(|| format!("{place} is missing or no mapping"))?;
    if let Some(unknown) = members.keys().find(|key| !known.contains(&key.as_str())) {
        bail!("{place} has the unknown field {unknown:?}; its fields are {}", known.join(", "));
    }
    Ok(members)
}

fn documents(text: &str) -> anyhow::Result<Vec<Value>> {
    // JSON values may follow one another with no `---`, as jq prints them. Each still goes through
    // the YAML parser, which refuses a repeated key.
    let json: Result<Vec<&RawValue>, _> =
        serde_json::Deserializer::from_str(text).into_iter().collect();
    let parsed = match json {
        Ok(values) => values.iter().map(|value| serde_saphyr::from_str(value.get())).collect(),
        Err(_) => serde_saphyr::from_multiple(text),
    };
    parsed.map_err(|error| anyhow!("it is not valid YAML or JSON: {}", error.without_snippet()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn manifest(rule: &str) -> String {
        format!("kind: {KIND}\nmetadata: {{name: r}}\nspec:\n  action: reserve\n  rule:\n{rule}\n")
    }

    #[test]
    fn documents_lists_and_json_streams_give_the_same_rules() {
        let yaml = manifest("    devicePath: /dev/rbd*\n    maxCapacity: 9007199254740993");
        let object: Value = serde_saphyr::from_str(&yaml).unwrap();
        let forms = [
            format!("# two\n---\n{yaml}---\n---\n{yaml}...\n"),
            format!("{object}\n{object:#}").replace("  ", "\t").replace('/', r"\/"),
            json!([object, object]).to_string(),
            json!({"kind": "List", "note": "SHIP", "items": [object, object]})
                .to_string()
                .replace("SHIP", r"\ud83d\udea2"),
        ];
        let rule = Rule {
            name: "r".into(),
            min_capacity: 0,
            max_capacity: (1 << 53) + 1,
            device_path: "/dev/rbd*".into(),
        };
        for form in forms {
            let file = RuleFile::parse(&form).unwrap();
            assert_eq!((file.rules, file.notes), (vec![rule.clone(); 2], vec![]), "{form}");
        }
    }

    #[test]
    fn a_size_with_a_unit_and_a_foreign_object_are_read_with_a_note() {
        let file = RuleFile::parse(&(manifest("    minCapacity: 1Gi") + "---\nkind: Pod")).unwrap();
        assert_eq!(file.rules[0].min_capacity, 1 << 30);
        assert!(file.notes[0].contains("write minCapacity: 1073741824 for 1Gi"));
        assert!(file.notes[1].contains("skipped a Pod"));
    }

    #[test]
    fn a_slip_that_would_widen_the_rule_is_an_error() {
        let cases = [
            ("    devicepath: /dev/sda", "unknown field \"devicepath\""),
            ("  devicePath: /dev/sda", "spec has the unknown field \"devicePath\""),
            ("devicePath: /dev/sda", "the object has the unknown field"),
            ("    devicePath:", "devicePath is null"),
            ("    devicePath: [a, b]", "must be text"),
            ("    minCapacity:", "minCapacity is null"),
            ("    minCapacity: 10GB", "\"GB\" is not a unit"),
            ("    maxCapacity: 2", "maxCapacity"),
            ("    devicePath: *", "not valid YAML"),
        ];
        for (line, cause) in cases {
            let error = RuleFile::parse(&manifest(&format!("    maxCapacity: 1\n{line}")));
            let error = format!("{:#}", error.unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_file_without_a_rule_says_so() {
        let cases = [
            ("", "holds no LocalDiskAction"),
            ("just words", "it has no kind"),
            ("{kind: localdiskaction, spec: {action: reserve}}", "looks like a rule"),
            ("kind: LocalDiskAction", "spec is missing"),
            ("{kind: LocalDiskAction, spec: {action: wipe}}", "spec.action is \"wipe\""),
            (r#"{"kind": "a", "kind": "b"}"#, "duplicate"),
        ];
        for (text, cause) in cases {
            let error = format!("{:#}", RuleFile::parse(text).unwrap_err());
            assert!(error.contains(cause), "{error}");
        }
    }
}
