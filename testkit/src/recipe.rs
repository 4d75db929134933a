//! How each product is found, initialised and started.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, iter};

use crate::process::Group;
use crate::{Builder, Product};

/// The user and group `nobody`, for the programs that refuse to run as root.
const NOBODY: u32 = 65534;

pub(crate) struct Recipe {
    pub(crate) settings: Builder,
    pub(crate) folder: PathBuf,
    root: bool,
    oracle_mysqld: Option<PathBuf>,
}

impl Recipe {
    pub(crate) fn new(settings: Builder, folder: PathBuf) -> Self {
        let root = fs::metadata(&folder).expect("the folder exists").uid() == 0;
        Self { settings, folder, root, oracle_mysqld: given("RAPIDASH_TEST_MYSQLD") }
    }

    /// Creates the data folder.
    pub(crate) fn initialise(&self, group: &mut Group) -> Result<(), String> {
        let log = self.folder.join("initialise.log");
        match self.settings.product {
            Product::MySql => {
                // MySQL runs this file under its built-in character set, not the configured one.
                let create = "CREATE DATABASE IF NOT EXISTS rapidash CHARACTER SET utf8mb4;\n";
                self.write("init.sql", create);
                let (program, flags): (_, &[&str]) = match &self.oracle_mysqld {
                    Some(mysqld) => (mysqld.clone(), &["--initialize-insecure"]),
                    None => (
                        find("mariadb-install-db", "mariadb-server"),
                        &["--auth-root-authentication-method=normal", "--skip-test-db"],
                    ),
                };
                group.run(self.mysql(program).args(flags), &log)
            }
            Product::Postgres => {
                if self.root {
                    chown(&self.folder, Some(NOBODY), Some(NOBODY)).expect("root can chown");
                }
                let initdb = |locale: &[&str]| {
                    let mut command = self.postgres("initdb");
                    command.args(["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync"]);
                    command.args(locale);
                    command
                };
                // A linguistic order exposes code that assumes the order of bytes. ICU can be the
                // default from PostgreSQL 15 on.
                let icu = ["--locale=C.UTF-8", "--locale-provider=icu", "--icu-locale=en-US"];
                group
                    .run(&mut initdb(&icu), &log)
                    .or_else(|_| group.run(&mut initdb(&["--locale=C"]), &log))?;
                let script = File::open(self.write("init.sql", "CREATE DATABASE rapidash\n"));
                let mut single = self.unprivileged(find("postgres", "postgresql"));
                single.args(["--single", "-F", "-D", "data", "postgres"]);
                group.run(single.stdin(script.expect("the script was just written")), &log)
            }
            Product::Redis => {
                // Only once, since a sentinel keeps its state there.
                self.write("redis.conf", self.settings.config.as_deref().unwrap_or_default());
                Ok(())
            }
            Product::Memcached => Ok(()),
        }
    }

    pub(crate) fn serve(&self, port: u16) -> Command {
        let port = port.to_string();
        let mut command = match self.settings.product {
            Product::MySql => self.serve_mysql(&port),
            Product::Postgres => {
                let mut command = self.postgres("postgres");
                command.args(["-h", "127.0.0.1", "-p", &port, "-k", "", "-N", "520"]);
                command.args(["-c", "dynamic_shared_memory_type=mmap"]);
                command.args((!self.settings.durable).then_some("-F"));
                command
            }
            Product::Memcached => {
                let mut command = self.command(find("memcached", "memcached"));
                command.args(["-l", "127.0.0.1", "-p", &port, "-U", "0"]);
                command.args(self.root.then_some("--user=root"));
                if let Some([ca, cert, key]) = &self.settings.tls {
                    let files = format!("ssl_ca_cert={ca},ssl_chain_cert={cert},ssl_key={key}");
                    command.args(["-Z", "-o", &files, "-o", "ssl_verify_mode=2"]);
                }
                command
            }
            Product::Redis => {
                let program = given("RAPIDASH_TEST_REDIS");
                let mut command =
                    self.command(program.unwrap_or_else(|| find("redis-server", "redis-server")));
                command.args(["redis.conf", "--bind", "127.0.0.1", "--port", &port]);
                if let Some([ca, cert, key]) = &self.settings.tls {
                    command.args(["--port", "0", "--tls-port", &port, "--tls-ca-cert-file", ca]);
                    command.args(["--tls-cert-file", cert, "--tls-key-file", key]);
                }
                if !self.settings.durable {
                    command.args(["--save", ""]);
                }
                command
            }
        };
        command.args(&self.settings.args);
        command
    }

    pub(crate) fn pgbouncer(&self, port: u16, postgres_port: u16) -> Command {
        self.write("users.txt", "\"postgres\" \"\"\n");
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={postgres_port}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = trust\nauth_file = users.txt\npool_mode = transaction\n\
             max_client_conn = 520\ndefault_pool_size = 100\nserver_idle_timeout = 3\n\
             ignore_startup_parameters = extra_float_digits\n"
        );
        let mut command = self.unprivileged(find("pgbouncer", "pgbouncer"));
        command.arg(self.write("pgbouncer.ini", &settings));
        command
    }

    fn serve_mysql(&self, port: &str) -> Command {
        let program = self.oracle_mysqld.clone();
        let mut command = self.mysql(program.unwrap_or_else(|| find("mariadbd", "mariadb-server")));
        command.args(["--bind-address=127.0.0.1", "--max-connections=520"]);
        command.arg(format!("--port={port}"));
        for (flag, file) in [("socket", "socket"), ("pid-file", "pid"), ("init-file", "init.sql")] {
            command.arg(format!("--{flag}={}", self.folder.join(file).display()));
        }
        command.arg("--character-set-server=utf8mb4");
        command.args(match self.oracle_mysqld {
            // Without TLS, so that a proxy can tell the statements apart.
            Some(_) => &["--mysqlx=OFF", "--tls-version="][..],
            None => &["--collation-server=utf8mb4_general_ci"],
        });
        if !self.settings.durable {
            // 2 still writes the log at each commit, so a killed server loses none.
            command.args(["--innodb-flush-log-at-trx-commit=2", "--innodb-doublewrite=0"]);
            command.args(["--innodb-flush-method=nosync", "--skip-log-bin"]);
        }
        command
    }

    fn mysql(&self, program: PathBuf) -> Command {
        let mut command = self.command(program);
        command.arg("--no-defaults");
        command.arg(format!("--datadir={}", self.folder.join("data").display()));
        // A starting server deletes the temporary tables that it finds, other servers' too.
        command.env("TMPDIR", &self.folder);
        command.args(self.root.then_some("--user=root"));
        command
    }

    fn postgres(&self, program: &str) -> Command {
        let mut command = self.unprivileged(find(program, "postgresql"));
        command.args(["-D", "data"]);
        command
    }

    fn unprivileged(&self, program: PathBuf) -> Command {
        let mut command = self.command(program);
        if self.root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).stdin(Stdio::null());
        command
    }

    fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.join(name);
        fs::write(&path, text).expect("the folder is writable");
        path
    }
}

fn given(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Debian keeps servers off an ordinary user's `PATH`.
fn find(program: &str, package: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let mut postgres: Vec<_> = versions.map(|version| version.path().join("bin")).collect();
    postgres.sort();
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(iter::once(Path::new("/usr/sbin").to_owned()))
        .chain(postgres.into_iter().rev())
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
        .unwrap_or_else(|| {
            panic!("{program} is not installed: run scripts/test, or `apt-get install {package}`")
        })
}
