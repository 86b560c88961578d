//! A client's SQL reaches the server's files only under `--allow-path`.

use std::os::unix::fs::symlink;

use super::harness::files_under;
use super::*;

const READERS: [&str; 15] = [
    "SELECT * FROM '@'",
    "SELECT * FROM \"@\"",
    "FROM read_csv('@')",
    "FROM read_json('@')",
    "FROM read_csv(['allowed/open.csv', '@'])",
    "SELECT (SELECT max(word) FROM '@')",
    "DESCRIBE '@'",
    "EXPLAIN ANALYZE FROM '@'",
    "COPY '@' TO 'allowed/copy.csv'",
    "CREATE VIEW v AS FROM '@'",
    "CREATE TABLE made AS FROM '@'",
    "CREATE EXTERNAL TABLE e STORED AS CSV LOCATION '@'",
    "INSERT INTO t FROM '@'",
    "UPDATE t SET word = (SELECT max(word) FROM '@')",
    "DELETE FROM t WHERE word IN (FROM '@')",
];

#[test]
fn no_statement_reads_or_writes_outside_the_allowed_folders() {
    for site in [Site::server(), Site::cluster(1, 1, "")] {
        site.write("allowed/open.csv", "word\nopen\n");
        site.write("closed/secret.csv", "word\nhidden\n");
        site.write("allowed-not/secret.csv", "word\nhidden\n");
        std::fs::create_dir(site.path("allowed/mixed")).unwrap();
        for (link, target) in [
            ("allowed/file.csv", "closed/secret.csv"),
            ("allowed/mixed/file.csv", "closed/secret.csv"),
            ("allowed/folder", "closed"),
            ("allowed/dangling.csv", "closed/new.csv"),
        ] {
            symlink(site.path(target), site.path(link)).unwrap();
        }
        let root = site.dir.path().display();
        let mut client = site.admin();
        client.execute(&format!("CREATE TABLE t AS FROM '{root}/allowed/open.csv'")).unwrap();
        let placed = |sql: &str, path: &str| sql.replace("'allowed/", &format!("'{root}/allowed/")).replace('@', path);

        let outside = "closed/secret.csv allowed/../closed/secret.csv allowed-not/secret.csv allowed/file.csv \
                       allowed/folder/secret.csv allowed/folder/../closed/secret.csv";
        let outside = || outside.split(' ').map(|path| format!("{root}/{path}"));
        let wide =
            ["closed", "closed/*.csv", "*/secret.csv", "allowed/folder", "allowed/*/secret.csv", "allowed/mixed"];
        let others = ["closed/secret.csv".into(), format!("file://{root}/closed/secret.csv")];
        for path in outside().chain(wide.map(|path| format!("{root}/{path}"))).chain(others) {
            for sql in READERS {
                let error = client.execute(&placed(sql, &path)).err().unwrap_or_else(|| panic!("{sql} read {path}"));
                let is_refusal = ["outside the folders", "no file"].iter().any(|words| error.message.contains(words));
                assert!(is_refusal && !error.message.contains("hidden"), "{sql} of {path}: {error}");
            }
            assert!(client.query("FROM read_csv(?)", &[&path]).is_err(), "{path}");
        }
        for path in outside().chain([format!("{root}/allowed/folder/new.csv"), format!("{root}/closed/new/deep.csv")]) {
            refused(client.update("COPY t TO ?", &[&path]), "outside the folders");
        }
        _ = client.execute(&format!("COPY t TO '{root}/allowed/dangling.csv'"));
        assert_eq!(files_under(&site.path("closed")), [site.path("closed/secret.csv")]);
        assert_eq!(std::fs::read_to_string(site.path("closed/secret.csv")).unwrap(), "word\nhidden\n");

        // A table's file is checked at each use, and not only when it is defined.
        client.execute(&placed("CREATE EXTERNAL TABLE e LOCATION 'allowed/open.csv'", "")).unwrap();
        assert_eq!(column::<String>(&mut client, "FROM e", &[]), ["open"]);
        std::fs::rename(site.path("allowed/file.csv"), site.path("allowed/open.csv")).unwrap();
        refused(client.execute("FROM e"), "outside the folders");
    }
}
