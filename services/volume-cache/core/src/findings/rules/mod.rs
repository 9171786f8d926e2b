//! The rules, by the stages of a volume's life.
//!
//! | Stage | Rules |
//! | --- | --- |
//! | Create | `create` |
//! | Provision | `provision`, with `data_source` and `spare_volumes` |
//! | Schedule | `schedule`, `pinned`, `placed` |
//! | Attach, detach | `attaching`, `multi_attach`, `slots`, `failed_node`, `orphans`, `declarations` |
//! | Mount, unmount | `mount`, with `mount_progress`; `unmount` |
//! | Use | `health`, `out_of_service` |
//! | Change | `change` |
//! | Release | `held_claim`, `reclaim` |

pub mod attaching;
pub mod change;
pub mod create;
pub mod data_source;
pub mod declarations;
pub mod drivers;
pub mod failed_node;
pub mod health;
pub mod held_claim;
pub mod mount;
pub mod mount_progress;
pub mod multi_attach;
pub mod orphans;
pub mod out_of_service;
pub mod pinned;
pub mod placed;
pub mod provision;
pub mod reclaim;
pub mod schedule;
pub mod slots;
pub mod spare_volumes;
pub mod subjects;
pub mod unmount;
pub mod volume_on_node;
