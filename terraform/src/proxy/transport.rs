//! Reaching a provider that has just started, in whichever way its first line of output names.
//!
//! The proxy sends no certificate of its own, as Terraform does not under `TF_DISABLE_PLUGIN_TLS`. Most
//! providers then serve in the clear, on a socket in our private folder. Some serve TLS all the same.

use std::io;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::crypto;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme,
};

/// As for Terraform, a shorter sixth field is no certificate.
const SHORTEST_CERTIFICATE: usize = 51;

/// A connection of any kind.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A line such as `1|6|unix|/tmp/x|grpc|CERTIFICATE`.
pub struct Handshake<'a> {
    pub protocol: u8,
    is_tcp: bool,
    address: &'a str,
    certificate: Option<CertificateDer<'static>>,
}

/// Accepts the certificate that the provider has printed, whatever its key.
///
/// The provider is our own child, and is known by the address that it printed, just as one that serves
/// in the clear is. So its signature is not checked. ring could not check those of the usual keys: RSA
/// of 1,024 bits in Python, and P-521 in Go.
#[derive(Debug)]
struct Printed(CertificateDer<'static>);

impl<'a> Handshake<'a> {
    pub fn read(line: &'a str) -> Option<Self> {
        let fields: Vec<&str> = line.trim().split('|').collect();
        let [
            "1",
            protocol @ ("5" | "6"),
            network @ ("unix" | "tcp"),
            address,
            "grpc",
            ref rest @ ..,
        ] = fields[..]
        else {
            return None;
        };
        let certificate = match rest.first() {
            Some(text) if text.len() >= SHORTEST_CERTIFICATE => {
                Some(BASE64_STANDARD_NO_PAD.decode(text).ok()?.into())
            }
            _ => None,
        };
        Some(Self {
            protocol: protocol.parse().ok()?,
            is_tcp: network == "tcp",
            address,
            certificate,
        })
    }

    /// `directory` is the provider's working folder.
    pub async fn connect(self, directory: &Path) -> io::Result<Box<dyn Stream>> {
        let stream: Box<dyn Stream> = if self.is_tcp {
            let stream = TcpStream::connect(self.address).await?;
            stream.set_nodelay(true)?;
            Box::new(stream)
        } else {
            let socket = directory.join(self.address);
            let stream = UnixStream::connect(&socket).await?;
            // An older provider ignores our folder, and one that is killed leaves its socket behind.
            let _ = std::fs::remove_file(socket);
            Box::new(stream)
        };
        let Some(certificate) = self.certificate else {
            return Ok(stream);
        };
        let connector = connector_for(certificate).map_err(io::Error::other)?;
        let name = ServerName::try_from("localhost").map_err(io::Error::other)?;
        Ok(Box::new(connector.connect(name, stream).await?))
    }
}

fn connector_for(certificate: CertificateDer<'static>) -> Result<TlsConnector, Error> {
    // The warning is about key exchanges that outlast quantum computers. This stays on one machine.
    #[allow(deprecated)]
    let provider = crypto::ring::default_provider();
    let mut config = ClientConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(Printed(certificate)))
        .with_no_client_auth();
    config.alpn_protocols = vec![b"h2".to_vec()];
    Ok(Arc::new(config).into())
}

impl ServerCertVerifier for Printed {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if *certificate != self.0 {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn verify_tls13_signature(
        &self,
        _: &[u8],
        _: &CertificateDer,
        _: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Ok(HandshakeSignatureValid::assertion())
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        vec![
            SignatureScheme::ECDSA_NISTP256_SHA256,
            SignatureScheme::ECDSA_NISTP384_SHA384,
            SignatureScheme::ECDSA_NISTP521_SHA512,
            SignatureScheme::ED25519,
            SignatureScheme::RSA_PSS_SHA256,
            SignatureScheme::RSA_PKCS1_SHA256,
        ]
    }
}
