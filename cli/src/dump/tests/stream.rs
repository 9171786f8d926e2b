//! Dumps that are longer than what is held of them at a time.

use std::cell::Cell;

use serde_json::json;

use super::*;

/// A ConfigMap of which few fit in a piece.
fn filler() -> Value {
    json!({"apiVersion": "v1", "data": {"a": "x".repeat(PIECE / 3)}, "kind": "ConfigMap"})
}

#[test]
fn an_item_is_handed_on_soon_after_it_is_read_and_its_list_does_not_keep_it() {
    let whole = list(&vec![filler(); 30]);
    for text in [whole.to_string(), format!("{whole:#}"), yaml(&whole)] {
        let (read, mut taken) = (Cell::new(0), 0);
        let pieces = text.as_bytes().chunks(4096).map(|piece| {
            read.set(read.get() + piece.len());
            String::from_utf8(piece.into())
        });
        let list = Window::read(pieces, 1, |window| {
            let syntax = segments::next(window).unwrap().unwrap();
            parse(syntax, window, &mut |list, item| {
                taken += item.json.len();
                assert!(read.get() < taken + 5 * PIECE, "{} read, {taken} taken", read.get());
                list.has_settled(item)
            })
        });
        assert_eq!(list.unwrap().unwrap().items.unwrap().len(), 0);
    }
}

#[test]
fn a_fault_far_into_a_list_has_its_line() {
    let broken = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": 4});
    let whole = list(&[vec![filler(); 7], vec![broken, filler()]].concat());
    for (text, start) in [(format!("{whole:#}"), "\n    {"), (yaml(&whole), "- apiVersion")] {
        let (at, _) = text.match_indices(start).nth(7).unwrap();
        let fault = reading_in_pieces(&text, PIECE).unwrap_err();
        assert_eq!(fault.line, text[..=at].lines().count() + usize::from(start.starts_with('\n')));
        assert!(fault.cause.contains("this Pod cannot be read"), "{fault:?}");
    }
}

#[test]
fn anchors_and_merges_reach_across_pieces_and_keep_the_lines_after_them() {
    let long = "x".repeat(PIECE);
    let text = format!(
        "items:\n- &a\n  a: {long}\n  b: 1\n- <<:\n    a: {long}\n    b: 1\n- *a\n- <<: *a\n- {{}}\n"
    );
    let items = documents(&text).unwrap().remove(0).items.unwrap();
    assert_eq!(items.iter().map(|it| it.line).collect::<Vec<_>>(), [3, 5, 8, 9, 10]);
    assert!(items[..4].iter().all(|it| it.json == json!({"a": long, "b": 1}).to_string()));
}

#[test]
fn the_items_of_what_turns_out_to_be_no_list_are_not_read() {
    let other = json!({"apiVersion": "example.com/v1", "items": objects(), "kind": "Backup"});
    for text in [other.to_string(), yaml(&other)] {
        assert_eq!(reading(&text), reading(""));
    }
}

#[test]
fn bytes_that_are_not_text_are_named_and_not_the_fault_that_follows_from_them() {
    let bytes = [format!("[{},\n", json!(vec![filler(); 4])).as_bytes(), b"\"caf\xe9\"]"].concat();
    let error = Dump::default().add_stream("a.json", &bytes[..]).unwrap_err();
    assert!(
        format!("{error:#}").starts_with("cannot read a.json: line 2 is not UTF-8"),
        "{error:#}"
    );
}
