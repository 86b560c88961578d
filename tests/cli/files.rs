use super::*;

#[test]
fn copy_writes_each_format_and_a_query_reads_it_back() {
    let sandbox = Sandbox::new();
    for name in ["a.parquet", "a.csv", "a.tsv", "a.csv.gz", "a.json", "a.jsonl.zst", "a.arrow", "a.xlsx"] {
        let copy = format!("COPY (SELECT * FROM 'trips.csv') TO '{name}'");
        let query = format!("SELECT city, sum(fare) AS fares, count(*) AS n FROM '{name}' GROUP BY city ORDER BY city");
        assert_eq!(sandbox.sql(&format!("{copy}; {query}")), "city,fares,n\nLima,2.5,1\nOslo,10.0,2\n", "{name}");
    }
}

#[test]
fn a_failed_copy_leaves_its_target_as_it_was() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path("out")).unwrap();
    sandbox.put("out/a.csv", "old\n");
    sandbox.run(&["-c", "COPY (SELECT 1 / (n - 90000) FROM range(100000) t(n)) TO 'out/a.csv'"]).fails(1, &["zero"]);
    assert_eq!(sandbox.get("out/a.csv"), "old\n");
    assert_eq!(std::fs::read_dir(sandbox.path("out")).unwrap().count(), 1);
}

#[test]
fn the_option_that_a_hint_names_settles_the_matter() {
    let sandbox = Sandbox::new();
    sandbox.put("days.csv", "day,n\n01/02/2024,1\n");
    sandbox.run(&["-c", "SELECT * FROM 'days.csv'"]).fails(1, &["days.csv", "hint: ", "date_format"]);
    let table = "CREATE EXTERNAL TABLE days STORED AS CSV LOCATION 'days.csv' OPTIONS (date_format '%m/%d/%Y')";
    assert_eq!(sandbox.sql(&format!("{table}; SELECT day FROM days")), "day\n2024-01-02\n");
    assert_eq!(sandbox.sql("SELECT day FROM read_csv('days.csv', date_format = '%d/%m/%Y')"), "day\n2024-02-01\n");
    assert_eq!(sandbox.sql("SELECT n FROM read_csv('days.csv', all_varchar = true, sample_size = -1)"), "n\n1\n");
}

/// Statistics choose how keys are stored, so a file that lies must not change the answer.
#[test]
fn false_statistics_do_not_change_a_group_by() {
    let sandbox = Sandbox::new();
    let (low, high) = (7_000_000_001i64, 7_000_000_050i64);
    sandbox.sql(&format!("COPY (SELECT {low} + n % 50 AS k FROM range(5000) t(n)) TO 'honest.parquet'"));
    let mut bytes = std::fs::read(sandbox.path("honest.parquet")).unwrap();
    let footer = bytes.len() - 8 - u32::from_le_bytes(bytes[bytes.len() - 8..][..4].try_into().unwrap()) as usize;
    for (truth, lie) in [(low, low + 20), (high, high - 20)] {
        let places: Vec<usize> =
            (footer..bytes.len()).filter(|&at| bytes[at..].starts_with(&truth.to_le_bytes())).collect();
        assert!(!places.is_empty());
        places.into_iter().for_each(|at| bytes[at..at + 8].copy_from_slice(&lie.to_le_bytes()));
    }
    sandbox.put("lying.parquet", bytes);
    let expected: String = (low..=high).map(|k| format!("{k},100\n")).collect();
    assert_eq!(
        sandbox.sql("SELECT k, count(*) AS n FROM 'lying.parquet' GROUP BY k ORDER BY k"),
        format!("k,n\n{expected}")
    );
}

#[test]
fn a_time_without_an_offset_is_in_the_sessions_zone_in_every_format() {
    let sandbox = Sandbox::new();
    // A plain time, one that the change of clocks skips, and one that it repeats.
    let times = "SELECT unnest(['2024-01-01 10:00:00', '2024-03-31 02:30:00', '2024-10-27 02:30:00']) AS t";
    let in_oslo = |sql: &str| sandbox.sql(&format!("SET timezone = 'Europe/Oslo'; {sql}"));
    let expected = "s\n1704099600\n1711848600\n1729992600\n";
    let seconds = "SELECT epoch(t::TIMESTAMPTZ)::BIGINT AS s FROM";
    assert_eq!(in_oslo(&format!("{seconds} ({times})")), expected);
    for name in ["z.csv", "z.jsonl", "z.xlsx"] {
        let table = format!("CREATE OR REPLACE EXTERNAL TABLE z(t TIMESTAMPTZ) LOCATION '{name}'");
        assert_eq!(in_oslo(&format!("COPY ({times}) TO '{name}'; {table}; {seconds} z")), expected, "{name}");
    }
    let parquet = format!("COPY (SELECT t::TIMESTAMP AS t FROM ({times}) LIMIT 1) TO 'z.parquet'");
    let table = "CREATE OR REPLACE EXTERNAL TABLE z(t TIMESTAMPTZ) LOCATION 'z.parquet'";
    assert_eq!(in_oslo(&format!("{parquet}; {table}; {seconds} z")), "s\n1704099600\n");
    let load = format!("CREATE TABLE y(t TIMESTAMPTZ);\n\\copy y FROM 'z.csv'\n{seconds} y");
    assert_eq!(in_oslo(&load), expected);
}
