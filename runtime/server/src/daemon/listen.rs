//! A daemon's two ports, one for calls and one for pages, and the rule that only TLS leaves the machine.

use std::net::{SocketAddr, TcpListener};

use mapfold_storage::tls::{self, Tls};
use mapfold_storage::{Error, Result};
use tonic::service::Routes;

use super::config::{TlsConfig, check_private};
use super::failed_to;

/// As a configuration describes them.
pub(super) struct Wanted<'a> {
    pub listen: SocketAddr,
    pub url: Option<&'a str>,
    pub web: SocketAddr,
    pub tls: Option<&'a TlsConfig>,
    pub allow_plaintext: bool,
}

pub(super) struct Ports {
    /// Where others reach each.
    pub url: String,
    pub web_url: String,
    listeners: [TcpListener; 2],
    tls: Option<Tls>,
}

impl Wanted<'_> {
    fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "grpc+tls" } else { "grpc" }
    }

    pub fn check(&self) -> Result<()> {
        let open = [self.listen, self.web].into_iter().find(|address| !address.ip().to_canonical().is_loopback());
        if let (Some(address), None, false) = (open, self.tls, self.allow_plaintext) {
            return Err(Error::Invalid(format!(
                "{address} is beyond loopback, where without TLS tokens and data could be read on the way\n\
                 hint: add [tls] with cert and key to the configuration, or allow_plaintext = true"
            )));
        }
        match self.url {
            Some(url) if url.split_once("://").is_none_or(|(scheme, _)| scheme != self.scheme()) => {
                Err(Error::Invalid(format!("url is {url}, and should be like {}://HOST:PORT", self.scheme())))
            }
            _ => Ok(()),
        }
    }

    pub fn open(&self) -> Result<Ports> {
        self.check()?;
        self.tls.iter().flat_map(|config| &config.ca).for_each(|ca| tls::trust(ca));
        let load = |config: &TlsConfig| check_private(&config.key).and_then(|()| Tls::load(&config.cert, &config.key));
        let tls = self.tls.map(load).transpose()?;
        let ((calls, at), (pages, pages_at)) = (bind(self.listen)?, bind(self.web)?);
        let url = self.url.map_or_else(|| format!("{}://{at}", self.scheme()), Into::into);
        // The name in a certificate, or an address that others can use, serves for the pages too.
        let host = self.url.and_then(|url| url.split_once("://")?.1.rsplit_once(':')).map(|(host, _)| host);
        let place = match host.filter(|_| pages_at.ip() == at.ip() || pages_at.ip().is_unspecified()) {
            Some(host) => format!("{host}:{}", pages_at.port()),
            None => pages_at.to_string(),
        };
        let web_url = format!("{}://{place}", if tls.is_some() { "https" } else { "http" });
        Ok(Ports { url, web_url, listeners: [calls, pages], tls })
    }
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    let bound = TcpListener::bind(address).and_then(|listener| {
        listener.set_nonblocking(true)?;
        listener.local_addr().map(|address| (listener, address))
    });
    bound.map_err(failed_to(format!("listen on {address}")))
}

impl Ports {
    pub async fn serve(self, calls: Routes, pages: axum::Router) -> Result<()> {
        let Ports { listeners: [for_calls, for_pages], tls, .. } = self;
        let serve = async |listener, routes| {
            let listener = tokio::net::TcpListener::from_std(listener).map_err(failed_to("listen"))?;
            mapfold_storage::serve(listener, routes, tls.clone()).await
        };
        tokio::try_join!(serve(for_calls, calls), serve(for_pages, pages.into())).map(drop)
    }
}
