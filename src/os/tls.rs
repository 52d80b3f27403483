//! TLS to other servers, with the system's certificates.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{CryptoProvider, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but aws-lc would be a second OpenSSL to build")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// `ca_file` takes the place of the system's certificates.
pub fn client(ca_file: Option<&Path>, verifies: bool) -> Result<Arc<ClientConfig>, String> {
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    let config = config.expect("ring has both versions");
    let trusted = verifies.then(|| Trusted::read(ca_file)).transpose()?;
    let verifier = Arc::new(Verifier { provider: provider(), trusted });
    Ok(Arc::new(config.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth()))
}

pub fn trusting_nobody() -> ClientConfig {
    let config = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions();
    config.expect("ring has both versions").with_root_certificates(RootCertStore::empty()).with_no_client_auth()
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    /// Those in `ca_file`.
    listed: Vec<CertificateDer<'static>>,
}

impl Trusted {
    fn read(ca_file: Option<&Path>) -> Result<Self, String> {
        let mut roots = RootCertStore::empty();
        let Some(path) = ca_file else {
            let (found, _) = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            let missing = "the system has no certificates; install the package ca-certificates";
            return if found > 0 { Ok(Self { roots, listed: Vec::new() }) } else { Err(missing.into()) };
        };
        let listed: Vec<_> = (CertificateDer::pem_file_iter(path).and_then(Iterator::collect))
            .map_err(|error| format!("{}: cannot read PEM: {error}", path.display()))?;
        let (found, _) = roots.add_parsable_certificates(listed.iter().cloned());
        if found > 0 { Ok(Self { roots, listed }) } else { Err(format!("{} holds no PEM certificate", path.display())) }
    }
}

/// With nothing trusted, it checks only that the server has the key of the certificate that it shows.
#[derive(Debug)]
struct Verifier {
    provider: Arc<CryptoProvider>,
    trusted: Option<Trusted>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if let Some(Trusted { roots, listed }) = &self.trusted {
            let (parsed, algorithms) = (shown.try_into()?, self.provider.signature_verification_algorithms.all);
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, algorithms) {
                // `openssl req -x509` marks a self-signed certificate as an authority's, which rustls takes for none of
                // a server's. Its dates have been checked by then.
                Err(Error::InvalidCertificate(CertificateError::Other(_))) if listed.iter().any(|own| own == shown) => {
                }
                outcome => outcome?,
            }
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.provider.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
