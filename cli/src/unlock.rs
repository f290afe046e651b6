//! `keylatch unlock`.

use std::io::{IsTerminal, stdin};

use keylatch::Key;
use keylatch_config::Place;

use crate::args::Unlock;
use crate::output::{CommandFailure, note, print};

pub fn main(args: &Unlock) -> Result<i32, CommandFailure> {
    let Place::Store(url) = args.place.resolve()? else {
        return Err(
            "a hold in a lock directory ends with its process, which keylatch status names".into(),
        );
    };
    let key = Key::new(args.key.as_bytes());
    let contents = keylatch_remote::inspect(&url)?;
    let entry = contents.keys.iter().find(|entry| entry.key == key);
    let holders = entry.map(|entry| &entry.holders[..]).unwrap_or_default();
    if holders.is_empty() {
        print(format_args!(
            "{key:?} is not held in {}",
            keylatch_remote::describe(&url)
        ))?;
        return Ok(0);
    }
    for holder in holders {
        print(format_args!("{key:?} is held by {holder}"))?;
    }
    // A hold ends as a whole.
    let other_keys = contents.keys_held_with(&key);
    for other in &other_keys {
        print(format_args!("{other:?} is held with it, and ends with it"))?;
    }
    if !args.yes {
        confirm()?;
    }
    // Only the holds that were shown end, even if the key has changed hands since.
    keylatch_remote::end_holds(&url, &contents.fences_on(&key))?;
    print(format_args!("{key:?} is unlocked"))?;
    for other in other_keys {
        print(format_args!("the hold on {other:?} has ended with it"))?;
    }
    Ok(0)
}

fn confirm() -> Result<(), CommandFailure> {
    if !stdin().is_terminal() {
        return Err("nothing was unlocked; pass --yes to end these holds".into());
    }
    note("a holder that still runs may overlap with the next one. Type yes to end these holds:");
    let mut answer = String::new();
    stdin().read_line(&mut answer)?;
    if answer.trim() != "yes" {
        return Err("nothing was unlocked".into());
    }
    Ok(())
}
