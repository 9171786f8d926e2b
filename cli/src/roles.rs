//! `moorage roles`.

use std::io::Write;

use moorage_runtime::access::Right;

fn yaml() -> anyhow::Result<String> {
    Ok(serde_saphyr::to_string_multiple(&Right::ALL.map(Right::cluster_role))?)
}

pub fn print() -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(yaml()?.as_bytes())?)
}

#[cfg(test)]
mod tests {
    use moorage_runtime::access::Permission;

    use super::*;

    #[test]
    fn the_deployed_roles_are_those_of_the_table() {
        let deployed = include_str!("../../deploy/roles.yaml");
        assert_eq!(deployed, yaml().unwrap(), "run `moorage roles > deploy/roles.yaml`");
    }

    #[test]
    fn the_manual_gives_each_roles_rule() {
        let manual = include_str!("../../docs/security.md");
        for right in Right::ALL {
            let Permission { verb, resource, .. } = right.permission();
            let row = format!("| `{}` | `{verb}` `{resource}` |", right.role());
            assert!(manual.contains(&row), "docs/security.md lacks {row}");
        }
    }
}
