//! TLS, in which the server's certificate and name are always verified.

use std::io;
use std::sync::{Arc, LazyLock};

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::ring;
use tokio_rustls::rustls::pki_types::pem::{self, PemObject};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use super::address::Tls;

/// Read once, since that can take a good part of a call's timeout.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in found.errors {
        tracing::warn!(%error, "some of the system's root certificates could not be read");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    Arc::new(roots)
});

pub(super) async fn secure(
    socket: TcpStream,
    host: &str,
    files: &Tls,
) -> io::Result<TlsStream<TcpStream>> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    // The files are read for each connection, so renewed ones need no restart.
    let files = files.clone();
    let config = tokio::task::spawn_blocking(move || configure(&files)).await??;
    TlsConnector::from(Arc::new(config)).connect(name, socket).await
}

fn configure(files: &Tls) -> io::Result<ClientConfig> {
    let roots = match &files.ca {
        None => SYSTEM_ROOTS.clone(),
        Some(path) => {
            let mut roots = RootCertStore::empty();
            for certificate in certificates(path)? {
                roots.add(certificate).map_err(io::Error::other)?;
            }
            Arc::new(roots)
        }
    };
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but is far lighter to build")]
    let provider = Arc::new(ring::default_provider());
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_root_certificates(roots);
    let Some((chain, key)) = &files.client else { return Ok(builder.with_no_client_auth()) };
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    builder.with_client_auth_cert(certificates(chain)?, key).map_err(io::Error::other)
}

fn certificates(path: &str) -> io::Result<Vec<CertificateDer<'static>>> {
    let found =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    match found.map_err(|error| unreadable(path, error))? {
        none if none.is_empty() => Err(unreadable(path, pem::Error::NoItemsFound)),
        found => Ok(found),
    }
}

fn unreadable(path: &str, error: pem::Error) -> io::Error {
    io::Error::other(match error {
        pem::Error::Io(error) => format!("cannot read {path}: {error}"),
        // The parser's own words can quote a line of a key.
        _ => format!("{path} does not hold the expected PEM section"),
    })
}
