use std::os::unix::fs::symlink;

use mapfold_files::LocalFileSystem;

use super::*;

#[test]
fn only_what_lies_within_the_folders_is_read_or_written() {
    let folder = Folder::new();
    folder.put("open/sub/a.csv", "n\n1\n");
    folder.put("open-not/secret.csv", "n\n2\n");
    for (link, target) in [
        ("in.csv", "open/sub/a.csv"),
        ("out.csv", "open-not/secret.csv"),
        ("door", "open-not"),
        ("new.csv", "none.csv"),
    ] {
        symlink(folder.path(target), folder.path(&format!("open/{link}"))).unwrap();
    }
    let files =
        Files::default().with_system("file", Arc::new(LocalFileSystem::within(vec![folder.path("open").into()])));
    let open = |name: &str| files.open(&folder.path(name), &options(&[]), None);
    let create = |name: &str| {
        files.create(&folder.path(name), &options(&[("format", "csv")]), schema(&[("n", DataType::Int64)]))
    };

    for name in ["open/sub/a.csv", "open/sub", "open/sub/*.csv", "open/in.csv", "open/sub/../in.csv"] {
        assert_eq!(open(name).unwrap().files().len(), 1, "{name}");
    }
    create("open/sub/b.csv").unwrap().finish().unwrap();
    assert_says(open("open/none.csv").unwrap_err(), &["No such file"]);

    let outside = [
        "open-not/secret.csv",
        "open-not/none.csv",
        "open/../open-not/secret.csv",
        "open/out.csv",
        "open/new.csv",
        "open/door/none.csv",
        "open/*/../../open-not/*",
    ];
    for name in outside {
        assert_says(open(name).unwrap_err(), &["outside the folders", "--allow-path"]);
        assert_says(create(name).err().unwrap(), &["outside the folders"]);
    }
    for name in ["open", "open/*.csv", "open/*/secret.csv", "*/secret.csv"] {
        assert_says(open(name).unwrap_err(), &["outside the folders"]);
    }
    let listed = Files::default().open(&folder.path("open-not/secret.csv"), &options(&[]), None).unwrap();
    let split = &listed.splits(&[0], u64::MAX).unwrap()[0];
    assert_says(files.read(&listed.reader(), split, &request(&[0])).err().unwrap(), &["outside the folders"]);
}

#[test]
fn a_servers_own_files_stay_closed_within_an_open_folder() {
    let folder = Folder::new();
    for name in ["a.csv", "server/token.csv", "server/inbox/b.csv", "key.csv"] {
        folder.put(name, "n\n1\n");
    }
    symlink(folder.path("server"), folder.path("door")).unwrap();
    let paths = |names: [&str; 2]| names.map(|name| folder.path(name).into()).to_vec();
    let confined = LocalFileSystem::within(paths(["", "server/inbox"])).except(paths(["server", "key.csv"]));
    let files = Files::default().with_system("file", Arc::new(confined));
    for name in ["a.csv", "server/inbox"] {
        assert_eq!(files.list(&folder.path(name)).unwrap().len(), 1);
    }
    for name in ["", "key.csv", "server/token.csv", "door/token.csv", "*/token.csv", "server/inbox/../token.csv"] {
        assert_says(files.list(&folder.path(name)).unwrap_err(), &["outside the folders"]);
    }
    assert_says(files.create_raw(&folder.path("server/new.csv")).err().unwrap(), &["outside the folders"]);
}
