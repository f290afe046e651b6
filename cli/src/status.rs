//! `keylatch status`. It creates nothing.

use std::path::Path;
use std::sync::Arc;

use keylatch::raw::{Directory, find_directory};
use keylatch::{ClaimInfo, KeyInfo, Locks};
use keylatch_config::Place;
use serde_json::{Value, json};

use crate::args::Status;
use crate::output::{CommandFailure, note, print};

pub fn main(args: &Status) -> Result<i32, CommandFailure> {
    let keys = match args.place.resolve()? {
        Place::Directory(path) => in_directory(path.as_deref())?,
        Place::Store(url) => in_store(&url)?,
    };
    if args.json {
        let listed: Value = keys.iter().map(key_to_json).collect();
        print(format_args!("{listed:#}"))?;
        return Ok(0);
    }
    if keys.is_empty() {
        print("no key is held")?;
    }
    for entry in keys {
        print(format_args!("{:?}", entry.key))?;
        for holder in &entry.holders {
            print(format_args!("  held by {holder}"))?;
        }
        for waiter in &entry.waiters {
            print(format_args!("  awaited by {waiter}"))?;
        }
    }
    Ok(0)
}

fn in_directory(path: Option<&Path>) -> Result<Vec<KeyInfo>, CommandFailure> {
    let (path, _) = find_directory(path)?;
    let path = std::path::absolute(path)?;
    let keys = Locks::with_backend(Arc::new(Directory::new(&path))).try_snapshot()?;
    let absence = if matches!(path.try_exists(), Ok(false)) {
        ", which does not exist"
    } else {
        ""
    };
    note(format_args!("looked in {path:?}{absence}"));
    Ok(keys)
}

fn in_store(url: &str) -> Result<Vec<KeyInfo>, CommandFailure> {
    let contents = keylatch_remote::inspect(url)?;
    note(format_args!("looked in {}", keylatch_remote::describe(url)));
    if !contents.pause.is_zero() {
        let seconds = contents.pause.as_secs_f64().ceil();
        note(format_args!(
            "nothing is granted for {seconds} s more, since a crash or a failover may have lost holds"
        ));
    }
    Ok(contents.keys)
}

fn key_to_json(entry: &KeyInfo) -> Value {
    json!({
        "key": entry.key.to_string(),
        "holders": Value::from_iter(entry.holders.iter().map(claim_to_json)),
        "waiters": Value::from_iter(entry.waiters.iter().map(claim_to_json)),
    })
}

fn claim_to_json(claim: &ClaimInfo) -> Value {
    json!({
        "pid": claim.pid,
        "host": claim.host(),
        "job": claim.job(),
        "label": claim.label_bytes().map(String::from_utf8_lossy),
        "limit": claim.limit,
        "age": claim.age.as_secs_f64(),
        "call_site": claim.call_site(),
    })
}
