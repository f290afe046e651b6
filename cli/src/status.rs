//! `keylatch status`. It creates nothing.

use std::sync::Arc;

use keylatch::raw::{Directory, find_directory};
use keylatch::{ClaimInfo, Locks};
use keylatch_config::Place;
use serde_json::{Value, json};

use crate::args::Status;
use crate::output::{Failure, note, print};

pub fn main(args: &Status) -> Result<i32, Failure> {
    let (locks, name) = match args.place.resolve()? {
        Place::Directory(path) => {
            let path = std::path::absolute(find_directory(path.as_deref())?.0)?;
            let absence =
                if matches!(path.try_exists(), Ok(false)) { ", which does not exist" } else { "" };
            (Locks::with_backend(Arc::new(Directory::new(&path))), format!("{path:?}{absence}"))
        }
        Place::Store(url) => (
            keylatch_remote::connect(&url, keylatch_remote::DEFAULT_TTL)?,
            keylatch_remote::describe(&url),
        ),
    };
    let keys = locks.try_snapshot()?;
    note(format_args!("looked in {name}"));
    if args.json {
        let claims = |claims: &[ClaimInfo]| -> Value { claims.iter().map(to_json).collect() };
        let keys = keys.iter().map(|entry| json!({ "key": entry.key.to_string(), "holders": claims(&entry.holders), "waiters": claims(&entry.waiters) }));
        print(format_args!("{:#}", Value::from_iter(keys)))?;
        return Ok(0);
    }
    if keys.is_empty() {
        print("no key is held")?;
    }
    for entry in keys {
        print(format_args!("{:?}", entry.key))?;
        entry.holders.iter().try_for_each(|holder| print(format_args!("  held by {holder}")))?;
        entry.waiters.iter().try_for_each(|waiter| print(format_args!("  awaited by {waiter}")))?;
    }
    Ok(0)
}

fn to_json(claim: &ClaimInfo) -> Value {
    let label = claim.label_bytes().map(String::from_utf8_lossy);
    let (host, call_site, age) = (claim.host(), claim.call_site(), claim.age.as_secs_f64());
    json!({ "pid": claim.pid, "host": host, "label": label, "limit": claim.limit, "age": age, "call_site": call_site })
}
