use super::*;

const LINES: &str = "{\"id\":1,\"city\":\"Zürich\",\"fare\":2,\"day\":\"2024-01-31\"}\n{\"fare\":0.5,\"id\":2}\n";
const TABLE: &str = "id:Int64 city:Text fare:Float64 day:Date32\n1|Zürich|2.0|2024-01-31\n2|NULL|0.5|NULL";

#[test]
fn every_layout_gives_the_same_rows() {
    let array = format!("[{}]", LINES.replacen('\n', ",\n", 1));
    for form in [
        LINES.to_owned(),
        format!("\u{feff}{}", LINES.replace('\n', "\r\n\r\n")),
        LINES.replace('\n', "\r"),
        LINES.trim_end().to_owned(),
        LINES.replace(',', ",\n  "),
        LINES.replace('ü', "\\u00fc"),
        array.replace(',', " ,\n"),
        array,
    ] {
        for name in ["a.json", "a.JSONL"] {
            assert_eq!(shown(name, &form, &[]), TABLE, "{form}");
        }
    }
    assert_eq!(shown("a.jsonl.zst", zstd::encode_all(LINES.as_bytes(), 1).unwrap(), &[]), TABLE);
}

#[test]
fn values_keep_what_they_say() {
    for (values, expected) in [
        (r#""007" "8""#, "Text\n007\n8"),
        ("123456789012345678901234 1", "Text\n123456789012345678901234\n1"),
        (r#"1 "a" [true,{"k":"\"",  "l":[]}]"#, "Text\n1\na\n[true,{\"k\":\"\\\"\",\"l\":[]}]"),
        (r#"1 NaN "-Infinity""#, "Float64\n1.0\nNaN\n-inf"),
        ("null true", "Boolean\nNULL\ntrue"),
        ("[1,2.5] [] null", "List(Float64)\n[1.0, 2.5]\n[]\nNULL"),
        (r#"{"a":1} {"b":"x"}"#, "Struct(\"a\": Int64, \"b\": Text)\n{a: 1, b: NULL}\n{a: NULL, b: x}"),
    ] {
        let lines: String = values.replace("  ", "").split(' ').map(|value| format!("{{\"x\":{value}}}\n")).collect();
        assert_eq!(shown("a.jsonl", lines, &[]), format!("x:{expected}"));
    }
    assert_eq!(shown("a.jsonl", r#"{"a":1,"A":2}"#, &[]), "a:Int64 A_1:Int64\n1|2");
}

#[test]
fn one_column_reads_the_same_whatever_the_others_hold() {
    for other in [r#""a\"b\\""#, "-1e3", "null", r#"{"a": 7}"#, r#"["}", 1]"#] {
        let folder = Folder::new();
        let rows = format!("{{\"a\": 1, \"A\": {other}}}\n{{\"A\":{other},\"a\":null}}\n").repeat(700);
        let dataset = Files::default().open(&folder.put("a.jsonl", rows), &options(&[]), None).unwrap();
        let found = batches(&dataset, &[0], &[], u64::MAX).unwrap();
        assert_eq!(
            show(&concat_batches(&found[0].schema(), &found).unwrap()),
            format!("a:Int64{}", "\n1\nNULL".repeat(700))
        );
    }
}

#[test]
fn deep_nesting_takes_no_stack() {
    let deep = format!("{{\"x\":{}{}}}\n", "[".repeat(20_000), "]".repeat(20_000));
    assert_eq!(shown("a.jsonl", deep, &[]).matches('[').count(), 20_000);
}

#[test]
fn malformed_files_are_refused_with_their_line() {
    assert_refused("a.jsonl", "{\"a\":1}\n{\"a\":2}\n{\"a\":x}\n", &[], &["line 3", "not the JSON expected"]);
    assert_refused("a.jsonl", "{\"a\":1}\n{\"a\":", &[], &["line 2", "cut short"]);
    assert_refused("a.json", "[{\"a\":1},\n{\"a\":2},", &[], &["line 2", "cut short"]);
    assert_refused("a.json", "[1, 2]", &[], &["'1' is not an object"]);
    assert_refused("a.jsonl", b"{\"a\":1}\n{\"a\":\"\xfc\"}\n", &[], &["line 2", "not UTF-8"]);
    let long = format!("{{\"a\":\"{}\"}}\n", "x".repeat(1 << 20));
    assert_refused("a.jsonl", long, &[("max_record_bytes", "1000")], &["line 1", "limit of 1000"]);
}

#[test]
fn what_the_sample_missed_is_never_dropped() {
    let rows = "{\"n\":1}\n".repeat(3000);
    for (late, said, columns) in
        [("{\"n\":1.5}", "column n holds '1.5'", "n:Float64"), ("{\"m\":1}", "key 'm' is new", "n:Int64 m:Int64")]
    {
        let content = format!("{rows}{late}\n{rows}");
        assert_refused("a.jsonl", &content, &[("sample_size", "10")], &["line 3001", said, "sample_size"]);
        assert_eq!(shown("a.jsonl", &content, &[]).lines().next(), Some(columns));
    }
}

#[test]
fn declared_columns_match_in_any_letter_case() {
    let declared = schema(&[("FARE", DataType::Decimal128(4, 1))]);
    let batch = read(&Folder::new().put("a.jsonl", LINES), &[], Some(declared)).unwrap();
    assert_eq!(show(&batch), "FARE:Decimal128(4, 1)\n2.0\n0.5");
}
