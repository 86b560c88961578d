use std::io::Write;

use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const CLEAN: &str = "id,city,fare,day\n1,Zürich,1234.5,2024-01-31\n2,Oslo,,2024-02-01\n";
const TABLE: &str = "id:Int64 city:Text fare:Float64 day:Date32\n1|Zürich|1234.5|2024-01-31\n2|Oslo|NULL|2024-02-01";

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_file_as_people_save_it_reads_like_a_clean_one() {
    let semicolons = CLEAN.replace(',', ";");
    let dates = |first: &str, second: &str| CLEAN.replace("2024-01-31", first).replace("2024-02-01", second);
    let forms = [
        CLEAN.to_owned(),
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replacen('\n', "\r\n", 2),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n  \n,,,\n"),
        CLEAN.replace('\n', ",\n"),
        CLEAN.replace(',', "\t"),
        CLEAN.replace(',', "|"),
        CLEAN.replace(',', ", "),
        CLEAN.replace("id,city,", " id ,city  ,").replace("1234.5", "  1234.5 "),
        format!("\"{}\"\n", CLEAN.trim_end().replace(',', "\",\"").replace('\n', "\"\n\"")),
        semicolons.clone(),
        format!("sep=;\r\n{semicolons}"),
        format!("sep=^\n{}", CLEAN.replace(',', "^")),
        semicolons.replace("1234.5", "1234,5"),
        semicolons.replace("1234.5", "1.234,5"),
        semicolons.replace("1234.5", "1\u{a0}234,5"),
        CLEAN.replace("1234.5", "\"1,234.5\""),
        CLEAN.replace("1234.5", "1.2345E+3"),
        CLEAN.replace(",,", ",NA,"),
        CLEAN.replace(",,", ",NULL,"),
        format!("Trips\n\n{CLEAN}"),
        format!("Trips,,,\n,,,\n{CLEAN}"),
        format!("Trips, by city\n\n{semicolons}"),
        format!("Exported,2024-03-01\nBy,finance\n{CLEAN}"),
        format!("# a note\n{CLEAN}"),
        dates("31/01/2024", "01/02/2024"),
        dates("1/31/2024", "2/1/2024"),
        dates("31.01.2024", "01.02.2024"),
        dates("2024/01/31", "2024/02/01"),
        dates("31 Jan 2024", "1-Feb-2024"),
        dates("\"January 31, 2024\"", "Feb 1 2024"),
    ];
    for form in forms {
        assert_eq!(shown("trips.csv", &form, &[]), TABLE, "{form:?}");
    }
    let utf16 =
        |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{CLEAN}").encode_utf16().flat_map(bytes).collect::<Vec<u8>>();
    assert_eq!(shown("TRIPS.CSV", utf16(u16::to_le_bytes), &[]), TABLE);
    assert_eq!(shown("trips.tsv", utf16(u16::to_be_bytes), &[]), TABLE);
    let (top, bottom) = CLEAN.as_bytes().split_at(20);
    assert_eq!(shown("trips.csv.gz", [gzip(top), gzip(bottom)].concat(), &[]), TABLE);
    assert_eq!(shown("trips.csv.zst", zstd::encode_all(CLEAN.as_bytes(), 1).unwrap(), &[]), TABLE);
}

#[test]
fn values_keep_what_they_say() {
    for (values, expected) in [
        ("007 12", "Text\n007\n12"),
        ("123456789012345678901234 1", "Text\n123456789012345678901234\n1"),
        ("9007199254740993 1", "Int64\n9007199254740993\n1"),
        ("9007199254740993 1.5", "Text\n9007199254740993\n1.5"),
        ("+4712345678 1", "Text\n+4712345678\n1"),
        ("192.168.100.200 10.100.100.100", "Text\n192.168.100.200\n10.100.100.100"),
        ("12e999 1", "Text\n12e999\n1"),
        ("NO NA", "Text\nNO\nNA"),
        ("1 two", "Text\n1\ntwo"),
        ("0 -0.5 NaN inf", "Float64\n0.0\n-0.5\nNaN\ninf"),
        ("TRUE false n/a", "Boolean\ntrue\nfalse\nNULL"),
        ("10:30:00 23:59:59.25", "Time64(µs)\n10:30:00\n23:59:59.250"),
        ("2024-01-31 2024-01-31T10:30:00.5", "Timestamp(µs)\n2024-01-31 00:00:00\n2024-01-31 10:30:00.500"),
        ("2024-01-31T10:30:00+02:00", "Timestamp(µs, \"UTC\")\n2024-01-31 08:30:00+00:00"),
        ("2024-1-5T1:02 2024/01/06T23:00:01.5", "Timestamp(µs)\n2024-01-05 01:02:00\n2024-01-06 23:00:01.500"),
        ("1/2/24 2024-02-30", "Text\n1/2/24\n2024-02-30"),
    ] {
        assert_eq!(shown("a.csv", format!("x\n{}\n", values.replace(' ', "\n")), &[]), format!("x:{expected}"));
    }
    let clocks = "x\n1/31/2024 12:05 AM\n1/31/2024 1:00:09 pm\n";
    assert_eq!(shown("a.csv", clocks, &[]), "x:Timestamp(µs)\n2024-01-31 00:05:00\n2024-01-31 13:00:09");
    assert_eq!(shown("a.csv", "x\nNew York\nSan Jose\nLa Paz\n", &[]), "x:Text\nNew York\nSan Jose\nLa Paz");
    assert_eq!(shown("a.csv", "x\na;b\nc;d\ne;f\n", &[]), "x:Text\na;b\nc;d\ne;f");
    assert_eq!(shown("a.csv", "x\n1\n\n2\n", &[]), "x:Int64\n1\nNULL\n2");
    assert_eq!(shown("a.csv", "x,y\n5\" nail,\"\"\n a ,\n", &[]), "x:Text y:Text\n5\" nail|\n a |NULL");
}

#[test]
fn the_first_row_is_a_header_unless_it_is_like_the_rest() {
    assert_eq!(shown("a.csv", "1,a\n2,b\n", &[]), "column0:Int64 column1:Text\n1|a\n2|b");
    assert_eq!(shown("a.csv", "1,a", &[]), "column0:Int64 column1:Text\n1|a");
    assert_eq!(shown("a.csv", "land,2022,2023\nNO,5,6\n", &[]), "land:Text 2022:Int64 2023:Int64\nNO|5|6");
    assert_eq!(shown("a.csv", ",a,A\n0,x,y\n", &[]), "column0:Int64 a:Text A_1:Text\n0|x|y");
    assert_eq!(shown("a.csv", "a,b\n", &[]), "a:Text b:Text");
    assert_eq!(shown("a.csv", "a,b\n", &[("header", "false")]), "column0:Text column1:Text\na|b");
}

#[test]
fn options_settle_what_is_ambiguous() {
    let days = "day,n\n01/02/2024,1\n";
    assert_refused("a.csv", days, &[], &["column day", "'01/02/2024'", "date_format"]);
    assert_eq!(shown("a.csv", days, &[("date_format", "%d/%m/%Y")]), "day:Date32 n:Int64\n2024-02-01|1");
    assert_eq!(shown("a.csv", "a,b\n01/02/2024,01/13/2024\n", &[]), "a:Date32 b:Date32\n2024-01-02|2024-01-13");

    let amounts = "k;n\na;1,234\n";
    assert_refused("a.csv", amounts, &[], &["column n", "'1,234'", "decimal_separator"]);
    assert_eq!(shown("a.csv", amounts, &[("decimal_separator", ",")]), "k:Text n:Float64\na|1.234");
    assert_eq!(shown("a.csv", amounts, &[("decimal_separator", ".")]), "k:Text n:Int64\na|1234");
    assert_eq!(shown("a.csv", "a;b\n1,5;1.234\n", &[]), "a:Float64 b:Int64\n1.5|1234");

    let latin = b"city\nOslo\nZ\xfcrich\n";
    assert_refused("a.csv", latin, &[], &["line 3", "not UTF-8", "encoding"]);
    assert_eq!(shown("a.csv", latin, &[("encoding", "latin-1")]), "city:Text\nOslo\nZürich");
}

#[test]
fn options_change_the_dialect() {
    for (content, given, expected) in [
        ("a,b\n-9,-9\n1,x\n", ("null", "-9"), "a:Int64 b:Text\nNULL|NULL\n1|x"),
        ("a,b\n1\n2,x\n3", ("null_padding", "true"), "a:Int64 b:Text\n1|NULL\n2|x\n3|NULL"),
        ("a,b\n\n,\n2,x\n", ("keep_empty_rows", "true"), "a:Int64 b:Text\nNULL|NULL\nNULL|NULL\n2|x"),
        ("a,b\n1,\"x\\\"y\\\\\"\n", ("escape", "\\"), "a:Int64 b:Text\n1|x\"y\\"),
        ("a,b\n1,\"x\" y\n", ("quote", ""), "a:Int64 b:Text\n1|\"x\" y"),
        ("x,y\na,b\n1,2\n", ("skip", "1"), "a:Int64 b:Int64\n1|2"),
        ("a b\n1 2\n", ("delimiter", " "), "a:Int64 b:Int64\n1|2"),
        ("a,b\n1,2\n", ("all_varchar", "true"), "a:Text b:Text\n1|2"),
        ("a,b\n20240131,2\n", ("date_format", "%Y%m%d"), "a:Date32 b:Int64\n2024-01-31|2"),
    ] {
        assert_eq!(shown("a.csv", content, &[given]), expected, "{given:?}");
    }
    let error = read(&Folder::new().put("a.csv", CLEAN), &[("heder", "true")], None).unwrap_err();
    assert_says(error, &["no option 'heder'", "header"]);
}

#[test]
fn numbers_that_may_be_names_are_not_taken_for_values() {
    let names = |content: &str, given: Pairs| {
        let batch = read(&Folder::new().put("a.csv", content), given, None).unwrap();
        batch.schema().fields().iter().map(|field| field.name().as_str()).collect::<Vec<_>>().join(",")
    };
    for content in ["land,2024,2022,2023\nNO,5,6,7\n", "# of seats,name\nfew,Al\nmany,Bo\n"] {
        assert_eq!(names(content, &[]), content.lines().next().unwrap());
    }
    assert_eq!(names("Sales,,\nland,2023,2024\nNO,1,2\nSE,3,4\n", &[]), "land,2023,2024");
    assert_eq!(names("name,city,\r\r\nAl,Oslo,x\r\r\nBo,Rome,y\r\r\n", &[]), "name,city,column2");
    assert_eq!(names("# made by hand, in May\nname,city\nAl,Oslo\n", &[]), "name,city");
    for content in ["Al,1950,2020\nBo,1931,1999\n", "Oslo,4,5\nRome,7,8\n", "a,1,2\nb,3,4.5\nc,5,6\n"] {
        assert_eq!(names(content, &[]), "column0,column1,column2", "{content:?}");
    }
    for content in [
        "city,1,2,3\nOslo,4,5,6\nRome,7,8,9\n",
        "0,1,2\n5,3,8\n",
        "land,2024\nNO,10\nSE,3\n",
        "land,2023,2024\nNO,1950,2010\n",
        "size,10,25,50\nA,1.5,2.5,3\n",
    ] {
        assert_refused("a.csv", content, &[], &["line 1", "names of columns", "option header"]);
        assert_eq!(names(content, &[("header", "true")]), content.lines().next().unwrap());
        assert!(names(content, &[("header", "false")]).starts_with("column0,"));
    }
}

#[test]
fn the_delimiter_bears_on_what_a_mark_in_a_number_means() {
    let thousands = "a;b\nx;1.234\ny;980\n";
    assert_refused("a.csv", thousands, &[], &["column b", "decimals or thousands", "decimal_separator"]);
    assert_eq!(shown("a.csv", thousands, &[("decimal_separator", ",")]), "a:Text b:Int64\nx|1234\ny|980");
    assert_eq!(shown("a.csv", "a;b\n0.5;1.234\n", &[]), "a:Float64 b:Float64\n0.5|1.234");
    assert_eq!(shown("a.csv", "a,b\nx,1.234\n", &[]), "a:Text b:Float64\nx|1.234");
    assert_eq!(shown("a.csv", "a,b\n\"1,20\",1.5\n", &[]), "a:Text b:Float64\n1,20|1.5");
}

#[test]
fn malformed_files_are_refused_with_their_line() {
    assert_refused("a.csv", "a,b\r\n1,2\r\n3\r\n", &[], &["line 3", "1 field,", "null_padding"]);
    assert_refused("a.csv", "a,b\n1,2\n3,4\n5,6\n7,8,9\n", &[], &["line 5", "3 fields"]);
    assert_refused("a.csv", "name\nDoe, A\nRoe, B\nPoe, C\n", &[], &["line 2", "2 fields"]);
    assert_refused("a.csv", "a,b\n1,\"x\n2,y\n", &[], &["line 2", "never closed"]);
    assert_refused("a.csv", "a,b\n1,\"x\"y\n", &[], &["line 2", "follows the quote"]);
    assert_refused("a.csv", "", &[], &["is empty"]);
    assert_refused("a.csv.gz", &gzip(CLEAN.as_bytes())[..40], &[], &["cut short"]);
    assert_refused(
        "a.csv",
        format!("a,b\n1,{}\n", "x".repeat(5 << 20)),
        &[],
        &["line 2", "limit of 4194304", "max_record_bytes"],
    );
}

#[test]
fn a_value_past_the_sample_is_refused_or_widens_its_column() {
    for (late, wider) in [("1.5", DataType::Float64), ("word", DataType::Utf8View), ("007", DataType::Utf8View)] {
        let rows = format!("1,{}\n", "x".repeat(200)).repeat(7301);
        let folder = Folder::new();
        let path = folder.put("a.csv", format!("n,text\n{rows}{late},x\n{rows}"));
        let open = |given| Files::default().open(&path, &options(given), None).unwrap();
        assert_says(
            whole(&open(&[]), 1 << 18).unwrap_err(),
            &["a.csv, line 7303", "column n", late, "BIGINT", "sample_size"],
        );
        let all = whole(&open(&[("sample_size", "-1")]), 1 << 18).unwrap();
        assert_eq!((all.column(0).data_type(), all.num_rows()), (&wider, 14_603));
    }
}

#[test]
fn declared_columns_match_by_name_or_else_by_place() {
    let declared = schema(&[("Price", DataType::Decimal128(6, 2)), ("id", DataType::Int16)]);
    let read = |content: &str| read(&Folder::new().put("a.csv", content), &[], Some(declared.clone()));
    for content in ["ID,other,price\n007,x,1.5\n", "1.5,7\n", "1.5|7|\n", "cost,number\n1.5,7\n"] {
        assert_eq!(show(&read(content).unwrap()), "Price:Decimal128(6, 2) id:Int16\n1.50|7", "{content}");
    }
    assert_says(read("id,price\n70000,1\n").unwrap_err(), &["line 2", "column id", "SMALLINT"]);
    assert_says(read("id,cost\n7,1\n").unwrap_err(), &["no column named Price"]);
    assert_says(read("1,2,3\n").unwrap_err(), &["3 fields", "2 columns are declared"]);
}

#[test]
fn splits_agree_whatever_the_quotes_hold() {
    let alphabets: [&[&str]; 4] = [
        &["\"", "\n", "\r", ",", "a", " ", "é", "\r\n", "longer than a view"],
        &["\n", ","],
        &["\n1,2,3\n", "\"4\",\"5\",\"6\"\n"],
        &["7,8,9\n"],
    ];
    let mut random = StdRng::seed_from_u64(6);
    for (alphabet, rows, longest) in
        alphabets.into_iter().flat_map(|pieces| [(pieces, 12, 4), (pieces, 2500, 6), (pieces, 4, 5000)])
    {
        let mut text = || -> ArrayRef {
            let mut value = |_| {
                let pieces =
                    (0..random.random_range(0..longest)).map(|_| alphabet[random.random_range(0..alphabet.len())]);
                Some(pieces.collect::<String>()).filter(|text| text.len() != 1 || text == "\n")
            };
            Arc::new((0..rows).map(&mut value).collect::<StringViewArray>())
        };
        let columns = vec![text(), Arc::new(Int64Array::from_iter_values(0..rows)), text()];
        let declared = schema(&[("a", DataType::Utf8View), ("n", DataType::Int64), ("b", DataType::Utf8View)]);
        let batch = RecordBatch::try_new(declared.clone(), columns).unwrap();
        let folder = Folder::new();
        assert_eq!(read(&folder.write("a.csv", &[], &batch), &[], Some(declared)).unwrap(), batch);
    }
}
