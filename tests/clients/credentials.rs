//! Calls every RPC and every route with no credential, a wrong one and another user's. The lists
//! here are checked against the source, so that a new RPC or route cannot be left out.

use std::collections::BTreeSet;
use std::path::Path;

use mapfold_storage::names::Command;
use mapfold_storage::{Credential, Error, Store, StorePath};
use tonic::Code::{self, InvalidArgument, Ok as Answered, PermissionDenied, Unauthenticated, Unimplemented};

use super::harness::files_under;
use super::*;

const FLIGHT: &str = "arrow.flight.protocol.FlightService";

/// What a user who is no administrator gets for an empty message, from a master and from a worker.
/// Those that let the user in are tried on another's things further down.
const RPCS: [(&str, &str, Code, Code); 18] = [
    (FLIGHT, "Handshake", Answered, ABSENT),
    (FLIGHT, "ListFlights", Answered, ABSENT),
    (FLIGHT, "ListActions", Answered, ABSENT),
    (FLIGHT, "GetFlightInfo", Unimplemented, ABSENT),
    (FLIGHT, "PollFlightInfo", Unimplemented, ABSENT),
    (FLIGHT, "GetSchema", Unimplemented, ABSENT),
    (FLIGHT, "DoGet", InvalidArgument, Unauthenticated),
    (FLIGHT, "DoPut", InvalidArgument, ABSENT),
    (FLIGHT, "DoAction", Unimplemented, ABSENT),
    (FLIGHT, "DoExchange", Unimplemented, ABSENT),
    ("mapfold.store.NameNode", "Call", Answered, ABSENT),
    ("mapfold.store.NameNode", "Backup", Answered, ABSENT),
    ("mapfold.store.Consensus", "Call", PermissionDenied, ABSENT),
    ("mapfold.store.Consensus", "Install", PermissionDenied, ABSENT),
    ("mapfold.tracker.Tracker", "Attach", Unauthenticated, ABSENT),
    ("mapfold.store.DataNode", "Write", ABSENT, Unauthenticated),
    ("mapfold.store.DataNode", "Read", ABSENT, Unauthenticated),
    ("mapfold.store.DataNode", "Verify", ABSENT, Unauthenticated),
];

/// That kind of daemon does not have the RPC, and says so to anyone.
const ABSENT: Code = Code::NotFound;

/// Each of these is also under `/api`.
const MASTER_PAGES: [&str; 6] = ["/jobs", "/jobs/{id}", "/pools", "/workers", "/store", "/files"];
const WORKER_PAGES: [&str; 2] = ["/worker", "/api/worker"];
const SHARED_ROUTES: [&str; 6] = ["/", "/health", "/metrics", "/live.js", "/signout", "/signin"];

fn sources(folder: &str, extension: &str) -> Vec<String> {
    let files = files_under(&Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder));
    let files = files.into_iter().filter(|file| file.extension().is_some_and(|own| own == extension));
    files.map(|file| std::fs::read_to_string(file).unwrap()).collect()
}

fn words_after<'a>(text: &'a str, start: &'a str) -> impl Iterator<Item = &'a str> {
    text.split(start).skip(1).filter_map(|rest| rest.split([' ', ';', '(']).next())
}

#[test]
fn every_rpc_and_route_is_listed() {
    let mut rpcs = BTreeSet::new();
    for proto in ["runtime", "storage", "shell"].into_iter().flat_map(|folder| sources(folder, "proto")) {
        let package = words_after(&proto, "\npackage ").next().unwrap();
        for service in proto.split("\nservice ").skip(1) {
            let name = service.split(' ').next().unwrap();
            rpcs.extend(words_after(service, "  rpc ").map(|rpc| format!("{package}.{name}/{rpc}").to_lowercase()));
        }
    }
    let flight = sources("runtime/server/src/flight", "rs").concat();
    let service = flight.split_once("impl FlightService for").unwrap().1.split_once("\n}").unwrap().0;
    rpcs.extend(
        words_after(service, "async fn ").map(|rpc| format!("{FLIGHT}/{}", rpc.replace('_', "")).to_lowercase()),
    );
    assert_eq!(rpcs, RPCS.iter().map(|(service, rpc, ..)| format!("{service}/{rpc}").to_lowercase()).collect());

    let server = sources("runtime/server/src", "rs").concat();
    let tables =
        server.split("const PAGES").skip(1).flat_map(|rest| rest.split_once("];\n").unwrap().0.split("(\"").skip(1));
    let routes: BTreeSet<_> =
        server.split(".route(\"").skip(1).chain(tables).map(|rest| rest.split('"').next().unwrap()).collect();
    assert_eq!(routes, MASTER_PAGES.into_iter().chain(WORKER_PAGES).chain(SHARED_ROUTES).collect());
}

async fn call(url: &str, path: &str, token: Option<&str>) -> Code {
    let mut client = tonic::client::Grpc::new(super::flight::channel(url).await);
    let mut request = tonic::Request::new(futures::stream::iter([()]));
    request.metadata_mut().insert("mapfold-version", env!("CARGO_PKG_VERSION").parse().unwrap());
    if let Some(token) = token {
        request.metadata_mut().insert("authorization", format!("Bearer {token}").parse().unwrap());
    }
    client.ready().await.unwrap();
    let answer = async {
        let codec = tonic_prost::ProstCodec::<(), ()>::default();
        client.streaming(request, path.parse().unwrap(), codec).await?.into_inner().message().await
    };
    answer.await.map_or_else(|status| status.code(), |_| Answered)
}

fn check_rpcs(site: &Site, bob: &str) {
    let worker = value::<String>(&mut site.admin(), "SELECT url FROM system.workers", &[]);
    let leader = site.master_urls()[site.leader() - 1];
    let (runtime, mut wrong) = (tokio::runtime::Runtime::new().unwrap(), Vec::new());
    for (service, rpc, on_master, on_worker) in RPCS {
        // Followers pass on all of Flight SQL, and send callers of what they lack to the leader.
        let is_leaders = rpc == "Attach" || on_master == ABSENT;
        let masters = site.master_urls().into_iter().filter(|url| *url == leader || !is_leaders);
        for (url, for_bob) in masters.map(|url| (url, on_master)).chain([(worker.as_str(), on_worker)]) {
            let strangers = [None, Some(""), Some("wrong"), Some("session-0")].map(|token| (token, Unauthenticated));
            for (token, wanted) in strangers.into_iter().chain([(Some(bob), for_bob)]) {
                let wanted = if for_bob == ABSENT { Unimplemented } else { wanted };
                let found = runtime.block_on(call(url, &format!("/{service}/{rpc}"), token));
                wrong.extend((found != wanted).then(|| format!("{url}/{service}/{rpc} with {token:?}: {found:?}")));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

fn check_routes(site: &Site, bob: &str, job: u64) {
    let of_masters = MASTER_PAGES.into_iter().flat_map(|page| [page.to_owned(), format!("/api{page}")]);
    let webs =
        |role: &str| site.endpoint[role].as_array().unwrap().iter().map(|daemon| daemon["web"].as_str().unwrap());
    let leader = site.endpoint["masters"][site.leader() - 1]["web"].as_str().unwrap();
    let masters = webs("masters").map(|web| (web, of_masters.clone().collect::<Vec<_>>(), true));
    for (web, pages, knows_bob) in
        masters.chain(webs("workers").map(|web| (web, WORKER_PAGES.map(Into::into).into(), false)))
    {
        for path in pages.iter().map(String::as_str).chain(SHARED_ROUTES).chain(["/signin?key=0", "/unknown"]) {
            for method in ["GET", "POST"] {
                let request = format!("{method} {}", path.replace("{id}", &job.to_string()));
                for headers in [String::new(), bearer("wrong"), "cookie: mapfold_0=0\r\n".into()] {
                    assert_eq!(http(web, &request, &headers, "user=&password=wrong").status, 401, "{web} {request}");
                }
                let reply = http(web, &request, &bearer(bob), "");
                assert!(!reply.body.contains("salar"), "{web} {request}: {}", reply.body);
                assert_eq!(reply.status == 401, !knows_bob || path.starts_with("/signin"), "{web} {request}");
            }
        }
    }
    for path in ["/".to_owned(), format!("/jobs/{job}"), "/store".into(), "/api/files?path=/tables".into()] {
        let get = |token| http(leader, &format!("GET {path}"), &bearer(token), "");
        assert!(get(site.field("token")).body.contains("salar") && !get(bob).body.contains("salar"), "{path}");
        assert_eq!(get(bob).status, 200, "{path}");
    }
    assert_eq!(http(leader, "GET /files?path=/tables/salaries", &bearer(bob), "").status, 403);
}

fn check_others_things(site: &Site, bob: &str) {
    let (masters, table) = (site.master_urls().into_iter().map(Into::into).collect::<Vec<_>>(), "salaries");
    let store = Store::connect(&masters, bob, None).unwrap();
    let outcomes = [
        store.table(table).map(drop),
        store.list(&StorePath::parse("/tables/salaries").unwrap(), 1).map(drop),
        store.run(Command::RenameTable { from: table.into(), to: "mine".into() }),
        mapfold_storage::back_up(&masters, &Credential::Token(bob.into()), &site.path("backup")),
    ];
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Denied(_)))), "{outcomes:?}");

    let mut bob = site.client(bob);
    refused(bob.prepare("FROM salaries"), "permission denied");
    for sql in ["FROM salaries", "FROM 'mfs:///tables/salaries'", "DELETE FROM salaries", "DROP TABLE salaries"] {
        refused(bob.execute(sql), "permission denied");
    }
    let rows = arrow::array::record_batch!(("salary", Int32, [1])).unwrap();
    refused(bob.load(table, mapfold_client::IfExists::Replace, &rows.schema(), [Ok(rows.clone())]), table);
    assert_eq!(site.sql("FROM salaries"), "7");
}

#[test]
fn strangers_get_nothing_and_users_only_their_own() {
    let site = Site::with_masters(3, 1, "");
    let (mut ann, bob) = (site.client(&site.add_user("ann")), site.add_user("bob"));
    ann.execute("CREATE TABLE salaries AS SELECT 7 AS salary").unwrap();
    site.run("quota set /tables/salaries --names 100");
    refused(ann.execute("SELECT CAST('salary ' || salary AS INTEGER) FROM salaries"), "salary 7");
    check_rpcs(&site, &bob);
    check_routes(&site, &bob, value(&mut ann, "SELECT max(id) FROM system.jobs", &[]));
    check_others_things(&site, &bob);
}
