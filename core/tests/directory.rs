//! Directory locks. Other processes are played by claim files written here by hand, which also pins
//! the format. `tests/e2e` has real processes.
#![cfg(not(loom))]

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use keylatch::{Error, Locks};

const EMPTY: [&str; 1] = ["keylatch.format"];

fn files(directory: &Path) -> Vec<String> {
    Vec::from_iter(
        fs::read_dir(directory)
            .unwrap()
            .map(|file| file.unwrap().file_name().into_string().unwrap()),
    )
}

/// A claim of process 42 on `keys`, alive until the file is dropped.
fn foreign(directory: &Path, number: u64, limit: u32, keys: &str) -> File {
    let tag = if keys == "a" {
        "af63dc4c8601ec8c"
    } else {
        "0000000000000000"
    };
    let keys: String = keys.bytes().map(|key| format!("key {key:02x}\n")).collect();
    let path = directory.join(format!("{number:016x}-{tag}-00000000000000ff.claim"));
    fs::write(
        &path,
        format!("pid 42\nlimit {limit}\nlabel 6869\n{keys}end\n"),
    )
    .unwrap();
    let file = File::open(path).unwrap();
    if cfg!(windows) {
        file.lock_shared()
    } else {
        file.lock()
    }
    .unwrap();
    file
}

fn open() -> (tempfile::TempDir, Locks) {
    let directory = tempfile::tempdir().unwrap();
    let locks = Locks::in_directory(directory.path()).unwrap();
    (directory, locks)
}

fn until_waiting(locks: &Locks) {
    while locks.snapshot().iter().all(|key| key.waiters.is_empty()) {
        std::thread::yield_now();
    }
}

#[test]
fn the_format_is_pinned() {
    let (directory, locks) = open();
    let guard = locks.request(["a"]).limit(3).label("hi").lock().unwrap();
    let name = files(directory.path())
        .into_iter()
        .find(|name| name.ends_with(".claim"))
        .unwrap();
    assert!(
        name.starts_with("0000000000000001-af63dc4c8601ec8c-"),
        "{name}"
    );
    let read = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap();
    assert_eq!(
        read(&name),
        format!(
            "pid {}\nlimit 3\nlabel 6869\nkey 61\nend\n",
            std::process::id()
        )
    );
    assert_eq!(read("keylatch.format"), "keylatch locks 1\n");
    drop(guard);
    assert_eq!(files(directory.path()), EMPTY);
}

#[test]
fn a_dead_holder_frees_its_keys_and_is_swept() {
    let (directory, locks) = open();
    let holder = foreign(directory.path(), 1, 1, "a");
    let error = locks
        .request(["a"])
        .timeout(Duration::from_millis(5))
        .lock()
        .unwrap_err()
        .to_string();
    assert!(error.contains(r#"held by "hi" in process 42"#), "{error}");
    assert!(locks.locked("a") && locks.try_lock("a").unwrap().is_none());
    std::thread::scope(|scope| {
        scope.spawn(|| drop(locks.lock("a").unwrap()));
        until_waiting(&locks);
        drop(holder);
    });
    drop(foreign(directory.path(), 2, 1, "xy"));
    drop(locks.lock("unrelated").unwrap());
    assert_eq!(files(directory.path()), EMPTY);
}

#[test]
fn the_admission_rule_and_the_queue_span_processes() {
    let (directory, locks) = open();
    let admits = |limit: usize| {
        locks
            .request(["a"])
            .limit(limit)
            .try_lock()
            .unwrap()
            .is_some()
    };
    let _reader = foreign(directory.path(), 1, u32::MAX, "a");
    assert_eq!([admits(1), admits(2)], [false, true]);
    let writer = foreign(directory.path(), 2, 1, "a");
    assert!(!admits(100), "a reader passed a waiting writer");
    drop(writer);
    // A request for several keys that waits for one of them keeps its place on the others.
    let blocker = foreign(directory.path(), 3, 1, "bc");
    let _both = foreign(directory.path(), 4, u32::MAX, "ab");
    assert!(!admits(100));
    std::thread::scope(|scope| {
        scope.spawn(|| drop(locks.request(["a"]).shared().lock().unwrap()));
        drop(blocker);
    });
}

#[test]
fn any_key_is_safe() {
    let (directory, locks) = open();
    let long = "x".repeat(keylatch::MAX_KEY_BYTES);
    let keys = ["../x", "CON", "con", "", "a\0b", "a\nend\n", &long];
    let guards = keys.map(|key| locks.try_lock(key).unwrap().unwrap());
    assert_eq!(files(directory.path()).len(), keys.len() + 1);
    assert!(
        keys.iter()
            .all(|key| locks.snapshot().iter().any(|entry| entry.key == *key))
    );
    drop(guards);
    assert_eq!(files(directory.path()), EMPTY);
}

#[test]
fn one_directory_is_one_table_with_reentry_and_deadlock_detection() {
    let (directory, locks) = open();
    let again = Locks::in_directory(directory.path().join(".")).unwrap();
    let inner = locks.request(["a"]).run(|| {
        assert!(matches!(again.lock("a"), Err(Error::Deadlock { .. })));
        again.request(["a"]).reentrant().lock().unwrap()
    });
    assert_eq!(
        files(directory.path()).len(),
        2,
        "the claim must outlast its first user"
    );
    drop(inner);
    assert_eq!(files(directory.path()), EMPTY);
}

#[test]
fn an_unusable_directory_is_an_error_and_never_an_unlocked_run() {
    let (directory, locks) = open();
    let format = directory.path().join("keylatch.format");
    let fails = |why: &str| {
        for error in [
            locks.lock("a").unwrap_err(),
            locks.try_lock("a").unwrap_err(),
        ] {
            assert!(
                matches!(&error, Error::Unavailable(text) if text.contains(why)),
                "{error}"
            );
        }
        assert!(locks.snapshot().is_empty());
    };
    // The failure can also come after a wait within the process.
    let first = locks.lock("a").unwrap();
    std::thread::scope(|scope| {
        let second = scope.spawn(|| locks.lock("a").map(drop));
        until_waiting(&locks);
        fs::write(&format, "keylatch locks 2\n").unwrap();
        drop(first);
        assert!(matches!(second.join().unwrap(), Err(Error::Unavailable(_))));
    });
    fails("upgrade keylatch");
    assert!(Locks::in_directory(format.join("below-a-file")).is_err());

    #[cfg(unix)]
    {
        let victim = directory.path().join("victim");
        fs::remove_file(&format).unwrap();
        std::os::unix::fs::symlink(&victim, &format).unwrap();
        fails("symbolic link");
        assert!(!victim.exists());
    }

    fs::remove_dir_all(directory.path()).unwrap();
    assert!(
        locks.lock("a").is_ok(),
        "a directory that was deleted while idle is made again"
    );
}

#[test]
fn someone_stopped_while_adding_a_claim_does_not_defeat_a_timeout() {
    let (directory, locks) = open();
    let stopped = File::open(directory.path().join("keylatch.format")).unwrap();
    stopped.lock().unwrap();
    let timed = locks
        .request(["a"])
        .timeout(Duration::from_millis(5))
        .lock();
    assert!(matches!(timed, Err(Error::Timeout { .. })));
    std::thread::scope(|scope| {
        scope.spawn(|| drop(locks.lock("a").unwrap()));
        drop(stopped);
    });
}
