//! `keylatch status`.

use keylatch::ClaimInfo;
use serde_json::{Value, json};

use crate::args::Status;
use crate::output::{Failure, print};

pub fn main(args: Status) -> Result<i32, Failure> {
    let keys = args.directory.open()?.snapshot();
    if args.json {
        let claims = |claims: &[ClaimInfo]| -> Value { claims.iter().map(to_json).collect() };
        let keys = keys.iter().map(|entry| {
            json!({ "key": entry.key.to_string(), "holders": claims(&entry.holders), "waiters": claims(&entry.waiters) })
        });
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
    json!({ "pid": claim.pid, "label": label, "limit": claim.limit, "age": claim.age.as_secs_f64() })
}
