//! TLS: what this process presents, and whom it believes.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::{Stream, StreamExt};
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tonic::transport::{Certificate, ClientTlsConfig};

use crate::error::{Error, Result};

/// With these two, connections that say nothing take up little, and not for long.
const MAX_HANDSHAKES: usize = 4096;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

static TRUSTED: OnceLock<PathBuf> = OnceLock::new();

/// From now on this process believes only certificates signed by those in this PEM file. Without
/// this call it is the file that `MAPFOLD_TLS_CA` names, or else the system's list.
pub fn trust(authorities: &Path) {
    TRUSTED.get_or_init(|| authorities.into());
}

/// The file that this process believes, for those that it starts.
pub fn trusted() -> Option<PathBuf> {
    TRUSTED.get().cloned().or_else(|| std::env::var_os("MAPFOLD_TLS_CA").map(Into::into))
}

pub(crate) fn client() -> Result<ClientTlsConfig> {
    let Some(file) = trusted() else { return Ok(ClientTlsConfig::new().with_native_roots()) };
    let pem = std::fs::read(&file).map_err(|error| unusable(&file, error))?;
    Ok(ClientTlsConfig::new().ca_certificate(Certificate::from_pem(pem)))
}

/// A server's certificate and key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    pub fn load(cert: &Path, key: &Path) -> Result<Tls> {
        let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| unusable(cert, error))?;
        // The parser's own message may quote the key.
        let private = PrivateKeyDer::from_pem_slice(&std::fs::read(key).map_err(Error::at(key))?);
        let private = private.map_err(|_| unusable(key, "it holds no private key in PEM form without a passphrase"))?;
        #[expect(deprecated, reason = "the other provider takes minutes to build, and CMake")]
        let builder = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let mut config = builder
            .with_safe_default_protocol_versions()
            .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private))
            .map_err(|error| unusable(cert, format!("with the key in {}: {error}", key.display())))?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(Tls(Arc::new(config).into()))
    }

    /// Those of the connections that complete a handshake.
    pub(crate) fn secure(
        self,
        connections: impl Stream<Item = io::Result<TcpStream>>,
    ) -> impl Stream<Item = io::Result<TlsStream<TcpStream>>> {
        let handshakes = connections.map(move |connection| {
            let accepting = connection.map(|connection| self.0.accept(connection));
            async move { tokio::time::timeout(HANDSHAKE_TIMEOUT, accepting.ok()?).await.ok()?.ok() }
        });
        handshakes.buffer_unordered(MAX_HANDSHAKES).filter_map(|secured| async { secured.map(Ok) })
    }
}

fn unusable(file: &Path, reason: impl std::fmt::Display) -> Error {
    Error::Invalid(format!("cannot use {} for TLS: {reason}", file.display()))
}
