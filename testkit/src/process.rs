//! Child processes and their folder, neither of which outlives this process.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

/// PostgreSQL's children leave its process group, so they are found by parent. The parent is
/// stopped first, so that it forks no more meanwhile.
const SIGNAL_TREE: &str = r#"
signal() { kill -STOP "$2"; tree="$(pgrep -P "$2") $2"; kill "-$1" $tree; [ "$1" = STOP ] || kill -CONT $tree; }
"#;

/// Each line of input lists the live processes as `SIGNAL:pid`. Input ends when the owner does,
/// however it dies.
const WATCHDOG: &str = r#"
while read -r line; do live=$line; done
for entry in $live; do signal "${entry%:*}" "${entry#*:}"; done
for entry in $live; do
    tries=0
    while kill -0 "${entry#*:}" && [ $((tries += 1)) -le 20 ]; do sleep 0.05; done
done
rm -rf "$1"
"#;

/// The processes of one server.
pub(crate) struct Group {
    watchdog: Child,
    /// Each with the signal that ends it at once.
    children: Vec<(Child, &'static str)>,
}

impl Group {
    /// Takes charge of removing `folder`.
    pub(crate) fn new(folder: &Path) -> Self {
        // In a process group of its own, it survives the Ctrl-C that ends the tests.
        let watchdog = shell(WATCHDOG).arg(folder).stdin(Stdio::piped()).process_group(0).spawn();
        Self { watchdog: watchdog.expect("sh starts"), children: Vec::new() }
    }

    /// Starts `command` with its output in `log`, and returns its process id.
    pub(crate) fn spawn(&mut self, command: &mut Command, log: &Path, end: &'static str) -> u32 {
        let log = File::create(log).expect("the log can be created");
        command.stdout(log.try_clone().expect("the log can be shared")).stderr(log);
        let child = command.spawn().unwrap_or_else(|e| panic!("cannot start {command:?}: {e}"));
        let pid = child.id();
        self.children.push((child, end));
        self.report();
        pid
    }

    /// Runs `command` to its end. The error is its output.
    pub(crate) fn run(&mut self, command: &mut Command, log: &Path) -> Result<(), String> {
        self.spawn(command, log, "KILL");
        let (mut child, _) = self.children.pop().expect("a child was just added");
        let status = child.wait().expect("the child can be awaited");
        self.report();
        if status.success() {
            return Ok(());
        }
        Err(format!("{command:?}: {status}\n{}", fs::read_to_string(log).unwrap_or_default()))
    }

    /// How the newest process ended, if it has.
    pub(crate) fn exited(&mut self) -> Option<ExitStatus> {
        let status = self.children.last_mut()?.0.try_wait().expect("the child can be polled")?;
        self.children.pop();
        self.report();
        Some(status)
    }

    pub(crate) fn signal(&self, name: &str) {
        for (child, _) in &self.children {
            signal(name, child);
        }
    }

    pub(crate) fn kill(&mut self) {
        while let Some((mut child, end)) = self.children.pop() {
            signal(end, &child);
            let _ = child.wait();
            self.report();
        }
    }

    fn report(&mut self) {
        let live: String =
            self.children.iter().map(|(child, end)| format!("{end}:{} ", child.id())).collect();
        if let Some(pipe) = &mut self.watchdog.stdin {
            let _ = writeln!(pipe, "{live}");
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
        // Waiting closes the pipe, which has the watchdog remove the folder.
        let _ = self.watchdog.wait();
    }
}

fn signal(name: &str, child: &Child) {
    shell(r#"signal "$1" "$2""#).args([name, &child.id().to_string()]).status().expect("sh starts");
}

fn shell(script: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", &format!("{SIGNAL_TREE}{script}"), "sh"]);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    command
}
