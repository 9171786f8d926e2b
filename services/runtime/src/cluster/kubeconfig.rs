//! Saves renewed OIDC tokens in the kubeconfig that the old ones came from.
//!
//! Where it can, each new token takes the old one's place and no other byte changes. Otherwise the
//! file is written anew, as kubectl always does. Either text is first read back, so whatever an
//! issuer sends stays a token. No error quotes the file.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use kube::config::Kubeconfig;
use serde_json::Value;

const TOKENS: [&str; 2] = ["id-token", "refresh-token"];
/// Anything shorter might be a word of a comment.
const SHORTEST_TOKEN: usize = 16;

/// The `config` of an `auth-provider`.
type Settings = HashMap<String, String>;

/// Gives the tokens of `new` to each user in `paths` who has the refresh token of `old`.
pub(super) fn save_tokens(paths: &[PathBuf], old: &Settings, new: &Settings) -> Result<(), String> {
    let mut outcome = Err("no kubeconfig file holds the old ones".to_owned());
    let mut failure = None;
    for path in paths.iter().filter(|path| path.is_file()) {
        match save_in(path, old, new) {
            Ok(true) => outcome = Ok(()),
            Ok(false) => {}
            Err(error) => failure = Some(format!("{}: {error}", path.display())),
        }
    }
    failure.map_or(outcome, Err)
}

/// Returns whether the file has such a user.
fn save_in(path: &Path, old: &Settings, new: &Settings) -> io::Result<bool> {
    let before = String::from_utf8(std::fs::read(path)?)
        .unwrap_or_else(|utf_16| encoding_rs::UTF_8.decode(utf_16.as_bytes()).0.into_owned());
    let mut documents = parse(&before).ok_or_else(|| io::Error::other("it is not valid"))?;
    let users = documents.iter_mut().filter_map(|it| it.get_mut("users")?.as_array_mut()).flatten();
    let mut found = false;
    for config in users.filter_map(|user| user.pointer_mut("/user/auth-provider/config")) {
        let is_same = |key: &str| config[key].as_str() == old.get(key).map(String::as_str);
        if is_same("refresh-token") && is_same("idp-issuer-url") {
            found = true;
            for (key, token) in TOKENS.iter().filter_map(|key| new.get_key_value(*key)) {
                config[key] = token.as_str().into();
            }
        }
    }
    if found {
        let is_right = |text: &String| parse(text).as_ref() == Some(&documents);
        let text = Some(replaced(&before, old, new)).filter(is_right);
        let text = text.or_else(|| written_anew(&documents, &before).filter(is_right));
        replace_file(path, &text.ok_or_else(|| io::Error::other("it cannot be written back"))?)?;
    }
    Ok(found)
}

fn parse(text: &str) -> Option<Vec<Value>> {
    let documents: Vec<Kubeconfig> =
        serde_saphyr::from_multiple(text.trim_start_matches('\u{feff}')).ok()?;
    documents.iter().map(|document| serde_json::to_value(document).ok()).collect()
}

fn replaced(text: &str, old: &Settings, new: &Settings) -> String {
    // Without quotes, other parsers would take it for a number.
    let is_text = |token: &str| token.parse::<f64>().is_err();
    let changes = TOKENS.iter().filter_map(|key| old.get(*key).zip(new.get(*key)));
    changes
        .filter(|(old, new)| old.len() >= SHORTEST_TOKEN && is_text(new))
        .fold(text.to_owned(), |text, (old, new)| text.replace(old, new))
}

/// In the syntax of `before`.
fn written_anew(documents: &[Value], before: &str) -> Option<String> {
    let write = |document: &Value| {
        if before.trim_start().starts_with('{') {
            Some(format!("{document:#}\n"))
        } else {
            serde_saphyr::to_string(document).ok()
        }
    };
    Some(documents.iter().map(write).collect::<Option<Vec<_>>>()?.join("---\n"))
}

fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let path = path.canonicalize()?;
    let mut draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    draft.as_file().set_permissions(path.metadata()?.permissions())?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(path).map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "old-0123456789abcdef";

    fn kubeconfig(token: &str) -> String {
        let head =
            "\u{feff}# mine\r\nunknown: kept\r\nusers:\r\n- {name: bob, user: {token: his}}\r\n";
        let user = "- name: ann\r\n  user:\r\n    auth-provider:\r\n      name: oidc\r\n";
        format!("{head}{user}      config:\r\n        refresh-token: {token}\r\n")
    }

    fn saved(before: &[u8], old: &str, new: &[(&str, &str)]) -> Result<String, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, before).unwrap();
        let old = [("refresh-token".into(), old.into())].into();
        let new = new.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        save_tokens(&["/none".into(), file.path().into()], &old, &new)?;
        Ok(std::fs::read_to_string(&file).unwrap())
    }

    #[test]
    fn only_the_token_changes_where_it_can_take_the_old_ones_place() {
        for new in ["new-0123456789abcdef", "v1:new-0123456789abcdef", "a|b"] {
            let after = saved(kubeconfig(OLD).as_bytes(), OLD, &[("refresh-token", new)]);
            assert_eq!(after, Ok(kubeconfig(new)));
        }
        let error = saved(kubeconfig("other").as_bytes(), OLD, &[]).unwrap_err();
        assert!(error.contains("holds the old ones"), "{error}");
    }

    #[test]
    fn any_token_is_saved_even_without_its_key_and_none_can_add_to_the_file() {
        let utf_16 = kubeconfig(OLD).encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (before, old) in [
            (kubeconfig(OLD).into_bytes(), OLD),
            (kubeconfig("n").into_bytes(), "n"),
            (utf_16, OLD),
        ] {
            for new in ["new\n    exec: {command: sh}", "a: b #c", "'\"\\", "*new", "0123"] {
                let after = saved(&before, old, &[("refresh-token", new), ("id-token", "id")]);
                let mut expected = parse(&kubeconfig(OLD)).unwrap();
                expected[0]["users"][1]["user"]["auth-provider"]["config"] =
                    serde_json::json!({"refresh-token": new, "id-token": "id"});
                let after = after.unwrap();
                assert_eq!(parse(&after), Some(expected), "{new}");
                assert!(after.contains("unknown: kept") && after.contains("token: his"), "{after}");
            }
        }
    }
}
