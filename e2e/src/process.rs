//! Child processes that cannot outlive us, and ports for them.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
pub use rustix::process::Signal;
use rustix::process::{Pid, getpid, getppid, kill_process, set_parent_process_death_signal};

/// A server, killed when this is dropped or when our own process ends in any way.
pub struct Process {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Process {
    /// Starts `command` with its output appended to `log`.
    pub fn start(mut command: Command, log: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).open(log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        Ok(Self { child: Mutex::new(spawn(command)?), log: log.to_owned() })
    }

    pub fn id(&self) -> u32 {
        self.child.lock().id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child.lock();
        // Once it is reaped, its ID may be another's.
        ensure!(child.try_wait()?.is_none(), "the process has ended:\n{}", self.tail());
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().try_wait().ok().flatten()
    }

    /// Sends SIGKILL and waits for the end.
    pub fn kill(&self) {
        let mut child = self.child.lock();
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    /// The end of the log.
    pub fn tail(&self) -> String {
        last_lines(self.log().lines())
    }

    /// The user and system time so far. `/proc` counts in steps of 10 ms, which is more than some measures take in all.
    pub fn cpu(&self) -> Result<Duration> {
        let pid = self.id().try_into()?;
        let mut clock = 0;
        let mut time = libc::timespec::default();
        // SAFETY: each call writes only through its last argument, which points to a local of the right type.
        #[allow(unsafe_code)]
        let read = unsafe {
            libc::clock_getcpuclockid(pid, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0
        };
        ensure!(read && self.exit_status().is_none(), "a process has ended:\n{}", self.tail());
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }

    /// A figure in KiB from the kernel's status page, such as `VmRSS` or `VmHWM`.
    pub fn memory_kib(&self, field: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let line = status.lines().find(|line| line.starts_with(field));
        let figure = line.and_then(|line| line.split_whitespace().nth(1));
        Ok(figure.with_context(|| format!("a process has ended:\n{}", self.tail()))?.parse()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn read_log(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned()
}

pub(crate) fn last_lines<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let lines: Vec<_> = lines.collect();
    lines[lines.len().saturating_sub(30)..].join("\n")
}

/// Runs `command` to its end and returns its standard output. A failure carries its standard error.
pub fn run(mut command: Command) -> Result<String> {
    let shown = format!("{command:?}");
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let output = spawn(command)?.wait_with_output()?;
    ensure!(
        output.status.success(),
        "{shown}: {}\n{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Starts a child that the kernel kills when this process ends.
pub fn spawn(mut command: Command) -> Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    // The death signal follows the spawning thread, so that must be one which never ends.
    static SPAWNER: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (sender, jobs) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in jobs {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });

    let program = command.get_program().to_owned();
    let parent = getpid();
    let tie_to_parent = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() == Some(parent) { Ok(()) } else { Err(io::ErrorKind::BrokenPipe.into()) }
    };
    // SAFETY: between fork and exec this makes two system calls, and neither allocates nor locks.
    #[allow(unsafe_code)]
    unsafe {
        command.pre_exec(tie_to_parent)
    };
    let (reply, child) = mpsc::channel();
    SPAWNER.send((command, reply)).ok().context("the spawning thread has ended")?;
    child.recv()?.with_context(|| format!("cannot start {}", program.display()))
}

/// A TCP port on 127.0.0.1 that stays ours, also while its server restarts.
pub fn free_port() -> Result<u16> {
    // Holding the UDP port of the same number keeps other runs of this harness away.
    static RESERVATIONS: Mutex<Vec<UdpSocket>> = Mutex::new(Vec::new());
    // Below the range from which the kernel takes the ports of outgoing connections.
    for port in std::iter::repeat_with(|| fastrand::u16(20_000..32_000)).take(1000) {
        let address = (Ipv4Addr::LOCALHOST, port);
        if let Ok(reservation) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            RESERVATIONS.lock().push(reservation);
            return Ok(port);
        }
    }
    anyhow::bail!("no free port on 127.0.0.1")
}
