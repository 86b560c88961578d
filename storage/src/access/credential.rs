//! What a caller presents, and its form in an `authorization` header.

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};

/// It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq)]
pub enum Credential {
    Token(String),
    Password { name: String, password: String },
}

impl Credential {
    /// `MAPFOLD_USER` with `MAPFOLD_PASSWORD`, or else `MAPFOLD_TOKEN`.
    pub fn from_env() -> Credential {
        match (std::env::var("MAPFOLD_USER"), std::env::var("MAPFOLD_PASSWORD")) {
            (Ok(name), Ok(password)) => Credential::Password { name, password },
            _ => Credential::Token(std::env::var("MAPFOLD_TOKEN").unwrap_or_default().trim().into()),
        }
    }

    /// Some drivers leave Base64's padding out.
    pub fn from_header(value: &str) -> Option<Credential> {
        let (scheme, value) = value.split_once(' ')?;
        if scheme.eq_ignore_ascii_case("basic") {
            let both = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(value.trim_end_matches('=')).ok()?).ok()?;
            let (name, password) = both.split_once(':')?;
            return Some(Credential::Password { name: name.into(), password: password.into() });
        }
        scheme.eq_ignore_ascii_case("bearer").then(|| Credential::Token(value.into()))
    }

    pub(crate) fn header(&self) -> String {
        match self {
            Credential::Token(token) => format!("Bearer {token}"),
            Credential::Password { name, password } => {
                format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")))
            }
        }
    }
}

pub fn fresh_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Takes the same time wherever the two differ.
pub fn same_token(a: impl AsRef<[u8]>, b: impl AsRef<[u8]>) -> bool {
    let (a, b) = (a.as_ref(), b.as_ref());
    let difference = a.iter().zip(b).fold(0, |sum, (a, b)| sum | (a ^ b));
    a.len() == b.len() && std::hint::black_box(difference) == 0
}
