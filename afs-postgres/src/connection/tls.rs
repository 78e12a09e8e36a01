//! libpq's `sslmode` and certificate files, on rustls.

use std::fmt::Display;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use afs_core::{Error, Result};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, CryptoProvider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{
    CertificateDer, CertificateRevocationListDer, PrivateKeyDer, ServerName, SubjectPublicKeyInfoDer,
    UnixTime,
};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, KeyLog, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::{Decode, Encode};
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::{Certificate, TbsCertificate};

use super::parameters::Parameters;

/// How to encrypt a TCP connection.
#[derive(Clone)]
pub(super) struct Tls {
    /// What to ask of each server, in turn.
    pub attempts: &'static [SslMode],
    pub connector: MakeRustlsConnect,
    verifier: Arc<Verifier>,
}

impl Tls {
    pub fn new(parameters: &Parameters) -> Result<Self> {
        let mode = if parameters.get("sslrootcert") == Some("system") {
            parameters.choice("sslmode", &["verify-full"])?
        } else {
            parameters
                .choice("sslmode", &["prefer", "disable", "allow", "require", "verify-ca", "verify-full"])?
        };
        let attempts: &[SslMode] = match mode {
            "disable" => &[SslMode::Disable],
            "allow" => &[SslMode::Disable, SslMode::Require],
            "prefer" => &[SslMode::Prefer, SslMode::Disable],
            _ => &[SslMode::Require],
        };
        let encrypts = mode != "disable" && parameters.endpoints.iter().any(|endpoint| !endpoint.is_socket());

        #[allow(
            deprecated,
            reason = "the other provider is a large C build, for a key exchange that few servers offer"
        )]
        let provider = Arc::new(crypto::ring::default_provider());
        let trust = if encrypts { Trust::load(parameters, mode, &provider)? } else { None };
        let verifier = Arc::new(Verifier {
            trust,
            checks_name: mode == "verify-full",
            provider: provider.clone(),
            is_pinned: false.into(),
        });
        let mut versions = vec![&TLS12, &TLS13];
        versions.retain(|version| match **version == TLS12 {
            true => parameters.get("ssl_min_protocol_version") != Some("TLSv1.3"),
            false => parameters.get("ssl_max_protocol_version") != Some("TLSv1.2"),
        });
        let builder = ClientConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&versions)
            .map_err(|_| Error::input("ssl_min_protocol_version is above ssl_max_protocol_version"))?
            .dangerous()
            .with_custom_certificate_verifier(verifier.clone());
        let identity = if encrypts { client_identity(parameters, &provider)? } else { None };
        let mut config = match identity {
            Some(identity) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = parameters.get("sslsni") != Some("0");
        config.alpn_protocols = vec![b"postgresql".to_vec()];
        if let Some(path) = parameters.get("sslkeylogfile").filter(|_| encrypts) {
            let file = File::options().append(true).create(true).mode(0o600).open(path);
            let file = file
                .map_err(|cause| Error::input(format!("could not open the sslkeylogfile {path}: {cause}")))?;
            config.key_log = Arc::new(KeyLogFile(file));
        }
        Ok(Self { attempts, connector: MakeRustlsConnect::new(config), verifier })
    }

    /// Whether a server has shown the very certificate that is the only root.
    pub fn is_pinned(&self) -> bool {
        self.verifier.is_pinned.load(Ordering::Relaxed)
    }
}

/// Takes each connection's secrets in the NSS format, which Wireshark reads.
#[derive(Debug)]
struct KeyLogFile(File);

impl KeyLog for KeyLogFile {
    fn log(&self, label: &str, client_random: &[u8], secret: &[u8]) {
        let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
        let line = format!("{label} {} {}\n", hex(client_random), hex(secret));
        if let Err(error) = (&self.0).write_all(line.as_bytes()) {
            tracing::warn!(%error, "could not write to the sslkeylogfile");
        }
    }
}

fn unreadable(keyword: &str, path: &Path, cause: impl Display) -> Error {
    Error::input(format!("could not read the {keyword} file {}: {cause}", path.display()))
        .with_hint(format!("point {keyword} at a PEM file that is not encrypted"))
}

fn read_pem<T: PemObject>(keyword: &str, path: &Path) -> Result<Vec<T>> {
    let bytes = std::fs::read(path).map_err(|error| unreadable(keyword, path, error))?;
    // The parser's own errors can quote a line of a private key.
    let items = T::pem_slice_iter(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes));
    let items = items.collect::<Result<Vec<_>, _>>().ok().filter(|items| !items.is_empty());
    items.ok_or_else(|| unreadable(keyword, path, "it does not hold one in PEM form"))
}

/// A file that was named, or the default one if it is there.
fn optional_file(parameters: &Parameters, keyword: &str, default: &str) -> Option<PathBuf> {
    parameters.file(keyword, default).filter(|path| parameters.get(keyword).is_some() || path.exists())
}

fn client_identity(parameters: &Parameters, provider: &CryptoProvider) -> Result<Option<CertifiedKey>> {
    let certificate = optional_file(parameters, "sslcert", ".postgresql/postgresql.crt");
    let Some(certificate) = certificate.filter(|_| parameters.get("sslcertmode") != Some("disable")) else {
        return Ok(None);
    };
    let chain = read_pem("sslcert", &certificate)?;
    let path = parameters.file("sslkey", ".postgresql/postgresql.key").unwrap_or_default();
    let key = read_pem::<PrivateKeyDer>("sslkey", &path)?.swap_remove(0);
    let key =
        provider.key_provider.load_private_key(key).map_err(|error| unreadable("sslkey", &path, error))?;
    Ok(Some(CertifiedKey::new(chain, key)))
}

/// The certificates that a server's has to lead to.
#[derive(Debug)]
struct Trust {
    roots: Vec<CertificateDer<'static>>,
    chains: Arc<WebPkiServerVerifier>,
}

impl Trust {
    /// As in libpq, a root file that exists is checked whatever the mode.
    fn load(parameters: &Parameters, mode: &str, provider: &Arc<CryptoProvider>) -> Result<Option<Self>> {
        let file = optional_file(parameters, "sslrootcert", ".postgresql/root.crt");
        let verifies = mode.starts_with("verify");
        let roots = match file {
            Some(path) if path == Path::new("system") => rustls_native_certs::load_native_certs().certs,
            Some(path) if verifies || path.exists() => read_pem("sslrootcert", &path)?,
            _ if verifies => {
                return Err(Error::input(format!("sslmode={mode} needs a root certificate"))
                    .with_hint("set sslrootcert to its file, or to system for this machine's own roots"));
            }
            _ => return Ok(None),
        };
        let revoked: Vec<CertificateRevocationListDer> =
            match optional_file(parameters, "sslcrl", ".postgresql/root.crl") {
                Some(path) => read_pem("sslcrl", &path)?,
                None => Vec::new(),
            };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        let chains = WebPkiServerVerifier::builder_with_provider(Arc::new(store), provider.clone())
            .with_crls(revoked)
            .build()
            .map_err(|error| Error::input(format!("sslrootcert or sslcrl cannot be used: {error}")))?;
        Ok(Some(Self { roots, chains }))
    }
}

/// Follows libpq where the web's rules are stricter: a self-signed certificate can be its own root, and one
/// with no alternative names goes by its common name.
#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    checks_name: bool,
    is_pinned: AtomicBool,
    provider: Arc<CryptoProvider>,
}

fn contents(certificate: &CertificateDer<'_>) -> Result<TbsCertificate, rustls::Error> {
    Ok(Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding)?.tbs_certificate)
}

fn check_name(certificate: &CertificateDer<'_>, host: &ServerName<'_>) -> Result<(), rustls::Error> {
    let contents = contents(certificate)?;
    if !matches!(contents.get::<SubjectAltName>(), Ok(None)) {
        return rustls::client::verify_server_name(&certificate.try_into()?, host);
    }
    let host = host.to_str();
    let mut attributes = contents.subject.0.iter().flat_map(|name| name.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME).map(|name| name.value.value());
    let wildcard = host.split_once('.').map(|(_, domain)| format!("*.{domain}"));
    let is = |text: &str| name.is_some_and(|name| name.eq_ignore_ascii_case(text.as_bytes()));
    if is(&host) || wildcard.as_deref().is_some_and(is) {
        return Ok(());
    }
    Err(CertificateError::NotValidForName.into())
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        host: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else { return Ok(ServerCertVerified::assertion()) };
        if trust.roots.iter().any(|root| root == certificate) {
            self.is_pinned.store(trust.roots.len() == 1, Ordering::Relaxed);
            if contents(certificate)?.validity.not_after.to_unix_duration().as_secs() < now.as_secs() {
                return Err(CertificateError::Expired.into());
            }
        } else {
            // The name is the last thing that rustls checks, so these errors vouch for the chain.
            match trust.chains.verify_server_cert(certificate, intermediates, host, ocsp, now) {
                Ok(_)
                | Err(rustls::Error::InvalidCertificate(
                    CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
                )) => {}
                Err(error) => return Err(error),
            }
        }
        if self.checks_name {
            check_name(certificate, host)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signature, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        // By the bare key, because rustls cannot parse the version 1 certificates that `openssl x509` makes.
        let key = contents(certificate)?.subject_public_key_info.to_der();
        let key = SubjectPublicKeyInfoDer::from(key.map_err(|_| CertificateError::BadEncoding)?);
        let algorithms = &self.provider.signature_verification_algorithms;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signature, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
