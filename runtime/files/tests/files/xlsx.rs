use arrow::array::{ArrayRef, Int64Array, StringViewArray};
use arrow::datatypes::TimeUnit;
use rust_xlsxwriter::{ExcelDateTime, Format, Formula, Workbook};

use super::*;

#[test]
fn a_sheet_is_read_from_its_header_down() {
    let folder = Folder::new();
    let mut book = Workbook::new();
    book.add_worksheet().set_name("Old").unwrap().set_hidden(true).write_column(0, 0, ["secret", "x"]).unwrap();
    let sheet = book.add_worksheet().set_name("Trips").unwrap().set_active(true);
    sheet.write(0, 1, "Trips by city").unwrap();
    sheet.write_row(2, 1, [" code", "fare ", "day", "paid"]).unwrap();
    sheet
        .write(3, 1, "12")
        .unwrap()
        .write(3, 2, Formula::new("=1+0.234").set_result("1.234"))
        .unwrap()
        .write(3, 4, true)
        .unwrap();
    sheet
        .write_with_format(3, 3, ExcelDateTime::from_ymd(2024, 2, 1).unwrap(), &Format::new().set_num_format("d/m/yy"))
        .unwrap();
    sheet.write(5, 1, "34").unwrap().write(5, 2, "n/a").unwrap();
    book.save(folder.path("a.XLSX")).unwrap();

    let read = |given| read(&folder.path("a.XLSX"), given, None);
    let expected = "code:Text fare:Float64 day:Date32 paid:Boolean\n12|1.234|2024-02-01|true\n34|NULL|NULL|NULL";
    assert_eq!(show(&read(&[]).unwrap()), expected);
    assert_eq!(show(&read(&[("sheet", "old")]).unwrap()), "secret:Text\nx");
    assert_says(read(&[("sheet", "None")]).unwrap_err(), &["no sheet named None", "Old, Trips"]);
    assert_says(read(&[("delimiter", ";")]).unwrap_err(), &["no option 'delimiter'", "sheet"]);
    assert_refused("a.xlsx", "a,b\n1,2\n", &[], &["is not an xlsx workbook"]);
}

#[test]
fn text_stays_text_and_long_numbers_keep_their_digits() {
    let column = |to: DataType, values: [&str; 3]| cast(&StringViewArray::from(values.to_vec()), &to).unwrap();
    let batch = RecordBatch::try_from_iter([
        ("=A1", column(DataType::Utf8View, ["=1+1", " \"a\",\n<b>", "_x0041_"])),
        ("codes", column(DataType::Utf8View, ["1", "2.50", "01/02/2024"])),
        ("long", column(DataType::Int64, ["9007199254740993", "1", "-2"])),
        ("price", column(DataType::Decimal128(30, 2), ["0.1", "1234567.89", "-3"])),
        ("day", column(DataType::Date32, ["2024-01-31", "1900-03-01", "9999-12-31"])),
        (
            "at",
            column(
                DataType::Timestamp(TimeUnit::Microsecond, None),
                ["2024-01-31 23:59:59.5", "2024-01-31", "1969-07-20 20:17:40"],
            ),
        ),
        ("clock", column(DataType::Time64(TimeUnit::Microsecond), ["00:00:00", "10:30:01", "23:59:59"])),
    ])
    .unwrap();
    let expected = show(&batch)
        .replace("long:Int64", "long:Text")
        .replace("Decimal128(30, 2)", "Float64")
        .replace("|0.10|", "|0.1|")
        .replace("-3.00", "-3.0");
    assert_eq!(show(&read(&Folder::new().write("a.xlsx", &[("sheet", "Ours")], &batch), &[], None).unwrap()), expected);
}

#[test]
fn more_rows_than_a_sheet_holds_are_refused() {
    let batch = RecordBatch::try_from_iter([("n", Arc::new(Int64Array::from_value(7, 1 << 20)) as ArrayRef)]).unwrap();
    let folder = Folder::new();
    let mut writer = Files::default().create(&folder.path("a.xlsx"), &options(&[]), batch.schema()).unwrap();
    assert_says(writer.write(&batch).unwrap_err(), &["a.xlsx", "at most 1048576 rows"]);
}
