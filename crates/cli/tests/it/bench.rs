use serde_json::{Value, json};

use crate::{FOLDER, GGUF, Puna, puna};

fn bench(flags: &str) -> Puna {
    puna(&format!("bench -m {GGUF} {flags}"))
}

fn rows(flags: &str) -> Vec<Value> {
    serde_json::from_str(&bench(&format!("{flags} -o json")).stdout()).unwrap()
}

fn columns(rows: &[Value], keys: &[&str]) -> Value {
    rows.iter().map(|row| keys.iter().map(|&key| row[key].clone()).collect::<Value>()).collect()
}

#[test]
fn every_combination_is_a_row() {
    let rows = rows("-p 8 -n 4,0 -pg 3,2 -d 0,40 -npl 1,3 -r 2 -t 1");
    let expected = json!([
        [8, 0, 0, 1],
        [0, 4, 0, 1],
        [0, 4, 0, 3],
        [3, 2, 0, 1],
        [3, 2, 0, 3],
        [8, 0, 40, 1],
        [0, 4, 40, 1],
        [0, 4, 40, 3],
        [3, 2, 40, 1],
        [3, 2, 40, 3],
    ]);
    assert_eq!(columns(&rows, &["n_prompt", "n_gen", "n_depth", "n_parallel"]), expected);
    for row in rows {
        let number = |value: &Value| value.as_f64().unwrap();
        let tokens = (number(&row["n_prompt"]) + number(&row["n_gen"])) * number(&row["n_parallel"]);
        let rates = [0, 1].map(|run| tokens * 1e9 / number(&row["samples_ns"][run]));
        assert!((number(&row["samples_ts"][1]) / rates[1] - 1.0).abs() < 1e-6, "{row}");
        assert!((number(&row["avg_ts"]) * 2.0 / (rates[0] + rates[1]) - 1.0).abs() < 1e-6, "{row}");
    }
}

#[test]
fn models_and_threads_take_lists() {
    let rows = rows(&format!("-m {FOLDER} -p 2 -n 0 -r 1 -t 1-2"));
    let expected = json!([[GGUF, 1], [GGUF, 2], [FOLDER, 1], [FOLDER, 2]]);
    assert_eq!(columns(&rows, &["model_filename", "n_threads"]), expected);
}

#[test]
fn each_format_holds_the_rows() {
    let lines = |format: &str| -> Vec<String> {
        bench(&format!("-p 4 -n 2 -r 1 -fa 1 -o {format}")).stdout().lines().map(String::from).collect()
    };
    let markdown = lines("md");
    assert!(markdown.len() == 4 && markdown[2].contains(" pp4 |") && markdown[3].contains(" tg2 |"), "{markdown:?}");
    let csv = lines("csv");
    let column = csv[0].split(',').rev().position(|name| name == "n_gen").unwrap();
    assert_eq!((csv.len(), csv[2].rsplit(',').nth(column)), (3, Some("\"2\"")));
    let jsonl: Vec<Value> = lines("jsonl").iter().map(|line| line.parse().unwrap()).collect();
    assert_eq!(columns(&jsonl, &["test"]), json!([["pp4"], ["tg2"]]));
}

#[test]
fn batched_flags_give_the_batched_table() {
    assert!(bench("-npp 8 -ntg 4 -npl 2 -c 2048").stdout().contains("S_TG t/s"));
    let rows = rows("-npp 8 -ntg 4 -npl 1,4");
    assert_eq!(columns(&rows, &["pp", "tg", "pl", "n_kv"]), json!([[8, 4, 1, 12], [8, 4, 4, 48]]));
}

#[test]
fn impossible_tests_are_refused() {
    bench("-p 0 -n 0").fails(&["nothing to measure"]);
    bench("-r 0").fails(&["repetitions"]);
    bench("-npl 0").fails(&["-npl"]);
    bench("-npl 9 -ub 8").fails(&["9 sequences", "8 tokens"]);
    bench("-c 100").fails(&["513", "100"]);
    bench("-o xml").fails(&["xml", "jsonl"]);
}

#[test]
fn the_profile_accounts_for_the_timed_run_alone() {
    let (_, profile) = bench("-p 0 -n 20 -d 200 --profile").streams();
    let shares = profile.split_whitespace().filter_map(|word| word.strip_suffix('%')?.parse::<f64>().ok());
    assert!((shares.sum::<f64>() - 100.0).abs() < 1.0, "{profile}");
    assert!(profile.contains("\nattention") && profile.contains("\ngate and up BF16 128x64"), "{profile}");
}
