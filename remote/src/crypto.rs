//! The cryptography behind every TLS connection.

/// ring has no post-quantum key exchange. The provider that has needs CMake or NASM on some platforms,
/// which an install from source cannot count on.
#[allow(deprecated)]
pub fn provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}
