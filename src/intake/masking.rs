//! Applies `privacy.ip` to a request's events, once scripts have seen them whole.

use super::Intake;
use crate::beacon::Batch;
use crate::beacon::mask::{self, Mask};
use crate::variables::Censor;

impl Intake {
    /// Masks the events' own address fields, and notes the addresses for the censor of the rest of the request.
    pub(super) fn mask_events(&mut self, mask: Mask) {
        let (Some(rules), true) = (self.read_by, mask != Mask::Full) else { return };
        let found = &mut self.findings.addresses;
        rules.mask_addresses(&mut self.batch, mask, found);
        self.batch.rejections().for_each(|rejection| rejection.edit_raw(|raw| found.extend(mask::addresses(raw))));
    }
}

/// Censors what a batch holds besides its events' own members.
pub fn censor_rest(batch: &mut Batch, censor: &Censor) {
    if censor.mask == Mask::Full {
        return;
    }
    batch.rejections().for_each(|rejection| rejection.edit_raw(|raw| *raw = censor.raw(&raw[..]).into_owned()));
    for extra in batch.events.iter_mut().map(|event| &mut event.extra).chain([&mut batch.extra]) {
        *extra = String::from_utf8_lossy(&censor.text(extra.as_bytes())).into();
    }
}
