//! The name node's word to data nodes that the bearer may read or write one block. So a data node
//! needs no accounts, and never sees a user's credential.
//!
//! ```text
//! in Base64: when it runs out │ a digest of what it allows │ HMAC of both, by the workers' token
//! ```

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use ring::digest::{SHA256, digest};
use ring::hmac;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::ids::{BlockId, wall_clock_ms};
use crate::names::Block;
use crate::protocol::Address;

const HOUR_MS: u64 = 3600 * 1000;
const DIGEST_BYTES: usize = 16;

#[derive(Serialize)]
pub(crate) enum Act<'a> {
    Read(BlockId),
    /// It names the pipeline, because each node presents the workers' token to the next.
    Write(Block, &'a [Address]),
}

/// What a data node's caller may do.
#[derive(Clone)]
pub(crate) enum Allowed {
    Anything,
    Only([u8; DIGEST_BYTES]),
}

pub(crate) struct Signer(hmac::Key);

impl Act<'_> {
    fn digest(&self) -> [u8; DIGEST_BYTES] {
        let digest = digest(&SHA256, &postcard::to_stdvec(self).expect("an act has a known length"));
        *digest.as_ref().first_chunk().expect("SHA-256 is longer")
    }
}

impl Allowed {
    pub fn check(&self, act: Act<'_>) -> Result<()> {
        match self {
            Allowed::Only(digest) if *digest != act.digest() => {
                Err(Error::Denied("the permit is for another block".into()))
            }
            _ => Ok(()),
        }
    }
}

impl Signer {
    pub fn new(worker_token: &str) -> Signer {
        Signer(hmac::Key::new(hmac::HMAC_SHA256, worker_token.as_bytes()))
    }

    /// One to read lasts as long as a large download may. Blocks never change, so it gives nothing
    /// that its bearer could not have copied at once.
    pub fn sign(&self, act: Act<'_>) -> String {
        let hours = if let Act::Read(_) = act { 24 } else { 1 };
        let claim = [&(wall_clock_ms() + hours * HOUR_MS).to_be_bytes()[..], &act.digest()].concat();
        BASE64_URL_SAFE_NO_PAD.encode([&claim, hmac::sign(&self.0, &claim).as_ref()].concat())
    }

    pub fn verify(&self, permit: &str, now_ms: u64) -> Option<Allowed> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(permit).ok()?;
        let (claim, tag) = bytes.split_at_checked(8 + DIGEST_BYTES)?;
        hmac::verify(&self.0, claim, tag).ok()?;
        (now_ms < u64::from_be_bytes(*claim.first_chunk()?)).then_some(Allowed::Only(*claim.last_chunk()?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::LeaseId;

    #[test]
    fn a_permit_is_for_one_act_in_one_cluster_for_a_while() {
        let [one, other] = [1, 2].map(|serial| BlockId { lease: LeaseId(1), serial });
        let (signer, now) = (Signer::new("token"), wall_clock_ms());
        let permit = signer.sign(Act::Read(one));
        let allowed = signer.verify(&permit, now).unwrap();
        assert!(allowed.check(Act::Read(one)).is_ok() && allowed.check(Act::Read(other)).is_err());
        assert!(allowed.check(Act::Write(Block { id: one, len: 1 }, &[])).is_err());
        assert!(signer.verify(&permit, now + 25 * HOUR_MS).is_none());
        assert!(Signer::new("another").verify(&permit, now).is_none());
    }
}
