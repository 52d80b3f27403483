//! `[server.tls]`. The files are read with the config, so a reload renews the certificate.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio_rustls::TlsAcceptor;

use crate::units::{self, Invalid};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "units::addresses")]
    pub listen: Vec<SocketAddr>,
    certificate: PathBuf,
    key: PathBuf,
    #[serde(skip)]
    pub(super) acceptor: Option<TlsAcceptor>,
}

impl Settings {
    pub fn load(&mut self, folder: &Path, has_http2: bool) -> Result<(), Invalid> {
        let (certificate, key) = (folder.join(&self.certificate), folder.join(&self.key));
        let unreadable = |name: &str, path: &Path, error| {
            Invalid::new(name, format!("{}: cannot read PEM: {error}", path.display()))
        };
        let chain = CertificateDer::pem_file_iter(&certificate).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let chain = chain.map_err(|error| unreadable("certificate", &certificate, error))?;
        Invalid::unless(
            !chain.is_empty(),
            "certificate",
            format!("{} holds no PEM certificate", certificate.display()),
        )?;
        let key = PrivateKeyDer::from_pem_file(&key).map_err(|error| unreadable("key", &key, error))?;
        let config =
            ServerConfig::builder_with_provider(crate::os::tls::provider()).with_safe_default_protocol_versions();
        let config = config.expect("ring has both versions").with_no_client_auth().with_single_cert(chain, key);
        let mut config =
            config.map_err(|error| Invalid::new("key", format!("does not go with the certificate: {error}")))?;
        config.alpn_protocols =
            ["h2", "http/1.1", "http/1.0"][usize::from(!has_http2)..].iter().map(|&name| name.into()).collect();
        // A beacon is often a connection's only request, so resumption saves most of its cost.
        config.ticketer = ring::Ticketer::new().map_err(|error| Invalid::new("", error))?;
        self.acceptor = Some(Arc::new(config).into());
        Ok(())
    }
}
