//! Who holds, given the live claims in order of arrival: they are replayed into an empty table.
//!
//! A claim's standing depends only on earlier ones, and those can only go away. So every process
//! reaches the same verdict, and a claim that holds goes on holding.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::record::{Name, Record};
use crate::reach::Want;
use crate::state::{Ask, Entry, Limit, Patience};
use crate::table::{Settings, Table};
use crate::wait::{Callback, Notify};
use crate::{ClaimInfo, Key, KeyInfo, Owner};

struct Unheard;

impl Notify for Unheard {
    fn granted(&self, _: u64) {}
}

/// For each of `wants`, whether it holds.
pub(super) fn replay<'a>(wants: impl Iterator<Item = &'a Want>) -> Vec<bool> {
    let table = Table::new(Settings::default());
    let patience =
        Patience { suspends: &[], timed: false, callback: &Callback::to(Arc::new(Unheard)) };
    let holds = |want: &Want| {
        let keys: Vec<_> = want.keys.iter().map(Key::as_bytes).collect();
        matches!(
            table.request(&keys, &Ask { limit: want.limit, ..Ask::PLAIN }, &patience),
            Ok(Entry::Held(_))
        )
    };
    wants.map(holds).collect()
}

/// The claims whose end could let `want` in, nearest first. Empty if it holds.
pub(super) fn worth_watching<'a>(ahead: &'a [Record], want: &Want) -> Vec<&'a Name> {
    if ahead.is_empty() {
        return Vec::new();
    }
    let mut holds = replay(ahead.iter().map(|record| &record.want).chain([want]));
    if holds.pop() == Some(true) {
        return Vec::new();
    }
    // If it cannot hold beside some claim, nothing else matters until that one ends.
    let excludes = |other: &Want| {
        other.limit.min(want.limit) == Limit::EXCLUSIVE
            && other.keys.iter().any(|key| want.keys.contains(key))
    };
    if let Some(last) = ahead.iter().rfind(|record| excludes(&record.want)) {
        return vec![&last.name];
    }
    let with =
        |holding: bool| ahead.iter().zip(&holds).filter(move |(_, holds)| **holds == holding);
    with(true).chain(with(false).rev()).map(|(record, _)| &record.name).collect()
}

/// The claims by key. A claim's age is that of its file, which is touched when it is granted.
pub(super) fn describe(directory: &Path, records: &[Record]) -> Vec<KeyInfo> {
    let mut by_key = BTreeMap::new();
    for (record, holds) in records.iter().zip(replay(records.iter().map(|record| &record.want))) {
        let since =
            directory.join(record.name.to_string()).metadata().and_then(|file| file.modified());
        let Want { keys, limit, label } = &record.want;
        let claim = ClaimInfo {
            label: label.clone(),
            limit: (*limit != Limit::SHARED).then_some(limit.get()),
            owner: Owner::NOBODY,
            pid: Some(record.pid),
            age: since.ok().and_then(|since| since.elapsed().ok()).unwrap_or_default(),
        };
        for key in keys {
            let new = || KeyInfo { key: key.clone(), holders: Vec::new(), waiters: Vec::new() };
            let entry = by_key.entry(key).or_insert_with(new);
            if holds { &mut entry.holders } else { &mut entry.waiters }.push(claim.clone());
        }
    }
    by_key.into_values().collect()
}
