//! The reservations of a leader that stops, as the text that its Lease carries.

use std::error::Error;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use moorage_volume_cache_core::placement::HandedOver;

/// An object's annotations may have 256 KiB in all.
const MOST_BYTES: usize = 240 << 10;
/// More than this never fit, so they are not tried.
const MOST_RESERVATIONS: usize = 8192;

/// As many of the first `reservations` as fit. None need no text.
pub fn pack(reservations: &[HandedOver]) -> Option<String> {
    let mut count = reservations.len().min(MOST_RESERVATIONS);
    while count > 0 {
        let mut packer = GzEncoder::new(Vec::new(), Compression::default());
        serde_json::to_writer(&mut packer, &reservations[..count]).ok()?;
        let text = BASE64_STANDARD.encode(packer.finish().ok()?);
        if text.len() <= MOST_BYTES {
            let lost = reservations.len() - count;
            if lost > 0 {
                tracing::warn!(lost, "not every reservation fits in the Lease");
            }
            return Some(text);
        }
        count = (count * MOST_BYTES / text.len()) * 19 / 20;
    }
    None
}

/// The reservations in `text`.
pub fn unpack(text: &str) -> Result<Vec<HandedOver>, Box<dyn Error>> {
    Ok(serde_json::from_reader(GzDecoder::new(&*BASE64_STANDARD.decode(text)?))?)
}

#[cfg(test)]
mod tests {
    use std::hash::BuildHasher;

    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_reservations_are_kept_when_not_all_fit() {
        let hasher = foldhash::quality::FixedState::default();
        let id = |n, salt: u8| [salt, !salt].map(|it| format!("{:016x}", hasher.hash_one((n, it))));
        let one = |n: usize| {
            let [token, uid, claim] = [1, 2, 3].map(|salt| id(n, salt).concat());
            let claims = json!([{"key": format!("shop/data-db-{n}"), "uid": claim}]);
            json!({"token": token, "pod": format!("shop/db-{n}"), "uid": uid, "claims": claims})
        };
        let all: Vec<HandedOver> = serde_json::from_value((0..4000).map(one).collect()).unwrap();
        let kept = unpack(&pack(&all).unwrap()).unwrap();
        assert!((2000..4000).contains(&kept.len()), "{}", kept.len());
        assert_eq!(json!(kept), json!(all[..kept.len()]));
        assert_eq!(pack(&[]), None);
    }
}
