use ::parquet::arrow::ArrowWriter;
use ::parquet::basic::Compression;
use ::parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};
use arrow::array::{Array, ArrayRef, AsArray, Float64Array, Int64Array, StringViewArray};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

fn table(rows: usize) -> RecordBatch {
    let mut random = StdRng::seed_from_u64(2);
    let mut columns: Vec<(String, ArrayRef, bool)> = Vec::new();
    for (range, share_of_nulls) in [(8, 0.0), (100_000, 0.0), (300, 0.3), (5, 1.0)] {
        let number = |_| Some(random.random_range(-range..range)).filter(|_| !random.random_bool(share_of_nulls));
        let numbers: Int64Array = (0..rows).map(number).collect();
        let text = |n: i64| "é".repeat(n.rem_euclid(90) as usize) + &n.to_string();
        let mut arrays: Vec<ArrayRef> =
            vec![Arc::new(numbers.iter().map(|n| n.map(text)).collect::<StringViewArray>())];
        use DataType::*;
        let types =
            [Int32, Int64, Float32, Float64, Boolean, Decimal128(9, 2), Decimal128(18, 2), Decimal128(30, 2), Utf8View];
        arrays.extend(types.iter().map(|to| cast(&numbers, to).unwrap()));
        for array in arrays {
            columns.push((format!("c{}", columns.len()), array, share_of_nulls > 0.0));
        }
    }
    RecordBatch::try_from_iter_with_nullable(columns).unwrap()
}

fn encode(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap()
}

fn small_pages() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_data_page_row_count_limit(300).set_write_batch_size(100)
}

#[test]
fn every_layout_of_pages_decodes_to_what_was_written() {
    let batch = table(2500);
    for properties in [
        small_pages().set_compression(Compression::SNAPPY),
        small_pages().set_dictionary_enabled(false).set_max_row_group_row_count(Some(1100)),
        small_pages().set_dictionary_page_size_limit(2000).set_compression(Compression::ZSTD(Default::default())),
        small_pages()
            .set_dictionary_page_size_limit(2000)
            .set_writer_version(WriterVersion::PARQUET_2_0)
            .set_compression(Compression::SNAPPY),
    ] {
        let folder = Folder::new();
        let dataset =
            Files::default().open(&folder.put("a.parquet", encode(&batch, properties)), &options(&[]), None).unwrap();
        for split_bytes in [u64::MAX, 100_000] {
            assert_eq!(whole(&dataset, split_bytes).unwrap().columns(), batch.columns());
        }
    }
}

#[test]
fn a_split_shares_one_dictionary() {
    let folder = Folder::new();
    let path = folder.put("a.parquet", encode(&table(2500).project(&[0]).unwrap(), small_pages()));
    let all = batches(&Files::default().open(&path, &options(&[]), None).unwrap(), &[0], &[], u64::MAX).unwrap();
    let values: Vec<&ArrayRef> = all.iter().map(|batch| batch.column(0).as_any_dictionary().values()).collect();
    assert_eq!((values.len(), values[0].len()), (3, 16));
    assert!(values.iter().all(|other| Arc::ptr_eq(other, values[0])));
}

#[test]
fn bounds_skip_row_groups_but_never_a_nan() {
    let floats = Float64Array::from_iter_values((0..30).map(|n| if n == 3 { f64::NAN } else { f64::from(n) }));
    let batch = RecordBatch::try_from_iter([
        ("n", Arc::new(Int64Array::from_iter_values(0..30)) as ArrayRef),
        ("x", Arc::new(floats)),
    ])
    .unwrap();
    let folder = Folder::new();
    let dataset = Files::default()
        .open(&folder.write("a.parquet", &[("row_group_size", "10")], &batch), &options(&[]), None)
        .unwrap();
    let first_rows = |column: usize| -> Vec<String> {
        let bound = Bound { column, low: Some(batch.column(column).slice(25, 1)), high: None };
        batches(&dataset, &[0], &[bound], u64::MAX).unwrap().iter().map(|batch| show(&batch.slice(0, 1))).collect()
    };
    assert_eq!(first_rows(0), ["n:Int64\n20"]);
    assert_eq!(first_rows(1)[0], "n:Int64\n0");
    let statistics = dataset.statistics();
    assert_eq!(
        (statistics.rows, statistics.columns[0].range, statistics.columns[0].distinct),
        (30, Some((0.0, 29.0)), Some(30))
    );
}

#[test]
fn damage_gives_an_error_that_names_the_file() {
    let folder = Folder::new();
    let batch = table(200).project(&[0, 2, 8, 10, 20, 21, 25]).unwrap();
    let arrow = |name| std::fs::read(folder.write(name, &[], &batch)).unwrap();
    let mut random = StdRng::seed_from_u64(3);
    for (name, sound) in [
        ("a.parquet", encode(&batch, small_pages())),
        ("a.parquet", encode(&batch, small_pages().set_compression(Compression::SNAPPY))),
        ("a.arrow", arrow("a.arrow")),
        ("a.arrows", arrow("a.arrows")),
    ] {
        assert_refused(name, &sound[..sound.len() / 2], &[], &["damaged"]);
        assert_refused(name, "a,b\n1,2\n", &[], &["damaged"]);
        let mut refused = 0;
        for _ in 0..150 {
            let mut bytes = sound.clone();
            for _ in 0..4 {
                bytes[random.random_range(0..sound.len())] = random.random();
            }
            let dataset = Files::default().open(&folder.put(name, bytes), &options(&[]), None);
            if let Err(error) = dataset.and_then(|dataset| (dataset.statistics(), whole(&dataset, u64::MAX)).1) {
                assert!(error.message.contains(name), "{error}");
                refused += 1;
            }
        }
        assert!(refused > 20, "{name}: {refused}");
    }
}
