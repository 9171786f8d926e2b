//! The names that release 0.1.0 gave to items that have since been renamed.

use crate::fixtures::proxy::Proxy;
#[doc(hidden)]
pub use crate::{fixtures::proxy::ProxyFault as Trouble, wait::WAIT_TIMEOUT as PATIENCE};

impl Proxy {
    #[doc(hidden)]
    pub fn mend(&self) {
        self.heal();
    }
}
