use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::ids::RequestId;
use crate::path::StorePath;

fn path(text: &str) -> StorePath {
    text.parse().unwrap()
}

fn founded() -> Names {
    let names = Names::in_memory().unwrap();
    names.run(Command::Found { cluster: ClusterId(1) }).unwrap();
    names
}

fn open(names: &Names, target: &str) -> LeaseId {
    let lease = LeaseId(names.applied().unwrap().0);
    names.run(Command::OpenLease { lease, target: path(target), replaces: false }).unwrap();
    lease
}

fn file(lease: LeaseId, len: u64) -> FileData {
    FileData { replication: 3, blocks: vec![Block { id: BlockId { lease, serial: 0 }, len }], details: Vec::new() }
}

fn publish(names: &Names, lease: LeaseId, at: &str, len: u64) -> Result<()> {
    let outputs = vec![Output { path: path(at), file: Some(file(lease, len)), replace: true }];
    names.run(Command::Publish { lease: Some(lease), outputs })
}

fn put(names: &Names, at: &str, len: u64) -> Result<()> {
    publish(names, open(names, at), at, len)
}

fn limit(names: &Names, at: &str, quota: Quota) {
    names.run(Command::MakeDirectory { path: path(at) }).unwrap();
    names.run(Command::SetQuota { path: path(at), quota }).unwrap();
}

fn rename(from: &str, to: &str) -> Command {
    Command::Rename { moves: vec![(path(from), path(to))], replace_files: false }
}

fn everything(names: &Names) -> Vec<Status> {
    match names.query(&User::admin(), &Query::List { path: StorePath::root(), levels: u32::MAX }).unwrap() {
        Answer::Listing(all) => all,
        other => panic!("{other:?}"),
    }
}

fn new_table(names: &Names, name: &str) -> Table {
    let lease = open(names, "/tables");
    let files = vec![("day=1/a".into(), file(lease, 10))];
    let table = NewTable { name: name.into(), kind: TableKind::Stored, definition: Vec::new(), replaces: None, files };
    names.run(Command::CreateTable { lease: Some(lease), table }).unwrap();
    match names.query(&User::admin(), &Query::Table { name: name.to_uppercase() }).unwrap() {
        Answer::Table(Some(snapshot)) => snapshot.table,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_space_quota_counts_replicas_and_real_bytes() {
    let names = founded();
    limit(&names, "/q", Quota { space: Some(300), names: None });
    put(&names, "/q/a", 99).unwrap();
    put(&names, "/q/b", 1).unwrap();
    let refusal = put(&names, "/q/new/c", 1).unwrap_err();
    assert!(matches!(refusal, Error::SpaceQuota { needed: 3, left: 0, replicas: 3, .. }), "{refusal}");
    assert_eq!(everything(&names).len(), 4, "the refused file left its directory behind");
    put(&names, "/q/a", 99).expect("a file may use the space of the one it replaces");
    put(&names, "/c", 1).unwrap();
    assert!(matches!(names.run(rename("/c", "/q/c")), Err(Error::SpaceQuota { .. })));
    assert!(names.run(Command::SetReplication { path: path("/q"), replication: 4 }).is_err());
}

#[test]
fn concurrent_writers_cannot_overshoot() {
    let names = founded();
    limit(&names, "/q", Quota { space: Some(300), names: None });
    let (a, b) = (open(&names, "/q/a"), open(&names, "/q/b"));
    let reserve = |lease| names.run(Command::Reserve { lease, bytes: 60, replication: 3 });
    reserve(a).unwrap();
    assert!(matches!(reserve(b), Err(Error::SpaceQuota { left: 120, .. })));
    publish(&names, a, "/q/a", 60).unwrap();
    assert!(matches!(publish(&names, b, "/q/b", 60), Err(Error::SpaceQuota { .. })));
}

#[test]
fn a_name_quota_counts_the_directory_and_stops_renames() {
    let names = founded();
    limit(&names, "/q", Quota { space: None, names: Some(2) });
    put(&names, "/q/a", 1).unwrap();
    assert!(matches!(put(&names, "/q/b", 1), Err(Error::NameQuota { needed: 1, left: 0, .. })));
    put(&names, "/b", 1).unwrap();
    assert!(matches!(names.run(rename("/b", "/q/b")), Err(Error::NameQuota { .. })));
    names.run(rename("/q/a", "/q/b")).expect("a move within the directory adds nothing");
}

#[test]
fn only_owners_change_what_is_theirs() {
    let names = founded();
    let run = |user: &str, command| {
        let entry = Entry { at_ms: 0, user: User { name: user.into(), is_admin: false }, request: None, command };
        names.apply(&[entry]).unwrap().outcomes.remove(0)
    };
    run("first", Command::MakeDirectory { path: path("/home") }).unwrap();
    for command in [
        Command::MakeDirectory { path: path("/home/x") },
        Command::Remove { paths: vec![path("/home")], recursive: true },
        rename("/home", "/taken"),
        Command::SetReplication { path: path("/home"), replication: 1 },
    ] {
        assert!(matches!(run("second", command), Err(Error::Denied(_))));
    }
    assert!(matches!(run("first", Command::ClearQuota { path: path("/home") }), Err(Error::Denied(_))));
}

#[test]
fn a_repeated_request_is_applied_once() {
    let names = founded();
    put(&names, "/a", 1).unwrap();
    let (request, command) = (Some(RequestId(7)), rename("/a", "/b"));
    let entry = Entry::now(User::admin(), request, command);
    assert_eq!(names.apply(&[entry.clone(), entry]).unwrap().outcomes, [Ok(()), Ok(())]);
}

#[test]
fn file_commands_leave_tables_alone() {
    let names = founded();
    new_table(&names, "t");
    let remove = |at| Command::Remove { paths: vec![path(at)], recursive: true };
    for command in [remove("/tables"), remove("/tables/t/day=1/a"), rename("/tables/t", "/u")] {
        assert!(matches!(names.run(command), Err(Error::TableFiles(_))));
    }
    assert!(matches!(put(&names, "/tables/t/b", 1), Err(Error::TableFiles(_))));
}

#[test]
fn a_change_that_would_undo_another_conflicts() {
    let names = founded();
    let created = new_table(&names, "t").created;
    let change = |remove: &[&str], overwrite: &[&str], add: &str| {
        let lease = open(&names, "/tables/t");
        let owned = |all: &[&str]| all.iter().map(|name| name.to_string()).collect();
        let add = vec![(add.into(), file(lease, 5))];
        let change = RowChange { name: "t".into(), created, remove: owned(remove), overwrite: owned(overwrite), add };
        names.run(Command::ChangeRows { lease: Some(lease), change })
    };
    change(&[], &[], "day=2/b").unwrap();
    assert!(matches!(change(&["day=1/a"], &[""], "day=1/c"), Err(Error::Conflict(_))));
    change(&["day=1/a"], &["day=1"], "day=1/c").unwrap();
    assert!(matches!(change(&["day=1/a"], &[], "day=1/d"), Err(Error::Conflict(_))));
}

#[test]
fn random_commands_keep_usage_exact_and_replay_the_same() {
    let (names, mut random) = (founded(), StdRng::seed_from_u64(4));
    limit(&names, "/a", Quota { space: Some(4000), names: Some(12) });
    for _ in 0..400 {
        let mut any =
            || (0..random.random_range(1..4)).map(|_| ["/a", "/b", "/c"][random.random_range(0..3)]).collect();
        let (one, other): (String, String) = (any(), any());
        let _ = match random.random_range(0..8) {
            0..4 => put(&names, &one, random.random_range(1..500)),
            4 | 5 => names.run(rename(&one, &other)),
            6 => names.run(Command::SetReplication { path: path(&one), replication: random.random_range(1..5) }),
            _ => names.run(Command::Remove { paths: vec![path(&one)], recursive: true }),
        };
        let (all, mut problems) = (everything(&names), Vec::new());
        crate::client::fsck::recount(&all, &mut problems);
        assert_eq!(problems, [""; 0]);
        for Directory { usage, quota, .. } in all.iter().filter_map(|status| status.node.directory()) {
            assert!(usage.space <= quota.space.unwrap_or(u64::MAX) && usage.names() <= quota.names.unwrap_or(u64::MAX));
        }
    }
    let copy = Names::in_memory().unwrap();
    copy.apply(&names.log().unwrap()).unwrap();
    assert_eq!(everything(&copy), everything(&names));
}

fn user(names: &Names, name: &str) -> User {
    let user = User { name: name.into(), is_admin: false };
    names.run(Command::Account(AccountChange::Add(user.clone(), Secret::token(name)))).unwrap();
    user
}

fn seen(names: &Names, user: &User, pattern: &str) -> Result<String> {
    let Answer::Listings(all) = names.query(user, &Query::Glob { pattern: path(pattern), levels: u32::MAX })? else {
        unreachable!()
    };
    Ok(all.iter().flatten().map(|status| status.path.as_str()).collect::<Vec<_>>().join(" "))
}

fn is_denied<T>(outcome: Result<T>) -> bool {
    matches!(outcome, Err(Error::Denied(_)))
}

#[test]
fn a_grant_on_a_path_shows_only_that_and_follows_it() {
    let names = Names::in_memory().unwrap();
    names.run(Command::Found { cluster: ClusterId(1) }).unwrap();
    let [alice, bob] = ["alice", "bob"].map(|name| user(&names, name));
    let run = |user: &User, command| names.run_as(user.clone(), command);
    let make = |user, at| run(user, Command::MakeDirectory { path: path(at) });
    let remove = |user, at| run(user, Command::Remove { paths: vec![path(at)], recursive: true });
    let grant = |user, on, right| run(user, Command::Grant { on: Object::Path(path(on)), to: "bob".into(), right });
    ["/a/open/x", "/a/open-not", "/a/shut"].into_iter().for_each(|at| make(&alice, at).unwrap());
    assert_eq!(seen(&names, &bob, "/").unwrap(), "/");
    assert!(is_denied(seen(&names, &bob, "/a/shut")) && is_denied(seen(&names, &bob, "/a/absent")));
    assert!(is_denied(make(&bob, "/a/shut")) && is_denied(remove(&bob, "/a/absent")));
    assert!(is_denied(grant(&bob, "/a", Right::Read)) && is_denied(grant(&alice, "/", Right::Read)));

    grant(&alice, "/a/open", Right::Read).unwrap();
    assert_eq!(seen(&names, &bob, "/").unwrap(), "/ /a /a/open /a/open/x");
    assert_eq!(seen(&names, &bob, "/*/*").unwrap(), "/a/open /a/open/x");
    assert!(is_denied(make(&bob, "/a/open/y")) && is_denied(grant(&bob, "/a/open", Right::Write)));

    grant(&alice, "/a/open", Right::Write).unwrap();
    run(&alice, rename("/a", "/b")).unwrap();
    make(&bob, "/b/open/y").and(remove(&bob, "/b/open/x")).unwrap();
    assert!(is_denied(remove(&bob, "/b/open")));
    assert_eq!(seen(&names, &alice, "/b/open").unwrap(), "/b/open /b/open/y");

    remove(&alice, "/b").and(make(&alice, "/b/open")).and(make(&alice, "/a/open")).unwrap();
    assert_eq!(seen(&names, &bob, "/").unwrap(), "/");
}

#[test]
fn whoever_makes_the_first_table_has_no_rights_over_the_next() {
    let names = Names::in_memory().unwrap();
    names.run(Command::Found { cluster: ClusterId(1) }).unwrap();
    let [alice, bob] = ["alice", "bob"].map(|name| user(&names, name));
    let run = |user: &User, command| names.run_as(user.clone(), command);
    let create = |user, name: &str| {
        let table = NewTable {
            name: name.into(),
            kind: TableKind::Stored,
            definition: Vec::new(),
            replaces: None,
            files: Vec::new(),
        };
        run(user, Command::CreateTable { lease: None, table }).unwrap()
    };
    let read = |name: &str| names.query(&bob, &Query::Table { name: name.into() });
    assert!(run(&bob, Command::MakeDirectory { path: path("/tables/hers") }).is_err());
    create(&bob, "his");
    create(&alice, "hers");
    assert_eq!(seen(&names, &bob, "/tables").unwrap(), "/tables /tables/his");
    assert!(
        is_denied(read("hers"))
            && is_denied(run(&bob, Command::SetReplication { path: path("/tables"), replication: 1 }))
    );
    assert!(is_denied(run(
        &bob,
        Command::Grant { on: Object::Path(path("/tables")), to: "bob".into(), right: Right::Read }
    )));

    run(&alice, Command::Grant { on: Object::Table("HERS".into()), to: PUBLIC.into(), right: Right::Read }).unwrap();
    run(&alice, Command::RenameTable { from: "hers".into(), to: "ours".into() }).unwrap();
    create(&alice, "hers");
    let Ok(Answer::Table(Some(TableSnapshot { table, .. }))) = read("ours") else { panic!("the grant was lost") };
    run(&alice, Command::DropTable { name: "ours".into(), created: table.created }).unwrap();
    create(&alice, "ours");
    assert!(is_denied(read("hers")) && is_denied(read("ours")));
}
