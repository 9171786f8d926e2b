//! The JSON that YAML is turned into, against what serde-saphyr makes of it.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::documents;

fn ours(text: &str) -> Option<Value> {
    documents(text).ok().map(|it| serde_json::from_slice(&it[0].json).unwrap())
}

fn theirs(text: &str) -> Option<Value> {
    let options = serde_saphyr::options! { strict_booleans: true };
    serde_saphyr::from_str_with_options(text, options).ok()
}

#[test]
fn scalars_tags_aliases_and_merges_mean_what_yaml_says() {
    for text in [
        "a: [~, null, NULL, 'null', true, False, yes, on, 'true', '', 10Gi, 10.0.0.1]\nb:",
        "a: [0, 7, -7, +7, 0644, 0o644, 0x1F, -0x1f, 0X1F, 0b11, 1_000, 1__0, 1.5, .5, 1e3, '1']",
        "a: [18446744073709551615, 18446744073709551616, -9223372036854775809, inf, -inf, nan]",
        "a: \"\\t\\\"\\\\\\0\\U0001F6A2\"\nb: |\n  one\n  two\nc: >-\n  one\n  two\nd: one\n  two",
        "a: [!!str 1, !!int '1', !!float 1, !!bool 'true', !!null x, !!binary aGk=, ! 1, !own 1]",
        "a: !!python/unicode 'x'\nb: !!map {c: !!seq [1]}\nd: !!timestamp 2026-03-01",
        "a: !!int x",
        "1: a\ntrue: b\n'<<': c\n\"d\\\"\": e # comment",
        "a: &t 2026-03-01T10:00:00Z\nb: *t\nc: &m\n  d: [*t]\ne: *m\nf: &t 2\ng: *t",
        "&k a: &v b\n*v : *k",
        "a: &a {x: 1, y: 1}\nb: &b {y: 2, z: 2}\nc: {x: 3, <<: [*a, *b]}\nd: {<<: *b, z: 4}",
        "a: &a {<<: {x: 1}, y: 2}\nb: {<<: *a}\nc: {<<: []}\nd: {<<: ~}",
        "a: *nowhere",
        "a: {b: 1, 'b': 2}",
        "~: a",
    ] {
        assert_eq!(ours(text), theirs(text), "{text}");
    }
}

#[test]
fn what_json_has_no_number_for_is_a_string() {
    assert_eq!(ours("a: [8e12345, .inf]"), Some(json!({"a": ["8e12345", ".inf"]})));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_looks_like_a_number_is_read_as_the_library_reads_it(
        scalar in "[-+]?(0[xob])?[0-9_.ef]{1,4}",
    ) {
        let text = format!("a: {scalar}");
        prop_assert_eq!(ours(&text), theirs(&text));
    }
}
