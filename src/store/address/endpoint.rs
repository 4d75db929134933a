//! Where one server is, and how to get in.

use std::fmt;

#[derive(Clone, PartialEq, Eq)]
pub(in crate::store) struct Endpoint {
    pub(in crate::store) place: Place,
    pub(in crate::store) database: u32,
    pub(in crate::store) credentials: Option<Credentials>,
    pub(in crate::store) tls: Option<Tls>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::store) enum Place {
    Tcp { host: String, port: u16 },
    Unix(String),
}

#[derive(Clone, PartialEq, Eq)]
pub(in crate::store) struct Credentials {
    /// Empty for Redis's default user.
    pub(in crate::store) user: String,
    pub(in crate::store) password: String,
}

/// Paths of PEM files. Like credentials, they are each process's own and no part of a name.
#[derive(Clone, PartialEq, Eq)]
pub(in crate::store) struct Tls {
    /// Takes the place of the system's roots.
    pub(in crate::store) ca: Option<String>,
    /// The client's certificate chain and key.
    pub(in crate::store) client: Option<(String, String)>,
}

impl Endpoint {
    /// Another server with the same way in.
    #[cfg(feature = "redis")]
    pub(in crate::store) fn at(&self, place: Place) -> Self {
        Self { place, ..self.clone() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}
