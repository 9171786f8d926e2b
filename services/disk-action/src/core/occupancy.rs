//! What is using a disk: HwameiStor's claims, and local PersistentVolumes.
//!
//! A local volume names a host and a path. The path is on a disk if it is the device, one of its
//! links, a partition of either, or lies under one of its mount points. HwameiStor often reports
//! no mount points, and knows nothing of logical volumes, so a path that leads to no disk *may* be
//! on any disk of that node that has partitions or a file system unaccounted for.

use std::collections::HashMap;
use std::path::Path;

use moorage_proto::diskaction::v1::{Warning, WarningReason};

use crate::core::advice::warning;
use crate::core::disk::Disk;

/// How many volumes one warning names.
const NAMED: usize = 5;

/// A local PersistentVolume.
#[derive(Clone, Debug)]
pub struct LocalVolume {
    pub name: String,
    pub path: String,
    /// The host names in its node affinity; none if that goes by other labels.
    pub hosts: Vec<String>,
}

/// The cluster's disks and local volumes, by machine.
pub struct Occupancy<'a> {
    disks: HashMap<&'a str, Vec<&'a Disk>>,
    volumes: HashMap<&'a str, Vec<&'a LocalVolume>>,
    hostless: Vec<&'a LocalVolume>,
}

impl<'a> Occupancy<'a> {
    pub fn new(disks: impl Iterator<Item = &'a Disk>, volumes: &'a [LocalVolume]) -> Self {
        let mut index =
            Self { disks: HashMap::new(), volumes: HashMap::new(), hostless: Vec::new() };
        for disk in disks {
            index.disks.entry(&disk.node).or_default().push(disk);
        }
        for volume in volumes {
            if volume.hosts.is_empty() {
                index.hostless.push(volume);
            }
            for host in &volume.hosts {
                index.volumes.entry(host).or_default().push(volume);
            }
        }
        index
    }

    /// A warning for each kind of thing that uses `disk`.
    pub fn warnings(&self, disk: &Disk) -> Vec<Warning> {
        let on = |host: &str| self.volumes.get(host).into_iter().flatten().copied();
        let (mut held, mut possible) = (Vec::new(), Vec::new());
        for volume in on(&disk.node) {
            match self.reason(disk, &volume.path) {
                Some(WarningReason::HoldsVolume) => held.push(volume),
                Some(_) => possible.push(volume),
                None => {}
            }
        }
        // A node's hostname label can be its name without the domain.
        let by_short_name = disk.node.split_once('.').into_iter().flat_map(|(short, _)| on(short));
        let maybe_here = by_short_name.chain(self.hostless.iter().copied());
        possible.extend(maybe_here.filter(|volume| self.reason(disk, &volume.path).is_some()));

        let claimed = disk.user().map(|user| warning(WarningReason::Claimed, user));
        let held = naming(WarningReason::HoldsVolume, "holds", &held);
        let possible = naming(WarningReason::MayHoldVolume, "may hold", &possible);
        [claimed, held, possible].into_iter().flatten().collect()
    }

    /// How `disk` stands to a path on its node.
    fn reason(&self, disk: &Disk, path: &str) -> Option<WarningReason> {
        let neighbours = self.disks.get(&*disk.node).into_iter().flatten();
        let best = neighbours.filter_map(|neighbour| reach(neighbour, path)).max();
        let unaccounted = if path.starts_with("/dev/") || disk.partitions.is_empty() {
            disk.partitioned
        } else {
            disk.partitions.iter().any(|partition| partition.mount_point.is_empty())
        };
        if best.is_some() && reach(disk, path) == best {
            Some(WarningReason::HoldsVolume)
        } else {
            // Every directory is under `/`, so that mount rules no other disk out.
            (unaccounted && best.is_none_or(|depth| depth <= 1))
                .then_some(WarningReason::MayHoldVolume)
        }
    }
}

/// How many leading components of `path` lead to `disk`, if it does.
fn reach(disk: &Disk, path: &str) -> Option<usize> {
    let depth = |path: &str| Path::new(path).components().count();
    if path.starts_with("/dev/") {
        let mut names = disk.links.iter().map(String::as_str).chain([&*disk.device_path]);
        let found = names.any(|device| is_or_is_partition_of(path, device))
            || disk.partitions.iter().any(|partition| partition.path == path);
        return found.then(|| depth(path));
    }
    let mounts = disk.partitions.iter().map(|partition| partition.mount_point.as_str());
    let above = |mount: &&str| mount.starts_with('/') && Path::new(path).starts_with(mount);
    mounts.filter(above).map(depth).max()
}

fn is_or_is_partition_of(path: &str, device: &str) -> bool {
    // udev appends `-part1`; the kernel `1`, or `p1` to a name that ends in a digit.
    let infix = match device {
        link if link.starts_with("/dev/disk/") => "-part",
        name if name.ends_with(|last: char| last.is_ascii_digit()) => "p",
        _ => "",
    };
    let number = path.strip_prefix(device).and_then(|rest| rest.strip_prefix(infix));
    path == device || number.is_some_and(|number| number.parse::<u16>().is_ok())
}

fn naming(reason: WarningReason, verb: &str, volumes: &[&LocalVolume]) -> Option<Warning> {
    let named = volumes.iter().take(NAMED).map(|one| format!("{} ({})", one.name, one.path));
    let names = named.collect::<Vec<_>>().join(", ");
    let message = match volumes.len() {
        0 => return None,
        1 => format!("{verb} local volume {names}"),
        2..=NAMED => format!("{verb} local volumes {names}"),
        count => format!("{verb} local volumes {names} and {} more", count - NAMED),
    };
    Some(warning(reason, message))
}

#[cfg(test)]
mod tests {
    use WarningReason::{HoldsVolume, MayHoldVolume};

    use super::*;
    use crate::core::disk::Partition;

    fn disk(device: &str, mounts: &[&str]) -> Disk {
        let partition =
            |mount: &&str| Partition { path: String::new(), mount_point: (*mount).into() };
        Disk {
            node: "a.example".into(),
            device_path: device.into(),
            links: vec![device.replace("/dev/", "/dev/disk/by-id/wwn-")],
            partitioned: !mounts.is_empty(),
            partitions: mounts.iter().map(partition).collect(),
            ..Default::default()
        }
    }

    fn assert_warned(path: &str, hosts: &[&str], expected: &[(&str, WarningReason)]) {
        let disks = [
            disk("/dev/sda", &["/"]),
            disk("/dev/sdb", &["/mnt/b"]),
            disk("/dev/sdc", &[""]),
            disk("/dev/sdd", &[]),
            disk("/dev/sdda", &[]),
            disk("/dev/nvme0n1", &[]),
            disk("/dev/nvme0n11", &[]),
        ];
        let hosts = hosts.iter().map(ToString::to_string).collect();
        let volumes = [LocalVolume { name: "pv".into(), path: path.into(), hosts }];
        let occupancy = Occupancy::new(disks.iter(), &volumes);
        let mut warned = Vec::new();
        for disk in &disks {
            let device = disk.device_path.trim_start_matches("/dev/");
            warned.extend(occupancy.warnings(disk).iter().map(|one| (device, one.reason())));
        }
        assert_eq!(warned, expected, "{path}");
    }

    #[test]
    fn devices_links_partitions_and_mount_points_lead_to_one_disk() {
        let cases = [
            ("/dev/sdd", "sdd"),
            ("/dev/sdd2", "sdd"),
            ("/dev/sdda", "sdda"),
            ("/dev/nvme0n1p2", "nvme0n1"),
            ("/dev/nvme0n11", "nvme0n11"),
            ("/dev/disk/by-id/wwn-sdd", "sdd"),
            ("/dev/disk/by-id/wwn-sdd-part1", "sdd"),
            ("/mnt/b", "sdb"),
            ("/mnt/b/data/", "sdb"),
        ];
        for (path, device) in cases {
            assert_warned(path, &["a.example"], &[(device, HoldsVolume)]);
        }
    }

    #[test]
    fn a_path_that_leads_nowhere_certain_may_be_on_any_disk_unaccounted_for() {
        assert_warned("/mnt/bb", &["a.example"], &[("sda", HoldsVolume), ("sdc", MayHoldVolume)]);
        let partitioned = ["sda", "sdb", "sdc"].map(|device| (device, MayHoldVolume));
        assert_warned("/dev/mapper/vg-data", &["a.example"], &partitioned);
    }

    #[test]
    fn a_volume_counts_only_where_its_host_can_be() {
        assert_warned("/dev/sdd", &["b.example"], &[]);
        assert_warned("/dev/sdd", &["a"], &[("sdd", MayHoldVolume)]);
        assert_warned("/dev/sdd", &[], &[("sdd", MayHoldVolume)]);
    }
}
