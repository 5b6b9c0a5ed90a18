//! What users of kubectl and of a shell take for granted.

use std::{fs, net::TcpListener};

use super::*;

#[test]
fn text_from_objects_cannot_steer_a_terminal() {
    let sly = "x\u{1b}[2J\u{9b}\u{202e}\r";
    let [host, slice] = node(sly, 0);
    let devices = json!([{"name": sly, "taints": [{"key": sly, "effect": "NoSchedule"}]}]);
    let objects = [host, with(slice, "spec.devices", devices), with(pod("p"), "spec.nodeName", sly)];
    // Only an object that claims to have passed a server can have such names.
    let stored = objects.map(|object| with(object, "metadata.resourceVersion", "1"));
    let input = list(cluster(0).into_iter().chain(stored));
    let broken = list([object("Pod", sly, json!({"priority": sly}))]);
    for (arguments, input) in ["simulate", "devices", "explain p"]
        .into_iter()
        .flat_map(|command| {
            ["table", "json", "yaml"].map(|format| (format!("{command} -f - -o {format}"), &input))
        })
        .chain([("simulate -f -".into(), &broken)])
    {
        let ran = claimant(&arguments, input);
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("[2J"), "{arguments}: {printed}");
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{arguments}: {printed:?}");
    }
    assert_eq!(claimant("simulate -f - -o json", &input).each("node"), [sly]);
}

#[test]
fn yaml_says_what_json_says() {
    for command in ["simulate", "devices", "explain trainer"] {
        let read = |format: &str| {
            let text = claimant(&format!("{command} -f examples/gpu-cluster -o {format}"), "").stdout;
            assert_eq!(text.starts_with('{'), format == "json", "{text}");
            let timeless = Vec::from_iter(text.lines().filter(|line| !line.contains("decisionMicros")));
            serde_saphyr::from_str::<Value>(&timeless.join("\n")).unwrap()
        };
        assert_eq!(read("yaml"), read("json"), "{command}");
    }
}

#[test]
fn a_closed_pipe_ends_the_command_quietly() {
    for arguments in
        ["devices -f examples/shares.yaml", "simulate -f examples/shares.yaml -o json", "completions zsh"]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let output = Command::new(BINARY).args(arguments.split(' ')).stdout(writer).output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{arguments}");
    }
}

#[test]
fn under_the_plugins_name_help_speaks_of_kubectl() {
    let folder = tempfile::tempdir().unwrap();
    let plugin = folder.path().join("kubectl-claimant");
    std::os::unix::fs::symlink(BINARY, &plugin).unwrap();
    let help =
        String::from_utf8(Command::new(plugin).args(["explain", "-h"]).output().unwrap().stdout).unwrap();
    assert!(help.contains("Usage: kubectl claimant explain"), "{help}");
    assert!(help.contains("\n  kubectl claimant explain trainer"), "{help}");
}

#[test]
fn there_are_a_version_and_completions() {
    assert_eq!(claimant("--version", "").stdout, format!("claimant {}\n", env!("CARGO_PKG_VERSION")));
    for shell in ["bash", "zsh", "fish"] {
        assert!(claimant(&format!("completions {shell}"), "").stdout.contains("all-namespaces"));
    }
}

#[test]
fn a_wrong_context_or_an_unreachable_cluster_takes_one_line() {
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let config = json!({
        "current-context": "here",
        "contexts": [{"name": "here", "context": {"cluster": "closed"}}],
        "clusters": [{"name": "closed", "cluster": {"server": format!("http://{address}")}}],
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, config.to_string()).unwrap();
    for command in ["devices", "explain p"] {
        let arguments = format!("{command} --kubeconfig {}", file.path().display());
        claimant(&arguments, "").assert_refused(&[&address, "refused"]);
        claimant(&format!("{arguments} --context there"), "").assert_refused(&["context", "there"]);
    }
}

#[test]
fn run_refuses_to_start_until_it_is_kept_apart_from_other_allocators() {
    let ran = claimant("run --kubeconfig /dev/null", "");
    assert_eq!(ran.status, 1);
    for flag in ["--guard-listen", "--node-selector", "--sole-allocator"] {
        assert!(ran.stderr.contains(flag), "{}", ran.stderr);
    }
}

#[test]
fn a_terminal_gets_the_same_words_as_a_pipe_in_shorter_lines() {
    for arguments in ["explain trainer -f examples/gpu-cluster", "simulate -f examples/partitions.yaml"] {
        let piped = claimant(arguments, "").stdout;
        assert!(piped.lines().any(|line| line.len() > 80), "{piped}");
        assert!(at_80_columns(arguments, "").split_whitespace().eq(piped.split_whitespace()));
    }
}
