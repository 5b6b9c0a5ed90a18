//! The benchmark's short form, so that it keeps working. No time is asserted.

use std::fs;
use std::process::Command;

use anyhow::Result;
use claimant_e2e::process::run;

#[test]
fn the_short_benchmark_measures_every_target_that_needs_no_kubelet() -> Result<()> {
    let out = tempfile::tempdir()?;
    let mut bench = Command::new(env!("CARGO_BIN_EXE_claimant-e2e"));
    bench.args(["bench", "--short", "--out"]).arg(out.path());
    let table = run(bench)?;

    let judged = table.lines().filter(|row| row.ends_with("| met |") || row.ends_with("| **missed** |"));
    assert_eq!(judged.count(), 43, "{table}");
    assert!(!table.contains("NaN") && !table.contains("inf"), "{table}");
    let plot = fs::read_to_string(out.path().join("results.svg"))?;
    for side in
        ["three-write floor", "claimant as installed", "claimant as extender", "stock at its defaults"]
    {
        assert!(table.contains(side) && plot.contains(side), "{side}");
    }
    Ok(())
}
