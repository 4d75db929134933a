//! A certificate authority for one test, made with the `openssl` command.

use std::process::Command;

use tempfile::TempDir;

const NEW_CERTIFICATE: &str = "req -x509 -config /dev/null -days 2 -nodes \
    -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";

/// A folder with `ca.pem`, and with `leaf.pem` and `leaf.key` for servers and clients alike.
pub struct Certificates(TempDir);

impl Certificates {
    /// The leaf is good for `name` alone, which is written as in `DNS:localhost` or `IP:127.0.0.1`.
    pub fn new(name: &str) -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder can be created");
        let authority = "-subj /CN=authority -keyout ca.key -out ca.pem \
            -addext basicConstraints=critical,CA:TRUE";
        let leaf = format!(
            "-subj /CN=leaf -keyout leaf.key -out leaf.pem -CA ca.pem -CAkey ca.key \
            -addext subjectAltName={name}"
        );
        for arguments in [authority, &leaf] {
            let mut openssl = Command::new("openssl");
            openssl.args(NEW_CERTIFICATE.split(' ').chain(arguments.split(' ')));
            let output = openssl.current_dir(&folder).output().expect("openssl is installed");
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        }
        Self(folder)
    }

    /// The absolute path of one of the files.
    pub fn path(&self, file: &str) -> String {
        self.0.path().join(file).display().to_string()
    }

    /// The parameters of a cache URL that trusts the authority and shows the leaf.
    pub fn query(&self) -> String {
        let [ca, cert, key] = ["ca.pem", "leaf.pem", "leaf.key"].map(|file| self.path(file));
        format!("ca={ca}&cert={cert}&key={key}")
    }
}
