//! `--baseline` and `--plot`.

use serde_json::{Value, json};

use crate::Shell;

const RUN: &str = "latency --dispatches 3 --warmup 0";
const AGAIN: &str = "latency --dispatches 3 --warmup 0 --baseline saved.json";

/// A saved run so slow that no real one can fall behind it.
fn slow_run(shell: &Shell) -> Value {
    let mut saved = shell.json(RUN);
    saved["rows"][0]["p50_ns"] = json!(1e12);
    saved
}

#[test]
fn a_regression_sets_the_exit_code_and_the_report_is_still_printed() {
    let shell = Shell::new();
    let mut saved = slow_run(&shell);
    saved["rows"][0]["p99_ns"] = json!(1);
    shell.write("saved.json", saved.to_string());
    assert_eq!(shell.json(AGAIN)["baseline"]["rows"][0]["regressed"], false);

    let (report, message) = shell.exits(1, &format!("{AGAIN} --statistic p99 --json"));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert_eq!(report["baseline"]["rows"][0]["regressed"], true);
    assert!(message.contains("slower than the baseline"), "{message}");
    shell.text(&format!("{AGAIN} --statistic p99 --threshold 1e15%"));
}

#[test]
fn a_file_that_an_editor_saved_again_still_loads() {
    let shell = Shell::new();
    let text = format!("\u{feff}{:#}\n\n", slow_run(&shell));
    let text = text.replace('\n', "\r\n").replace("  ", "\t");
    let utf16 = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.into_bytes(), utf16] {
        shell.write("saved.json", bytes);
        assert_eq!(shell.json(AGAIN)["baseline"]["rows"][0]["before"], 1e12);
    }
}

#[test]
fn any_other_file_gets_its_cause_named() {
    let shell = Shell::new();
    shell.fails(1, AGAIN, "No such file");
    let saved = slow_run(&shell);
    let with = |pointer: &str, value: Value| {
        let mut edited = saved.clone();
        *edited.pointer_mut(pointer).unwrap() = value;
        edited.to_string()
    };
    for (text, cause) in [
        (String::new(), "it is empty"),
        (shell.text(RUN), "not the JSON"),
        (saved.to_string()[..100].into(), "EOF"),
        ("[]".into(), "not the JSON"),
        ("{}".into(), "aqlbench did not write it"),
        (with("/format_version", json!(2)), "format_version is 2"),
        (with("/command", json!("throughput")), "from `throughput`"),
        (with("/rows", json!([])), "no rows"),
        (with("/rows", json!(7)), "damaged"),
        (with("/rows/0/p50_ns", json!("fast")), "string \"fast\""),
        (with("/rows/0/p50_ns", json!(0)), "not a positive number"),
        (
            with("/rows/0/name", json!("latency/batch=2")),
            "not in this run",
        ),
        (with("/agent/target", json!("gfx0")), "gfx0"),
        (with("/settings/rate", json!(5)), "rate = 5"),
    ] {
        shell.write("saved.json", text);
        shell.fails(1, AGAIN, cause);
    }
}

#[test]
fn a_plot_names_every_row() {
    let shell = Shell::new();
    shell.text(&format!("{RUN} --batch 1,2 --plot rows.svg"));
    let plot = String::from_utf8(shell.read("rows.svg")).unwrap();
    assert!(
        plot.starts_with("<svg") && plot.contains("latency/batch=2") && plot.contains("Agent: ")
    );
    assert!(!plot.contains("NaN"));
}

#[test]
fn other_arguments_get_a_note() {
    let shell = Shell::new();
    let fill = format!("{RUN} builtin fill --grid 1 --workgroup 1 --arg out:a:4 u32:1");
    let mut saved = shell.json(&format!("{fill} u32:1 --save saved.json"));
    let notes = |last| {
        let report = shell.json(&format!(
            "{fill} {last} --baseline saved.json --threshold 1e15"
        ));
        report["baseline"]["notes"].to_string()
    };
    assert_eq!(notes("u32:1"), "[]");
    assert!(notes("u32:0").contains("u32:0"));
    saved.as_object_mut().unwrap().remove("kernel_options");
    shell.write("saved.json", saved.to_string());
    assert!(notes("u32:1").contains("does not record its --arg"));
}

/// The file is from the release that began `format_version` 1.
#[test]
fn a_result_of_format_1_still_loads() {
    let (shell, text) = (Shell::new(), include_str!("format_1.json"));
    shell.write("saved.json", text);
    let saved: Value = serde_json::from_str(text).unwrap();
    let kernel = "builtin empty --grid 1 --workgroup 1";
    let report = shell.json(&format!("{AGAIN} {kernel} --agent cpu --threshold 1e15"));
    assert_eq!(report["baseline"]["rows"][0]["before"], saved["p50_ns"]);
    let keys = |object: &Value| Vec::from_iter(object.as_object().unwrap().keys().cloned());
    for pointer in ["", "/machine", "/agent", "/settings", "/rows/0"] {
        let [then, now] = [&saved, &report].map(|it| keys(it.pointer(pointer).unwrap()));
        assert!(then.iter().all(|key| now.contains(key)), "{now:?}");
    }
}
