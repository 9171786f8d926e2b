//! The fencer with the real fence_redfish and fence_ipmilan, against simulated BMCs on loopback.

use std::fs;
use std::net::UdpSocket;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use moorage_e2e::objects::{self, items, text};
use moorage_e2e::{Process, Redfish, Sandbox, Service, fence_agents};
use serde_json::{Value, json};

const WRONG: &str = "Wr0ngPa55";

/// The chassis of the IPMI simulator. The file `power` is its state, and `fault` what it does wrong.
const CHASSIS: &str = r#"cd "$(dirname "$0")"
case "$1 $(cat fault)" in
    "get restarts") echo "power:$(cat power)"; echo 1 > power ;;
    get*) echo "power:$(cat power)" ;;
    "set stays-on") ;;
    set*) echo "$3" > power ;;
esac
"#;

struct Fixture {
    sandbox: Sandbox,
    programs: PathBuf,
}

impl Fixture {
    async fn start() -> Result<Self> {
        let fixture = Self { programs: fence_agents().await?, sandbox: Sandbox::start().await? };
        for name in ["a", "b"] {
            let node = objects::node_with_ready(name, "Unknown", Timestamp::now());
            fixture.sandbox.create(&node).await?;
        }
        fixture.write("password", &format!("{}\r\n", Redfish::PASSWORD))?;
        Ok(fixture)
    }

    fn write(&self, name: &str, text: &str) -> Result<String> {
        let path = self.sandbox.folder().join(name);
        fs::write(&path, text)?;
        Ok(path.display().to_string())
    }

    async fn fencer(&self, target: &Value, timeout: &str) -> Result<Service> {
        let config = self.write("fence.yaml", &json!({"targets": [target]}).to_string())?;
        let args = ["--fence-config", &config, "--fence-timeout", timeout, "--log-level=debug"];
        let authority = self.sandbox.folder().join("bmc-ca.crt").display().to_string();
        let env = [
            ("PATH", &*format!("{}:/usr/bin:/bin", self.programs.display())),
            ("REQUESTS_CA_BUNDLE", &authority),
        ];
        let fencer = self.sandbox.serve_with_env("fencer", &args, &env).await?;
        fencer.ready().await?;
        Ok(fencer)
    }

    /// The state and the message of `node`, from a check that is made now.
    async fn check(&self, fencer: &Service, node: &str) -> Result<String> {
        let args = ["fence-targets", node, "--check", "-ojson", "--server", &fencer.address()];
        let answer: Value = serde_json::from_str(&self.sandbox.moorage(&args).run().await?.stdout)?;
        let target = items(&answer["targets"]).first().context("there is no target")?;
        let state = text(&target["state"]).trim_start_matches("FENCE_TARGET_STATE_");
        Ok(format!("{state} {}", text(&target["message"])).trim().to_owned())
    }

    async fn power_off(&self, fencer: &Service, status: u16, words: &str) -> Result<()> {
        let answer = fencer.power_off(&self.sandbox.get("Node", "a").await?).await?;
        ensure!(answer.0 == status && answer.1.contains(words), "{answer:?}");
        for text in [answer.1, fencer.log()] {
            ensure!(!text.contains("Zq7x") && !text.contains(WRONG), "a password is in {text}");
        }
        Ok(())
    }

    /// A wrong password, and then a BMC that hangs: neither is a proof, and the machine stays on.
    async fn bad_days(&self, fencer: &Service, target: &Value, bmc: &Process) -> Result<()> {
        assert_eq!(self.check(fencer, "a").await?, "ON");
        self.write("password", WRONG)?;
        let checked = self.check(fencer, "a").await?;
        assert!(checked.starts_with("FAILING") && checked.contains("Unable to"), "{checked}");
        self.power_off(fencer, 502, "off: it exited 1").await?;
        self.write("password", Redfish::PASSWORD)?;
        assert_eq!(self.check(fencer, "a").await?, "ON");

        bmc.pause()?;
        let hasty = self.fencer(target, "2s").await?;
        self.power_off(&hasty, 504, "did not end within 2s").await?;
        hasty.terminate().await?;
        bmc.resume()?;
        assert_eq!(self.check(fencer, "a").await?, "ON");
        Ok(())
    }
}

#[tokio::test]
async fn fence_redfish_proves_only_the_right_system_off() -> Result<()> {
    let fixture = Fixture::start().await?;
    let bmc = Redfish::start(&fixture.sandbox, &["a", "b"], None).await?;
    fixture.write("bmc-ca.crt", &bmc.authority)?;
    let mut target = json!({
        "agent": "fence_redfish",
        "options": {
            "ip": bmc.address,
            "username": Redfish::USER,
            "systems_uri": "/redfish/v1/Systems/${node}",
            "ssl_insecure": false,
        },
        "secrets": {"password": "password"},
        "nodes": {"a": {}, "b": {}},
    });
    let fencer = fixture.fencer(&target, "80s").await?;
    fixture.bad_days(&fencer, &target, &bmc.process).await?;

    fixture.write("bmc-ca.crt", &moorage_e2e::Authority::new()?.pem())?;
    fixture.power_off(&fencer, 502, "CERTIFICATE_VERIFY_FAILED").await?;
    fixture.write("bmc-ca.crt", &bmc.authority)?;

    for _ in ["the first call", "its repetition"] {
        fixture.power_off(&fencer, 200, r#""poweredOff":true"#).await?;
    }
    assert_eq!(
        [fixture.check(&fencer, "a").await?, fixture.check(&fencer, "b").await?],
        ["OFF", "ON"]
    );

    target["options"]["system_uri"] = json!("/a/typo");
    let misspelled = fixture.fencer(&target, "80s").await?;
    fixture.power_off(&misspelled, 502, "ignores the option system_uri").await
}

#[tokio::test]
async fn fence_ipmilan_proves_nothing_while_the_machine_stays_on_or_comes_back() -> Result<()> {
    let fixture = Fixture::start().await?;
    // Not one of the sandbox's ports, which it reserves by binding them for UDP.
    let port = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.port();
    let password = Redfish::PASSWORD;
    let chassis = fixture.write("chassis", CHASSIS)?;
    let settings = format!(
        "name \"bmc\"\nset_working_mc 0x20\n\
         startlan 1\naddr 127.0.0.1 {port}\npriv_limit admin\nguid {:032}\nendlan\n\
         chassis_control \"/bin/sh {chassis}\"\n\
         user 2 true \"fencer\" \"{password}\" admin 32 md5\n",
        1
    );
    let board = "mc_setbmc 0x20\nmc_add 0x20 0 no-device-sdrs 1 1 1 0x9f 1 1\nmc_enable 0x20\n";
    let files = [fixture.write("lan.conf", &settings)?, fixture.write("board", board)?];
    let power = fixture.write("power", "1\n")?;
    fixture.write("fault", "")?;
    let simulator = fixture.sandbox.command(fixture.programs.join("ipmi_sim"));
    let simulator = simulator.args(["-n", "-c", &files[0], "-f", &files[1], "-s"]);
    let bmc = simulator.arg(fixture.sandbox.folder()).spawn("ipmi_sim").await?;

    let target = json!({
        "agent": "fence_ipmilan",
        "options": {
            "username": "fencer",
            "lanplus": true,
            "cipher": 3,
            "privlvl": "operator",
            "power_wait": 0,
            "power_timeout": 15,
            "stonith_status_sleep": 0,
            "ipmitool_path": fixture.programs.join("ipmitool"),
        },
        "secrets": {"password": "password"},
        "nodes": {"a": {"ip": "127.0.0.1", "ipport": port}},
    });
    let fencer = fixture.fencer(&target, "80s").await?;
    fixture.bad_days(&fencer, &target, &bmc).await?;

    fixture.write("fault", "stays-on")?;
    fixture.power_off(&fencer, 502, "Timed out waiting to power OFF").await?;
    // The agent sees it off once, and is content. Only the separate status finds it on again.
    fixture.write("fault", "restarts")?;
    fixture.power_off(&fencer, 502, "its status says that the machine is on").await?;
    fixture.write("fault", "")?;
    fixture.power_off(&fencer, 200, r#""poweredOff":true"#).await?;
    assert_eq!(
        (fs::read_to_string(power)?.trim(), &*fixture.check(&fencer, "a").await?),
        ("0", "OFF")
    );
    Ok(())
}
