//! TLS for each of libpq's `sslmode`s.
//!
//! PostgreSQL's manual teaches people to make certificates that rustls alone would refuse: self-signed
//! ones, ones of version 1, and ones that name their host only in the common name.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, ServerName, SignatureVerificationAlgorithm,
    SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::oid::db::{rfc4519::CN, rfc5280::ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode};
use x509_cert::{Certificate, Version};

use super::error::SettingsError;

/// What to check of a server's certificate.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Verify {
    Nothing,
    Issuer,
    IssuerAndName,
}

/// Which certificates to accept.
pub struct Trust {
    pub verify: Verify,
    /// A PEM file of authorities.
    pub roots: Option<PathBuf>,
    pub has_system_roots: bool,
}

/// `identity` is the files of the client's certificate and its key.
pub fn connector(
    trust: &Trust,
    identity: Option<(PathBuf, PathBuf)>,
) -> Result<MakeRustlsConnect, SettingsError> {
    let provider = Arc::new(crate::crypto::provider());
    let verifier = Verifier::new(trust, provider.signature_verification_algorithms)?;
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match identity {
        None => builder.with_no_client_auth(),
        Some((certificate, path)) => {
            let key = PrivateKeyDer::from_pem_file(&path).map_err(|why| SettingsError::File {
                path,
                why: why.into(),
            })?;
            builder.with_client_auth_cert(certificates(&certificate)?, key)?
        }
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, SettingsError> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|why| SettingsError::File {
        path: path.into(),
        why: why.into(),
    })
}

/// Checks a server's certificate as far as `sslmode` asks.
#[derive(Debug)]
struct Verifier {
    verify: Verify,
    /// The certificates in the user's own file.
    own_roots: Vec<CertificateDer<'static>>,
    all_roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    fn new(trust: &Trust, algorithms: WebPkiSupportedAlgorithms) -> Result<Self, SettingsError> {
        let mut own_roots = Vec::new();
        let mut all_roots = RootCertStore::empty();
        if trust.verify != Verify::Nothing {
            if let Some(path) = &trust.roots {
                own_roots = certificates(path)?;
                all_roots.add_parsable_certificates(own_roots.clone());
            }
            if trust.has_system_roots {
                all_roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
        Ok(Self {
            verify: trust.verify,
            own_roots,
            all_roots,
            algorithms,
        })
    }

    /// Whether one of the user's own roots has signed a certificate, with none in between.
    fn has_signed(&self, certificate: &Certificate) -> bool {
        let Ok(signed) = certificate.tbs_certificate.to_der() else {
            return false;
        };
        let signature = certificate.signature.raw_bytes();
        self.own_roots
            .iter()
            .any(|root| is_signed_by(root, self.algorithms.all, &signed, signature))
    }
}

fn parse(certificate: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

fn public_key(certificate: &CertificateDer) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = parse(certificate)?
        .tbs_certificate
        .subject_public_key_info
        .to_der();
    Ok(key.map_err(|_| CertificateError::BadEncoding)?.into())
}

fn is_signed_by(
    signer: &CertificateDer,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let Ok(key) = public_key(signer) else {
        return false;
    };
    let Ok(key) = webpki::RawPublicKeyEntity::try_from(&key) else {
        return false;
    };
    algorithms
        .iter()
        .any(|algorithm| key.verify_signature(*algorithm, message, signature).is_ok())
}

fn check_dates(certificate: &Certificate, now: UnixTime) -> Result<(), Error> {
    let validity = certificate.tbs_certificate.validity;
    let now = Duration::from_secs(now.as_secs());
    if now < validity.not_before.to_unix_duration() {
        return Err(CertificateError::NotValidYet.into());
    }
    if now > validity.not_after.to_unix_duration() {
        return Err(CertificateError::Expired.into());
    }
    Ok(())
}

/// Checks that a certificate is for this host. As in libpq, its common name counts only if it has no
/// alternative names.
fn check_name(der: &CertificateDer, name: &ServerName) -> Result<(), Error> {
    let fields = parse(der)?.tbs_certificate;
    let mut extensions = fields.extensions.iter().flatten();
    if extensions.any(|extension| extension.extn_id == ID_CE_SUBJECT_ALT_NAME) {
        return verify_server_name(&ParsedCertificate::try_from(der)?, name);
    }
    let attributes = fields.subject.0.iter().flat_map(|part| part.0.iter());
    let mut common_names = attributes.filter(|attribute| attribute.oid == CN);
    let wanted = name.to_str();
    if common_names.any(|each| each.value.value().eq_ignore_ascii_case(wanted.as_bytes())) {
        return Ok(());
    }
    Err(CertificateError::NotValidForName.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        der: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if self.verify == Verify::Nothing {
            return Ok(ServerCertVerified::assertion());
        }
        let certificate = parse(der)?;
        if self.own_roots.iter().any(|root| root == der) {
            check_dates(&certificate, now)?;
        } else if certificate.tbs_certificate.version == Version::V1 {
            check_dates(&certificate, now)?;
            if !self.has_signed(&certificate) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        } else {
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(der)?,
                &self.all_roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
        }
        if self.verify == Verify::IssuerAndName {
            check_name(der, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        for (scheme, algorithms) in self.algorithms.mapping {
            if *scheme == signed.scheme
                && is_signed_by(certificate, algorithms, message, signed.signature())
            {
                return Ok(HandshakeSignatureValid::assertion());
            }
        }
        Err(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
