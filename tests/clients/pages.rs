//! The pages' data, metrics and signing in. `tests/web` looks at them in a browser.

use serde_json::{Value, json};

use super::*;

#[test]
fn the_data_and_the_metrics_tell_of_jobs_and_the_store() {
    let site = Site::server();
    let get = |path: &str| http(site.field("web"), &format!("GET {path}"), &bearer(site.field("token")), "");
    let data = |path: &str| serde_json::from_str::<Value>(&get(path).body).unwrap();
    let mut client = site.admin();
    client.execute("CREATE TABLE t AS SELECT n % 3 AS k, count(*) FROM range(1000) t(n) GROUP BY k").unwrap();
    site.admin().execute("COPY t TO 'mfs:///a b/&.csv'").unwrap();
    client.update("SET pool = ?", &[&"<b>\"\n\\"]).unwrap();
    client.submit(ENDLESS).unwrap();

    let jobs = data("/api/jobs")["jobs"].take();
    assert_eq!(
        (&jobs[0]["sql"], &jobs[2]["state"], &jobs[2]["progress"]),
        (&json!(ENDLESS), &json!("finished"), &json!(1.0))
    );
    let job = data(&format!("/api/jobs/{}", jobs[2]["id"]));
    assert_eq!((&job["stages"][0]["rows_in"], &job["stages"][1]["inputs"]), (&json!(1000), &json!([1])));
    assert_eq!(job["attempts"].as_array().unwrap().len() as u64, job["job"]["attempts"]);
    assert_eq!(data("/api/store")["blocks"]["blocks"], 2);
    assert_eq!(data("/api/files?path=/a%20b")["entries"][0]["path"], "/a b/&.csv");
    assert_eq!(data("/health"), json!({"status": "ok", "role": "leader"}));
    assert!(!get("/pools").body.contains("<b>"));
    for (path, status) in
        [("/jobs/99", 404), ("/jobs/x", 404), ("/files?path=/none", 404), ("/jobs?skip=-1", 200), ("/x", 404)]
    {
        assert_eq!(get(path).status, status, "{path}");
    }

    let metrics = get("/metrics").body;
    for line in [
        "mapfold_leader 1",
        "mapfold_jobs_ended_total{state=\"finished\"} 2",
        "mapfold_blocks 2",
        r#"mapfold_pool_share_slots{pool="<b>\"\n\\"} 2.0"#,
    ] {
        assert!(metrics.lines().any(|own| own == line), "no {line} in {metrics}");
    }
}

#[test]
fn a_cookie_lasts_until_its_user_signs_out_or_is_removed() {
    let site = Site::server();
    let (web, token) = (site.field("web"), site.add_user("ann"));
    let sign_in = || {
        let reply = http(web, "POST /signin", "", &format!("user=&password={token}"));
        let cookie = reply.head.lines().find_map(|line| line.strip_prefix("set-cookie: ")).unwrap();
        assert!(reply.status == 303 && cookie.contains("HttpOnly") && !cookie.contains(&token));
        format!("cookie: {}\r\n", cookie.split(';').next().unwrap())
    };
    let (first, second) = (sign_in(), sign_in());
    let statuses = || [&first, &second].map(|cookie| http(web, "GET /", cookie, "").status);
    assert_eq!(statuses(), [200, 200]);
    http(web, "POST /signout", &first, "");
    assert_eq!(statuses(), [401, 200]);
    site.run("user remove ann");
    assert_eq!(statuses(), [401, 401]);
}
