use std::sync::Mutex;

use arrow::array::AsArray;
use arrow::datatypes::Int64Type;
use mapfold_files::BadRecord;

use super::*;

/// The numbers read, and the records skipped, of which there may be `limit`.
fn read_skipping(path: &str, split_bytes: u64, limit: usize) -> Result<(Vec<i64>, Vec<BadRecord>)> {
    let (files, skipped) = (Files::default(), Arc::new(Mutex::new(Vec::new())));
    let dataset = files.open(path, &options(&[]), Some(schema(&[("n", DataType::Int64)])))?;
    let kept = skipped.clone();
    let hook = move |record| {
        let mut kept = kept.lock().unwrap();
        kept.push(record);
        kept.len() <= limit
    };
    let request = Request { bad_records: Some(Arc::new(hook)), ..request(&[0]) };
    let mut numbers = Vec::new();
    for split in dataset.splits(&[0], split_bytes)? {
        for batch in files.read(&dataset.reader(), &split, &request)? {
            numbers.extend(batch?.column(0).as_primitive::<Int64Type>().values());
        }
    }
    let mut skipped = skipped.lock().unwrap().clone();
    skipped.sort_by(|a, b| a.source.cmp(&b.source));
    Ok((numbers, skipped))
}

#[test]
fn bad_records_are_skipped_and_reported_up_to_a_limit() {
    type Spell = fn(i64) -> String;
    let formats: [(&str, &str, Spell, [&str; 2]); 2] = [
        ("a.csv", "n,word", |n| format!("{n},a"), ["x,\"a b\"", "5"]),
        ("a.jsonl", "", |n| format!("{{\"n\":{n}}}"), ["{\"n\":\"x\"}", "{\"n\":\"5"]),
    ];
    for (name, header, spell, bad) in formats {
        let mut lines: Vec<String> = [header.to_owned()].into_iter().chain((0..3000).map(spell)).collect();
        lines.insert(1001, bad[0].into());
        lines.insert(2501, bad[1].into());
        let folder = Folder::new();
        let path = folder.put(name, lines.join("\r\n"));
        for split_bytes in [u64::MAX, 1000] {
            let (numbers, skipped) = read_skipping(&path, split_bytes, 2).unwrap();
            assert_eq!(numbers, Vec::from_iter(0..3000));
            let found: Vec<(&str, &str)> =
                skipped.iter().map(|bad| (&bad.source[path.len()..], bad.record.as_str())).collect();
            assert_eq!(found, [(", line 1002", bad[0]), (", line 2502", bad[1])]);
            assert!(skipped[0].cause.contains("does not fit"), "{skipped:?}");
            assert_says(read_skipping(&path, split_bytes, 1).unwrap_err(), &[name, "line "]);
        }
    }
}
