//! Finding, and on first use fetching, the programs that tests run.

use std::env::{self, consts::ARCH};
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use ring::digest::{SHA256, digest};

use crate::process::run;

/// Names a folder that holds each program as `VERSION/PROGRAM` or `PROGRAM`. Nothing is then fetched.
const OWN_FOLDER: &str = "CLAIMANT_E2E_BINARIES";

/// One program at one version.
pub struct Tool {
    pub program: &'static str,
    pub version: &'static str,
    pub package: Package,
    pub official: Download,
}

/// Where a machine that reaches only package registries finds a program.
#[derive(Clone, Copy)]
pub enum Package {
    CondaForge(&'static str),
    /// The names to try, which differ between releases. The version is whichever the distribution has.
    Debian(&'static [&'static str]),
}

/// A file from a project's own releases.
pub struct Download {
    pub url: String,
    /// The published SHA-256: alone, or in a list as `sha256sum` prints it.
    pub checksum_url: String,
    /// The program's path inside the file, if that is a gzipped tar archive.
    pub member: Option<String>,
}

/// This machine's architecture as Go projects name it.
pub fn go_arch() -> &'static str {
    if ARCH == "aarch64" { "arm64" } else { "amd64" }
}

impl Tool {
    /// `kubectl`, `kubelet`, or a part of the control plane.
    pub fn kubernetes(program: &'static str, version: &'static str) -> Self {
        let url = format!("https://dl.k8s.io/release/v{version}/bin/linux/{}/{program}", go_arch());
        let package = if program == "kubectl" { "kubernetes-client" } else { "kubernetes-server" };
        let official = Download { checksum_url: format!("{url}.sha256"), url, member: None };
        Self { program, version, package: Package::CondaForge(package), official }
    }

    pub fn etcd() -> Self {
        Self::of_etcd("etcd")
    }

    pub fn of_etcd(program: &'static str) -> Self {
        let version = "3.4.16";
        let release = format!("https://github.com/etcd-io/etcd/releases/download/v{version}");
        let archive = format!("etcd-v{version}-linux-{}", go_arch());
        let official = Download {
            url: format!("{release}/{archive}.tar.gz"),
            checksum_url: format!("{release}/SHA256SUMS"),
            member: Some(format!("{archive}/{program}")),
        };
        Self { program, version, package: Package::CondaForge("etcd"), official }
    }

    /// conda-forge's `prometheus` does not have it.
    fn promtool() -> Self {
        let version = "2.42.0";
        let release = format!("https://github.com/prometheus/prometheus/releases/download/v{version}");
        let archive = format!("prometheus-{version}.linux-{}", go_arch());
        let official = Download {
            url: format!("{release}/{archive}.tar.gz"),
            checksum_url: format!("{release}/sha256sums.txt"),
            member: Some(format!("{archive}/promtool")),
        };
        Self { program: "promtool", version, package: Package::Debian(&["promtool", "prometheus"]), official }
    }

    pub fn command(&self) -> Result<Command> {
        Ok(Command::new(self.path()?))
    }

    pub fn path(&self) -> Result<PathBuf> {
        let Self { program, version, .. } = self;
        let Some(folder) = env::var_os(OWN_FOLDER).map(PathBuf::from) else {
            return self.cached().with_context(|| {
                format!("cannot get {program} {version}; {OWN_FOLDER} can name a folder that has it")
            });
        };
        let places = [folder.join(version).join(program), folder.join(program)];
        places.into_iter().find(|path| path.is_file()).with_context(|| {
            format!("{OWN_FOLDER}: {} has neither {version}/{program} nor {program}", folder.display())
        })
    }

    fn cached(&self) -> Result<PathBuf> {
        let cache = cache_folder()?;
        let name = match self.package {
            Package::CondaForge(package) => package,
            Package::Debian(_) => self.program,
        };
        let folder = cache.join(format!("{name}-{}", self.version));
        let path = folder.join(self.program);
        if path.is_file() {
            return Ok(path);
        }
        fs::create_dir_all(&folder)?;
        let lock = File::create(cache.join("lock"))?;
        lock.lock()?;
        if !path.is_file() {
            eprintln!("Fetching {} {} into {}", self.program, self.version, folder.display());
            // Only whole programs are moved into place, so an interrupted fetch leaves nothing to trust.
            let staging = tempfile::tempdir_in(&cache)?;
            match self.package {
                Package::CondaForge(package) if on_path("micromamba") => {
                    self.install_from_conda_forge(package, staging.path(), &folder)?;
                }
                Package::Debian(packages) if on_path("apt-get") => {
                    let fetched = self.unpack_from_debian(packages, staging.path()).or_else(|error| {
                        eprintln!("Trying the official release, since apt failed: {error:#}");
                        self.official.fetch(staging.path())
                    });
                    fs::rename(fetched?, &path)?;
                }
                _ => fs::rename(self.official.fetch(staging.path())?, &path)?,
            }
        }
        ensure!(path.is_file(), "its package has no {}", self.program);
        Ok(path)
    }

    fn install_from_conda_forge(&self, package: &str, staging: &Path, folder: &Path) -> Result<()> {
        let prefix = staging.join("prefix");
        let mut create = Command::new("micromamba");
        create.args(["create", "--quiet", "--yes", "--override-channels", "--channel", "conda-forge"]);
        create.arg("--prefix").arg(&prefix).arg(format!("{package}={}", self.version));
        run(create)?;
        for entry in fs::read_dir(prefix.join("bin"))? {
            let entry = entry?;
            fs::rename(entry.path(), folder.join(entry.file_name()))?;
        }
        Ok(())
    }

    /// Returns the program's path under `staging`. Nothing is installed, and apt keeps its lists there too, so
    /// this needs neither root nor an earlier `apt-get update`.
    fn unpack_from_debian(&self, packages: &[&str], staging: &Path) -> Result<PathBuf> {
        fs::create_dir_all(staging.join("lists/partial"))?;
        let config = staging.join("apt.conf");
        // The machine's hooks would refresh its own caches after the update.
        let settings = format!(
            r#"Dir::State::Lists "{0}/lists";
Dir::Cache "{0}";
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
"#,
            staging.display()
        );
        fs::write(&config, settings)?;
        let apt_get = |arguments: &[&str]| {
            let mut command = Command::new("apt-get");
            command.current_dir(staging).arg("--config-file").arg(&config).args(arguments);
            run(command)
        };
        apt_get(&["update"])?;
        let mut downloaded = Err(anyhow!("no package is named"));
        for package in packages {
            downloaded = downloaded.or_else(|_| apt_get(&["download", package]));
        }
        downloaded?;
        let mut files = fs::read_dir(staging)?.flatten().map(|entry| entry.path());
        let archive = files.find(|file| file.extension().is_some_and(|extension| extension == "deb"));
        let root = staging.join("root");
        let mut extract = Command::new("dpkg-deb");
        extract.arg("--extract").arg(archive.context("apt-get downloaded no package")?).arg(&root);
        run(extract)?;
        let path = root.join("usr/bin").join(self.program);
        ensure!(path.is_file(), "its package has no {}", self.program);
        Ok(path)
    }
}

/// The one on the `PATH` if there is one, since any version checks the rules.
pub fn promtool() -> Result<PathBuf> {
    find_on_path("promtool").map_or_else(|| Tool::promtool().path(), Ok)
}

impl Download {
    /// Downloads and verifies the program, and returns its path under `staging`.
    fn fetch(&self, staging: &Path) -> Result<PathBuf> {
        let curl = |url: &str, name: &str| {
            let path = staging.join(name);
            let mut command = Command::new("curl");
            command.args(["--fail", "--silent", "--show-error", "--location", "--retry", "3", "--output"]);
            command.arg(&path).arg(url);
            run(command).map(|_| path)
        };
        let published = fs::read_to_string(curl(&self.checksum_url, "checksums")?)?;
        let mut path = curl(&self.url, "download")?;
        self.verify(&fs::read(&path)?, &published)?;
        if let Some(member) = &self.member {
            let mut tar = Command::new("tar");
            tar.arg("-xzf").arg(&path).arg("-C").arg(staging).arg(member);
            run(tar)?;
            path = staging.join(member);
        }
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755))?;
        Ok(path)
    }

    fn verify(&self, content: &[u8], published: &str) -> Result<()> {
        let actual: String = digest(&SHA256, content).as_ref().iter().map(|b| format!("{b:02x}")).collect();
        let expected = published.lines().find_map(|line| {
            let mut words = line.split_whitespace();
            let sum = words.next()?;
            let is_ours = |file: &str| self.url.rsplit('/').next() == Some(file.trim_start_matches('*'));
            words.next().is_none_or(is_ours).then_some(sum)
        });
        let expected =
            expected.with_context(|| format!("{} does not list {}", self.checksum_url, self.url))?;
        ensure!(actual == expected, "{} has SHA-256 {actual}, not the published {expected}", self.url);
        Ok(())
    }
}

/// Where fetched programs are kept, outside the checkout.
pub fn cache_folder() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("neither XDG_CACHE_HOME nor HOME is set")?.join("claimant-e2e"))
}

pub fn on_path(program: &str) -> bool {
    find_on_path(program).is_some()
}

fn find_on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A release on disk: `tool`, the same in `tool.tar.gz`, and what `checksums` prints as `sums`.
    fn fetch(file: &str, member: Option<&str>, checksums: &str) -> Result<String> {
        let release = tempfile::tempdir()?;
        let staging = tempfile::tempdir()?;
        let mut publish = Command::new("sh");
        publish.current_dir(&release).arg("-ec").arg(format!(
            "printf '#!/bin/sh\\necho works' >tool; tar -czf tool.tar.gz tool; ({checksums}) >sums"
        ));
        run(publish)?;
        let url = |name: &str| format!("file://{}/{name}", release.path().display());
        let download = Download { url: url(file), checksum_url: url("sums"), member: member.map(Into::into) };
        run(Command::new(download.fetch(staging.path())?))
    }

    #[test]
    fn a_verified_download_runs() {
        assert_eq!(fetch("tool", None, "sha256sum tool | cut -c-64").unwrap(), "works\n");
        assert_eq!(fetch("tool.tar.gz", Some("tool"), "sha256sum tool tool.tar.gz").unwrap(), "works\n");
    }

    #[test]
    fn a_wrong_or_missing_checksum_is_refused() {
        let wrong = fetch("tool", None, "sha256sum tool.tar.gz | cut -c-64").unwrap_err();
        assert!(wrong.to_string().contains("not the published"), "{wrong}");
        let missing = fetch("tool", None, "sha256sum tool.tar.gz").unwrap_err();
        assert!(missing.to_string().contains("does not list"), "{missing}");
    }
}
