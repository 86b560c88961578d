//! Plain text, as dataflow jobs leave it.

use arrow::datatypes::DataType;

use crate::{Folder, assert_refused, read, schema, show, shown};

#[test]
fn a_part_has_a_key_and_a_value_and_no_header_or_quotes() {
    let expected = "key:Text value:Text\n\"a|1\nb,c|2\t3\n|NULL\nd|\ne|NULL";
    for ending in ["\n", "\r\n", "\r"] {
        let text = ["\"a\t1", "b,c\t2\t3", "", "d\t", "e"].join(ending);
        assert_eq!(shown("part-00000", &text, &[]), expected);
        assert_eq!(shown("part-r-00001", format!("\u{feff}{text}{ending}"), &[]), expected);
    }
    assert_eq!(shown("log.txt", "", &[("format", "text")]), "key:Text value:Text");
}

#[test]
fn declared_columns_are_taken_in_order() {
    let columns = schema(&[("word", DataType::Utf8View), ("n", DataType::Int32), ("rest", DataType::Utf8View)]);
    let path = Folder::new();
    let rows = read(&path.put("part-00000", "a\t 7\tx\ty\n\\N\t\\N\nb\t\t\n"), &[], Some(columns)).unwrap();
    assert_eq!(show(&rows), "word:Text n:Int32 rest:Text\na|7|x\ty\n\\N|NULL|NULL\nb|NULL|");
}

#[test]
fn long_lines_are_read_up_to_a_limit_and_bad_bytes_are_named() {
    let text = format!("a\n{}\nb\n", "x".repeat(600_000));
    assert_eq!(shown("part-00000", &text, &[]).len(), 600_039);
    assert_refused("part-00000", &text, &[("max_record_bytes", "300000")], &["line 2", "longer than"]);
    assert_refused("part-00000", b"a\nb\t\xff\n", &[], &["line 2", "not UTF-8"]);
}
