use std::io;
use std::sync::Mutex;

use arrow::array::{ArrayRef, Int64Array, ListArray, StringViewArray};
use arrow::datatypes::{Date32Type, Int64Type, IntervalUnit, TimeUnit};
use mapfold_files::{ErrorKind, Format, NewFile, Writer};

use super::*;

fn column(to: DataType, values: [&str; 2]) -> ArrayRef {
    cast(&StringViewArray::from(vec![Some(values[0]), None, Some(values[1])]), &to).unwrap()
}

fn table(more: Vec<ArrayRef>) -> RecordBatch {
    let columns = [
        Arc::new(Int64Array::from(vec![i64::MIN, 0, i64::MAX])),
        column(DataType::Float64, ["0.30000000000000004", "-inf"]),
        column(DataType::Utf8View, ["", " a,\"b\"\r\n\tc; longer than a view"]),
        column(DataType::Boolean, ["true", "false"]),
        column(DataType::Date32, ["2024-01-31", "0099-12-31"]),
        column(DataType::Timestamp(TimeUnit::Microsecond, None), ["2024-01-31 10:30:00.000001", "1969-01-01 00:00:00"]),
        column(
            DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())),
            ["2024-01-31 10:30:00", "2024-01-31 11:00:00+05:30"],
        ),
    ];
    let named = columns.into_iter().chain(more).enumerate().map(|(index, column)| (format!("c{index}"), column, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let folder = Folder::new();
    let batch = table(Vec::new());
    for name in ["a.csv", "a.tsv", "a.csv.gz", "a.json", "a.jsonl", "a.jsonl.zst"] {
        assert_eq!(read(&folder.write(name, &[], &batch), &[], None).unwrap(), batch, "{name}");
    }
    let batch = table(vec![
        column(DataType::Decimal128(38, 2), ["123456789012345678901234567890.12", "-0.01"]),
        column(DataType::Interval(IntervalUnit::MonthDayNano), ["-1 month 2 days 0.000003 seconds", "5 years"]),
        column(
            DataType::Timestamp(TimeUnit::Second, Some("Europe/Oslo".into())),
            ["2024-01-31 10:30:00", "2024-07-31 10:30:00"],
        ),
        Arc::new(ListArray::from_iter_primitive::<Int64Type, _, _>([Some(vec![Some(1), None]), None, Some(vec![])])),
    ]);
    for name in ["a.parquet", "a.arrow", "a.arrows"] {
        assert_eq!(read(&folder.write(name, &[], &batch), &[], None).unwrap(), batch, "{name}");
        assert_eq!(read(&folder.write(name, &[], &batch.slice(0, 0)), &[], None).unwrap(), batch.slice(0, 0), "{name}");
    }
}

#[test]
fn rows_that_the_cores_share_keep_their_order() {
    let numbers: ArrayRef = Arc::new(Int64Array::from_iter((0..9000).map(|n| Some(n * 31).filter(|_| n % 7 > 0))));
    let texts: ArrayRef = Arc::new(StringViewArray::from_iter_values((0..9000).map(|n| format!("row, {n}"))));
    let batch = RecordBatch::try_from_iter_with_nullable([("n", numbers, true), ("text", texts, true)]).unwrap();
    let folder = Folder::new();
    for name in ["a.csv", "a.json", "a.jsonl", "a.parquet"] {
        let dataset = Files::default().open(&folder.write(name, &[], &batch), &options(&[]), None).unwrap();
        assert_eq!(whole(&dataset, u64::MAX).unwrap(), batch, "{name}");
    }
}

#[test]
fn a_time_beyond_the_calendar_is_refused_by_text_formats() {
    let far = |to, time: i64| cast(&Int64Array::from(vec![Some(0), None, Some(time), Some(1)]), &to).unwrap();
    let days = ListArray::from_iter_primitive::<Date32Type, _, _>([Some([Some(0), Some(i32::MIN)])]);
    let folder = Folder::new();
    for column in [
        far(DataType::Date32, 2_000_000_000),
        far(DataType::Timestamp(TimeUnit::Microsecond, None), i64::MIN + 1),
        far(DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into())), i64::MAX),
        Arc::new(days),
    ] {
        let batch = RecordBatch::try_from_iter([("when", column)]).unwrap();
        for name in ["a.csv", "a.json", "a.jsonl", "a.xlsx"] {
            let mut writer = Files::default().create(&folder.path(name), &options(&[]), batch.schema()).unwrap();
            let error = writer.write(&batch).expect_err(name);
            assert!(error.message.contains(name), "{error}");
        }
    }
}

#[test]
fn text_formats_tell_null_from_empty_text() {
    let folder = Folder::new();
    let batch = table(Vec::new()).project(&[1, 2]).unwrap().slice(0, 2);
    let written = |name, given| std::fs::read_to_string(folder.write(name, given, &batch)).unwrap();
    assert_eq!(written("a.csv", &[]), "c1,c2\n0.30000000000000004,\"\"\n,\n");
    assert_eq!(
        written("a.csv", &[("header", "false"), ("delimiter", ";"), ("null", "-")]),
        "0.30000000000000004;\"\"\n-;-\n"
    );
    assert_eq!(written("a.jsonl", &[]), "{\"c1\":0.30000000000000004,\"c2\":\"\"}\n{\"c1\":null,\"c2\":null}\n");
    assert_eq!(read(&folder.write("a.csv", &[], &batch), &[("keep_empty_rows", "true")], None).unwrap(), batch);

    let lists =
        RecordBatch::try_from_iter_with_nullable([("tags", column(DataType::Utf8View, ["a;b", "c;d"]), true)]).unwrap();
    assert_eq!(read(&folder.write("a.csv", &[], &lists), &[], None).unwrap(), lists);
}

#[test]
fn names_that_look_like_numbers_stay_names() {
    let months = [
        ("city", column(DataType::Utf8View, ["a", "b"]), true),
        ("12", Arc::new(Int64Array::from(vec![3, 4, 5])), true),
    ];
    let batch = RecordBatch::try_from_iter_with_nullable(months).unwrap();
    for name in ["a.csv", "a.xlsx"] {
        assert_eq!(read(&Folder::new().write(name, &[], &batch), &[], None).unwrap(), batch, "{name}");
    }
}

#[test]
fn an_arrow_file_is_split_between_its_batches() {
    let (folder, batch) = (Folder::new(), table(Vec::new()));
    let mut writer = Files::default().create(&folder.path("a.arrow"), &options(&[]), batch.schema()).unwrap();
    (0..3).for_each(|row| writer.write(&batch.slice(row, 1)).unwrap());
    writer.finish().unwrap();
    assert_eq!(read(&folder.path("a.arrow"), &[], None).unwrap(), batch);
    let dataset = Files::default().open(&folder.path("a.arrow"), &options(&[]), None).unwrap();
    let found = batches(&dataset, &[2, 0], &[], 1).unwrap();
    assert_eq!((dataset.splits(&[], 1).unwrap().len(), &found[2]), (3, &batch.project(&[2, 0]).unwrap().slice(2, 1)));
}

#[test]
fn the_target_changes_only_on_success() {
    let (folder, batch) = (Folder::new(), table(Vec::new()));
    for name in ["a.csv", "a.parquet"] {
        let path = folder.put(name, "old");
        let mut writer = Files::default().create(&path, &options(&[]), batch.schema()).unwrap();
        writer.write(&batch).unwrap();
        drop(writer);
        assert_eq!(std::fs::read_to_string(path).unwrap(), "old");
    }
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 2);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named() {
    let batch = table(Vec::new());
    for format in ["csv", "jsonl", "parquet", "arrow", "xlsx"] {
        let writer = Files::default().create("/dev/full", &options(&[("format", format)]), batch.schema());
        let error = writer.and_then(|mut writer| writer.write(&batch).and_then(|()| writer.finish())).unwrap_err();
        assert_eq!(error.kind, ErrorKind::Io(io::ErrorKind::StorageFull), "{format}: {error}");
        assert_eq!(error.message, "cannot write /dev/full: No space left on device");
    }
}

#[test]
fn a_file_is_told_where_row_groups_end() {
    #[derive(Clone, Default)]
    struct Recorder(Arc<Mutex<(Vec<u8>, Vec<u64>)>>);

    impl io::Write for Recorder {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.lock().unwrap().0.write(bytes)
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    impl NewFile for Recorder {
        fn boundary(&mut self) {
            let (bytes, boundaries) = &mut *self.0.lock().unwrap();
            boundaries.push(bytes.len() as u64);
        }

        fn commit(self: Box<Self>) -> io::Result<()> {
            Ok(())
        }
    }

    let batch =
        RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_value(7, (1 << 20) + 5)) as ArrayRef)]).unwrap();
    let recorder = Recorder::default();
    let mut writer = Writer::new("a", Box::new(recorder.clone()), Format::Parquet, batch.schema()).unwrap();
    writer.write(&batch).unwrap();
    writer.finish().unwrap();
    let (folder, (bytes, boundaries)) = (Folder::new(), &*recorder.0.lock().unwrap());
    let dataset = Files::default().open(&folder.put("a.parquet", bytes), &options(&[]), None).unwrap();
    assert_eq!(*boundaries, [dataset.splits(&[0], u64::MAX).unwrap()[1].range().start]);
}
