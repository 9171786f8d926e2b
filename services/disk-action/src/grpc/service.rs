//! DiskActionService.

use std::sync::Arc;

use moorage_model::Name;
use moorage_proto::diskaction::v1 as api;
use moorage_proto::diskaction::v1::disk_action_service_server::DiskActionService;
use moorage_proto::time;
use moorage_runtime::Peer;
use moorage_runtime::paging::Page;
use moorage_runtime::status::invalid;
use tonic::{Request, Response, Status};

use crate::controller::state::State;
use crate::core::advice;
use crate::core::disk::Disk;
use crate::core::inventory::Inventory;
use crate::core::occupancy::Occupancy;
use crate::core::rule::{Conditions, Rule};
use crate::grpc::volumes::LocalVolumes;

const MOST_RULES: usize = 256;
/// Keeps the reports, which every page repeats, well under the size of a message.
const LONGEST_TEXT: usize = 2048;

pub struct Service {
    pub state: Arc<State>,
    pub volume_cache: Peer,
}

#[tonic::async_trait]
impl DiskActionService for Service {
    async fn list_disks(
        &self,
        request: Request<api::ListDisksRequest>,
    ) -> Result<Response<api::ListDisksResponse>, Status> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let inventory = &self.state.model.lock().inventory;
        let rest = inventory.disks.range::<str, _>(page.range());
        let wanted = rest.filter(|(_, disk)| request.node.is_empty() || *disk.node == request.node);
        let (disks, next_page_token) =
            page.fill(wanted.map(|(name, disk)| (name.as_str(), describe(inventory, disk))));
        Ok(Response::new(api::ListDisksResponse {
            disks,
            next_page_token,
            stale: self.state.readiness.staleness(),
            missing_crds: self.state.missing_crds(),
        }))
    }

    async fn list_rules(
        &self,
        request: Request<api::ListRulesRequest>,
    ) -> Result<Response<api::ListRulesResponse>, Status> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let inventory = &self.state.model.lock().inventory;
        let reports = inventory.actions.range::<str, _>(page.range()).map(|(name, action)| {
            let latest_matched = action.latest.iter().map(Name::to_string).collect();
            let report = report(inventory, name, &action.rule);
            (name.as_str(), api::RuleReport { latest_matched, ..report })
        });
        let (rules, next_page_token) = page.fill(reports);
        Ok(Response::new(api::ListRulesResponse {
            rules,
            next_page_token,
            stale: self.state.readiness.staleness(),
            missing_crds: self.state.missing_crds(),
        }))
    }

    async fn preview_rules(
        &self,
        request: Request<api::PreviewRulesRequest>,
    ) -> Result<Response<api::PreviewRulesResponse>, Status> {
        let request = request.into_inner();
        let page = Page::parse(request.page_size, &request.page_token)?;
        let rules = compile(request.rules)?;
        let LocalVolumes { volumes, gap } = LocalVolumes::fetch(&self.volume_cache).await;

        let inventory = &self.state.model.lock().inventory;
        let occupancy = Occupancy::new(inventory.disks.values(), &volumes);
        let matches = inventory.disks.range::<str, _>(page.range()).filter_map(|(name, disk)| {
            let matching = rules.iter().filter(|(_, rule)| rule.matches(disk));
            let found = api::Match {
                rule: matching.map(|(name, _)| name).min()?.clone(),
                disk: Some(describe(inventory, disk)),
                warnings: occupancy.warnings(disk),
            };
            Some((name.as_str(), found))
        });
        let (matches, next_page_token) = page.fill(matches);
        Ok(Response::new(api::PreviewRulesResponse {
            rules: rules.iter().map(|(name, rule)| report(inventory, name, rule)).collect(),
            matches,
            next_page_token,
            stale: self.state.readiness.staleness(),
            missing_crds: self.state.missing_crds(),
            unchecked: gap.unwrap_or_default(),
        }))
    }
}

fn compile(rules: Vec<api::Rule>) -> Result<Vec<(String, Rule)>, Status> {
    if !(1..=MOST_RULES).contains(&rules.len()) {
        return Err(invalid("rules", format!("must hold from 1 to {MOST_RULES} rules")));
    }
    let compiled = rules.into_iter().enumerate().map(|(index, rule)| {
        let api::Rule { name, min_capacity, max_capacity, device_path } = rule;
        if name.len() + device_path.len() > LONGEST_TEXT {
            let problem = format!("has over {LONGEST_TEXT} bytes of name and device_path");
            return Err(invalid(&format!("rules[{index}]"), problem));
        }
        Ok((name, Rule::new(Conditions { min_capacity, max_capacity, device_path })))
    });
    compiled.collect()
}

fn describe(inventory: &Inventory, disk: &Disk) -> api::Disk {
    let text = |name: Option<&Name>| name.map(Name::to_string).unwrap_or_default();
    let reservation = disk.reservation.as_ref().filter(|_| disk.reserved);
    api::Disk {
        name: disk.identity.name.to_string(),
        node: disk.node.to_string(),
        device_path: disk.device_path.to_string(),
        capacity: disk.capacity,
        claim_state: disk.claim_state.to_string(),
        claim: text(disk.claim.as_ref()),
        owner: text(disk.owner.as_ref()),
        reserved: disk.reserved,
        reserved_by: text(reservation.map(|reservation| &reservation.rule)),
        reserve_time: reservation.map(|reservation| time::timestamp(reservation.time)),
        pending_rule: text(inventory.reserver(disk).map(|action| &action.identity.name)),
    }
}

fn report(inventory: &Inventory, name: &str, rule: &Rule) -> api::RuleReport {
    let Conditions { min_capacity, max_capacity, device_path } = rule.conditions().clone();
    let (mut matched, mut unreserved) = (0, 0);
    for disk in inventory.disks.values().filter(|disk| rule.matches(disk)) {
        matched += 1;
        unreserved += i32::from(!disk.reserved);
    }
    api::RuleReport {
        rule: Some(api::Rule { name: name.into(), min_capacity, max_capacity, device_path }),
        summary: rule.summary(),
        matched,
        unreserved,
        warnings: advice::warnings(rule, inventory.disks.values()),
        latest_matched: Vec::new(),
    }
}
