//! The users of a daemon's configuration, as an authenticator.
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine as _};
use mapfold_storage::{Result, Tokens, names::User};
#[derive(Clone)]
pub struct Authenticator(pub Tokens);
pub struct Identity {
    pub user: User,
}
pub enum Credential {
    Token(String),
}
impl Credential {
    pub fn from_header(text: &str) -> Option<Self> {
        let (scheme, value) = text.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("basic") {
            let both = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?).ok()?;
            return Some(Self::Token(both.split_once(':')?.1.to_owned()));
        }
        Some(Self::Token(value.into()))
    }
}
impl Authenticator {
    pub async fn admit(&self, Credential::Token(token): &Credential) -> Result<Identity> {
        Ok(Identity { user: self.0.user(token)? })
    }
    pub fn confirm(&self, _: &Identity) -> Result<()> {
        Ok(())
    }
}
