//! GRANT and REVOKE, and what one user can see of another's work.

use super::*;

#[test]
fn a_table_or_path_is_its_owners_until_granted() {
    let site = Site::server();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| site.client(&site.add_user(name)));
    ann.execute("CREATE TABLE pay AS SELECT 1 AS n").unwrap();
    ann.execute("COPY pay TO 'mfs:///ann/pay.csv'").unwrap();
    let rights = |client: &mut Client| {
        ["FROM pay", "INSERT INTO pay VALUES (2)", "FROM 'mfs:///ann/pay.csv'"].map(|sql| client.execute(sql).is_ok())
    };
    assert_eq!((rights(&mut bob), bob.relations().unwrap().len()), ([false; 3], 0));
    for (sql, then) in [
        ("GRANT SELECT ON pay TO bob", [true, false, false]),
        ("GRANT ALL PRIVILEGES ON TABLE pay TO bob", [true, true, false]),
        ("REVOKE WRITE ON pay FROM bob", [true, false, false]),
        ("GRANT WRITE ON pay TO bob", [true, true, false]),
        ("REVOKE ALL ON pay FROM bob", [false, false, false]),
        ("GRANT SELECT ON 'mfs:///ann' TO PUBLIC", [false, false, true]),
    ] {
        ann.execute(sql).unwrap();
        assert_eq!(rights(&mut bob), then, "after {sql}");
    }
    assert_eq!(site.sql("SHOW GRANTS"), "mfs:///ann,public,SELECT");
    refused(bob.execute("GRANT ALL ON 'mfs:///ann' TO bob"), "permission denied");
    refused(ann.execute("GRANT SELECT ON pay TO nobody"), "nobody");
    refused(ann.execute("GRANT INSERT ON pay TO bob"), "WRITE is INSERT, UPDATE and DELETE");
    refused(ann.execute("GRANT SELECT ON '/etc' TO bob"), "not in the store");
}

#[test]
fn a_job_is_its_owners_to_read_and_to_steer() {
    let site = Site::server();
    let [mut ann, mut bob] = ["ann", "bob"].map(|name| site.client(&site.add_user(name)));
    let job = ann.submit(ENDLESS).unwrap().unwrap();
    let statement =
        |client: &mut Client| value::<Option<String>>(client, "SELECT sql FROM system.jobs WHERE id = ?", &[&job]);
    assert_eq!([statement(&mut ann), statement(&mut bob)], [Some(ENDLESS.into()), None]);
    refused(bob.kill_job(job), "belongs to ann");
    refused(bob.set_job_priority(job, "low"), "belongs to ann");
    ann.kill_job(job).unwrap();
}
