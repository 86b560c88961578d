use super::*;

#[test]
fn files_are_matched_by_column_name() {
    let folder = Folder::new();
    folder.put("t/1.csv", "id,fare,day\n1,2,01/02/2024\n");
    folder.put("t/2.csv", "Fare;ID;note;day\n2,5;x;hi;31/01/2024\n");
    folder.put("t/3.csv", "");
    folder.put("t/_SUCCESS", "");
    let expected = "id:Text fare:Float64 day:Date32 note:Text\n1|2.0|2024-02-01|NULL\nx|2.5|2024-01-31|hi";
    for location in ["t", "t/", "t/*.csv", "**/?.csv"] {
        assert_eq!(show(&read(&folder.path(location), &[], None).unwrap()), expected);
    }
}

#[test]
fn folder_names_become_columns_and_prune_files() {
    let folder = Folder::new();
    folder.put("t/year=2023/city=La%20Paz/a.jsonl", "{\"n\":1}\n");
    folder.put("t/year=2024/city=__HIVE_DEFAULT_PARTITION__/a.jsonl", "{\"n\":2}\n");
    let expected = "n:Int64 year:Int64 city:Text\n1|2023|La Paz\n2|2024|NULL";
    assert_eq!(show(&read(&folder.path("t"), &[], None).unwrap()), expected);

    let dataset = Files::default().open(&folder.path("t"), &options(&[]), None).unwrap();
    let bound = Bound { column: 1, low: Some(Arc::new(arrow::array::Int64Array::from(vec![2024]))), high: None };
    let found: Vec<String> = batches(&dataset, &[0], &[bound], u64::MAX).unwrap().iter().map(show).collect();
    assert_eq!(found, ["n:Int64\n2"]);
}

#[test]
fn what_cannot_be_opened_is_named() {
    let folder = Folder::new();
    folder.put("t/a.csv", "a\n1\n");
    folder.put("t/b.json", "{}");
    folder.put("a.dat", "a\n1\n");
    for (location, said) in [
        ("none.csv", "none.csv: No such file"),
        ("*.parquet", "no files match"),
        ("t", "different kinds"),
        ("a.dat", "cannot tell the format"),
    ] {
        assert_says(read(&folder.path(location), &[], None).unwrap_err(), &[location, said]);
    }
    assert_says(read("ftp://a.csv", &[], None).unwrap_err(), &["ftp:// is not a known file system"]);
}

#[test]
fn a_file_that_changes_under_a_query_is_refused() {
    let folder = Folder::new();
    let dataset = Files::default().open(&folder.put("a.csv", "a\n1\n"), &options(&[]), None).unwrap();
    folder.put("a.csv", "a\n1\n2\n");
    assert_says(whole(&dataset, u64::MAX).unwrap_err(), &["a.csv changed"]);
}

#[test]
fn files_with_and_without_a_header_need_declared_columns() {
    let folder = Folder::new();
    for (name, content) in [("parts/1.csv", "a,b\n1,2\n"), ("parts/2.csv", "3,4\n5,6\n"), ("parts/3.csv", "")] {
        folder.put(name, content);
    }
    let parts = folder.path("parts");
    assert_says(read(&parts, &[], None).unwrap_err(), &["1.csv has a header", "2.csv has none", "declare"]);
    let declared = schema(&[("a", DataType::Int64), ("b", DataType::Int64)]);
    assert_eq!(show(&read(&parts, &[], Some(declared)).unwrap()), "a:Int64 b:Int64\n1|2\n3|4\n5|6");
}
