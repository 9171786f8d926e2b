//! What a fence agent is given, and what its answer means.
//!
//! An agent reads `name=value` lines on standard input. For `status` it exits 0 if the machine is
//! on and 2 if it is off. But 2 is also how Python and many programs end on a wrong argument, so a
//! status counts only where the agent has printed it too.

use std::fmt;

use moorage_model::text::{clip, printable, steers};

use super::target::Target;

const LONGEST_COMPLAINT: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Off,
    Status,
}

impl fmt::Display for Action {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Off { "off" } else { "status" })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Power {
    On,
    Off,
}

/// An option with a credential. It has no `Debug`, so that no log can print it.
pub struct Secret {
    option: String,
    value: String,
}

impl Secret {
    /// From the bytes of a file, without the line ending that an editor or `echo` leaves.
    pub fn new(option: &str, file: &[u8]) -> Result<Self, &'static str> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(file);
        match text.trim_end_matches(['\r', '\n']) {
            _ if malformed => Err("it is not UTF-8 text"),
            "" => Err("it is empty"),
            value if value.contains(steers) => Err("it has a second line or a control character"),
            value => Ok(Self { option: option.into(), value: value.into() }),
        }
    }
}

/// The agent's standard input.
pub fn input(target: &Target, secrets: &[Secret], action: Action) -> String {
    let options = target.options.iter().chain(secrets.iter().map(|it| (&it.option, &it.value)));
    let lines = options.map(|(name, value)| {
        // Agents trim each line, and take one pair of quotes off its value.
        let quote = if value.trim() != value || value.starts_with('"') { "\"" } else { "" };
        format!("{name}={quote}{value}{quote}\n")
    });
    // The action goes first. Without one an agent reboots, as it would on input that was cut short.
    std::iter::once(format!("action={action}\n")).chain(lines).collect()
}

/// How an agent ended.
pub struct Exit {
    /// Absent if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Exit {
    /// The machine's power by the agent's word, or else its complaint without `secrets`.
    pub fn judge(&self, action: Action, secrets: &[Secret]) -> Result<Power, String> {
        // An agent only warns of a misspelled option, which may be the one that names the machine.
        if let Some((_, rest)) = self.stderr.split_once("Parse error: Ignoring ") {
            let option = rest.split(['\'', '=', '\n']).nth(1).unwrap_or_default();
            return Err(format!("it ignores the option {}", tidy(option, secrets)));
        }
        let printed = |status| self.stdout.lines().any(|line| line.trim() == status);
        let ending = match (action, self.code) {
            (Action::Off, Some(0)) => return Ok(Power::Off),
            (Action::Status, Some(0)) if printed("Status: ON") => return Ok(Power::On),
            (Action::Status, Some(2)) if printed("Status: OFF") => return Ok(Power::Off),
            (Action::Status, Some(code @ (0 | 2))) => {
                format!("it exited {code} without that status")
            }
            (_, Some(code)) => format!("it exited {code}"),
            (_, None) => "a signal ended it".into(),
        };
        // The last line says most. Agents log each error twice, and end with a hint at `-h`.
        let lines = self.stdout.lines().chain(self.stderr.lines()).map(str::trim);
        let last = lines.rev().find(|line| !line.is_empty() && !line.contains("use '-h'"));
        let last = last.map(|line| line.split_once(" ERROR: ").map_or(line, |(_, rest)| rest));
        Err(last.map_or(ending.clone(), |line| format!("{ending}: {}", tidy(line, secrets))))
    }
}

/// `text` without `secrets`. Their words go too, since quoting or URL-encoding changes the rest.
fn tidy(text: &str, secrets: &[Secret]) -> String {
    let values = secrets.iter().map(|secret| secret.value.as_str());
    let words = values.clone().flat_map(|value| value.split(|c: char| !c.is_ascii_alphanumeric()));
    let mut hidden: Vec<_> = values.chain(words.filter(|word| word.len() >= 3)).collect();
    hidden.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text = hidden.into_iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"));
    clip(&printable(&text), LONGEST_COMPLAINT).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn exit(code: Option<i32>, stdout: &str, stderr: &str) -> Exit {
        Exit { code, stdout: stdout.into(), stderr: stderr.into() }
    }

    #[test]
    fn a_status_counts_only_when_the_code_and_the_words_agree() {
        let typo = "WARNING:root:Parse error: Ignoring unknown option 'systems_url=/s/1'\n";
        for (code, stdout, stderr, power) in [
            (Some(2), "Status: OFF\n", "", Some(Power::Off)),
            (Some(0), "Status: ON\n", "a warning", Some(Power::On)),
            (Some(2), "", "python3: can't open file", None),
            (Some(2), "Status: ON\n", "", None),
            (Some(0), "Status: OFF\n", "", None),
            (Some(0), "", "", None),
            (Some(1), "Status: OFF\n", "", None),
            (None, "Status: OFF\n", "", None),
            (Some(2), "Status: OFF\n", typo, None),
        ] {
            let judged = exit(code, stdout, stderr).judge(Action::Status, &[]);
            assert_eq!(judged.ok(), power, "{code:?} {stdout:?} {stderr:?}");
        }
        let complaint = exit(Some(0), "", typo).judge(Action::Off, &[]).unwrap_err();
        assert_eq!(complaint, "it ignores the option systems_url");
    }

    #[test]
    fn a_complaint_holds_no_secret_in_any_spelling() {
        let secrets = [Secret::new("password", b"Tr0ub'4dor& xyz\r\n").unwrap()];
        for echo in ["Tr0ub'4dor& xyz", r#"'Tr0ub'"'"'4dor& xyz'"#, "Tr0ub%274dor%26%20xyz"] {
            let stderr = format!("12:00 ERROR: \u{1b}denied {echo}\n\nERROR: Please use '-h'\n");
            let said = exit(Some(1), "", &stderr).judge(Action::Off, &secrets).unwrap_err();
            assert!(said.starts_with(r"it exited 1: \u{1b}denied "), "{said}");
            assert!(!["Tr0ub", "4dor", "xyz"].iter().any(|word| said.contains(word)), "{said}");
        }
    }

    #[test]
    fn a_secret_arrives_whole_and_cannot_add_a_line() {
        let target = Target { agent: String::new(), options: [].into(), secrets: [].into() };
        for (file, line) in [("\u{feff}a=b\r\n", "a=b"), ("a \n", "\"a \""), ("\"a\"", "\"\"a\"\"")]
        {
            let secrets = [Secret::new("password", file.as_bytes()).unwrap()];
            let expected = format!("action=off\npassword={line}\n");
            assert_eq!(input(&target, &secrets, Action::Off), expected);
        }
        for file in ["a\naction=on", "a\raction=on", "a\u{85}b", "a\0b", "\n"] {
            assert!(Secret::new("password", file.as_bytes()).is_err(), "{file:?}");
        }
    }
}
