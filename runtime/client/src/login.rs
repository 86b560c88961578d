//! Who the client is, and whom it trusts.

use std::path::Path;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use tonic::metadata::AsciiMetadataValue;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::{Error, Result};

/// A server that answers no ping for this long is frozen or cut off.
const PATIENCE: Duration = Duration::from_secs(8);
const PING_INTERVAL: Duration = Duration::from_secs(2);

/// Lets a whole message, and the next, be under way.
const WINDOW_BYTES: u32 = 4 << 20;
const FRAME_BYTES: u32 = 1 << 20;

#[derive(Clone)]
pub struct Login {
    authorization: String,
    authority: Option<Certificate>,
}

impl Login {
    pub fn token(token: &str) -> Self {
        Self { authorization: format!("Bearer {token}"), authority: None }
    }

    pub fn password(user: &str, password: &str) -> Self {
        Self {
            authorization: format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))),
            authority: None,
        }
    }

    /// `MAPFOLD_USER` with `MAPFOLD_PASSWORD`, or else `MAPFOLD_TOKEN`; and `MAPFOLD_TLS_CA`.
    pub fn from_env() -> Result<Self> {
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let login = match (variable("MAPFOLD_USER"), variable("MAPFOLD_PASSWORD")) {
            (Some(user), Some(password)) => Self::password(&user, &password),
            _ => Self::token(variable("MAPFOLD_TOKEN").unwrap_or_default().trim()),
        };
        variable("MAPFOLD_TLS_CA").into_iter().try_fold(login, Self::trusting)
    }

    /// For `grpc+tls://` URLs, trusts the certificates in a PEM file in place of the system's.
    pub fn trusting(self, file: impl AsRef<Path>) -> Result<Self> {
        let unreadable = |error| Error::new(format!("cannot read {}: {error}", file.as_ref().display()));
        Ok(Self { authority: Some(Certificate::from_pem(std::fs::read(&file).map_err(unreadable)?)), ..self })
    }

    pub(crate) fn header(&self) -> Result<AsciiMetadataValue> {
        let mut header: AsciiMetadataValue =
            self.authorization.parse().map_err(|_| Error::new("the token holds characters that no token has"))?;
        header.set_sensitive(true);
        Ok(header)
    }

    pub(crate) fn endpoint(&self, url: &str) -> Result<Endpoint> {
        let endpoint = match url.split_once("://") {
            Some(("grpc", place)) => Endpoint::from_shared(format!("http://{place}")).ok(),
            Some(("grpc+tls", place)) => Endpoint::from_shared(format!("https://{place}")).ok(),
            _ => None,
        };
        let mut endpoint = endpoint
            .ok_or_else(|| Error::new(format!("{url} is not a URL like grpc://HOST:PORT or grpc+tls://HOST:PORT")))?;
        if is_encrypted(url) {
            let tls = ClientTlsConfig::new().timeout(PATIENCE);
            let tls = match self.authority.clone() {
                Some(authority) => tls.ca_certificate(authority),
                None => tls.with_native_roots(),
            };
            endpoint = endpoint.tls_config(tls).map_err(|error| {
                Error::new(format!("cannot set up TLS: {error}"))
                    .with_hint("name a PEM file of certificates in MAPFOLD_TLS_CA")
            })?;
        }
        Ok(endpoint
            .connect_timeout(PATIENCE)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PATIENCE)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(16 * WINDOW_BYTES)
            .max_frame_size(FRAME_BYTES))
    }
}

pub(crate) fn is_encrypted(url: &str) -> bool {
    url.starts_with("grpc+tls://")
}
