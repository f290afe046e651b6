//! Whether a wait leads back to a hold that the waiter runs inside of.
//!
//! A lender lets go only after its command has ended. So a waiter is *stuck* if lenders and stuck
//! requests leave it no room, or if a stuck waiter is ahead of it, since nobody passes a waiter.

use std::collections::HashMap;

use crate::state::{ClaimInfo, CycleStep, KeyInfo};

/// The steps from a request to the lender that it is stuck behind. A lender's own has none.
type Chain = Vec<CycleStep>;

/// The steps from the first stuck waiter that `is_asker` accepts to a lender, if there is one.
pub(super) fn find(
    snapshot: &[KeyInfo],
    is_lender: impl Fn(&ClaimInfo) -> bool,
    is_asker: impl Fn(&KeyInfo, &ClaimInfo) -> bool,
) -> Option<Chain> {
    // Only a request for several keys carries a wait from one key to another.
    let mut stuck: HashMap<u64, Chain> = HashMap::new();
    loop {
        let known = stuck.len();
        for entry in snapshot {
            let chain_of = |claim: &ClaimInfo| {
                if is_lender(claim) {
                    return Some(Chain::new());
                }
                stuck.get(&claim.request?).cloned()
            };
            let Some((first, chain)) = first_stuck_waiter(entry, chain_of) else {
                continue;
            };
            let behind_first = prepend(entry, &entry.waiters[first], Role::Waiter, &chain);
            for (index, waiter) in entry.waiters.iter().enumerate().skip(first) {
                let chain = if index == first {
                    &chain
                } else {
                    &behind_first
                };
                if is_asker(entry, waiter) {
                    return Some(chain.clone());
                }
                if let Some(request) = waiter.request {
                    stuck.entry(request).or_insert_with(|| chain.clone());
                }
            }
        }
        if stuck.len() == known {
            return None;
        }
    }
}

/// Its place in the key's queue, and why it is stuck. `chain_of` knows the claims that are there to stay.
fn first_stuck_waiter(
    entry: &KeyInfo,
    chain_of: impl Fn(&ClaimInfo) -> Option<Chain>,
) -> Option<(usize, Chain)> {
    let with_chain = |holder| Some((holder, chain_of(holder)?));
    let staying: Vec<_> = entry.holders.iter().filter_map(with_chain).collect();
    let smallest_limit = staying.iter().filter_map(|(holder, _)| holder.limit).min();
    for (index, waiter) in entry.waiters.iter().enumerate() {
        let limits = [smallest_limit, waiter.limit];
        let is_full = |limit: u32| staying.len() >= limit as usize;
        if limits.into_iter().flatten().any(is_full) {
            let (holder, chain) = staying.first()?;
            return Some((index, prepend(entry, holder, Role::Holder, chain)));
        }
        // A lender holds, so a waiter that looks like one is another process.
        if let Some(chain) = chain_of(waiter).filter(|chain| !chain.is_empty()) {
            return Some((index, chain));
        }
    }
    None
}

#[derive(PartialEq)]
enum Role {
    Holder,
    Waiter,
}

/// The chain of one who waits for `claim`, given that claim's own.
fn prepend(entry: &KeyInfo, claim: &ClaimInfo, role: Role, chain: &[CycleStep]) -> Chain {
    let step = CycleStep {
        key: entry.key.clone(),
        claim: claim.clone(),
        holding: role == Role::Holder,
    };
    [&[step], chain].concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::{ClaimRecord, Limit, Replay};
    use crate::key::Key;

    const LENDER: u32 = 1;
    const ASKER: u32 = 9;

    /// Each claim is its process, its keys as letters, and its limit.
    fn replay_of(claims: &[(u32, &str, u64)]) -> Replay<usize> {
        let mut replay = Replay::default();
        for (id, (pid, keys, limit)) in claims.iter().enumerate() {
            let keys = keys.bytes().map(|key| Key::new(&[key])).collect();
            let mut record = ClaimRecord::new(keys, Limit::new(*limit).unwrap());
            record.pid = *pid;
            replay.push(id, record);
        }
        replay
    }

    fn cycle_in(snapshot: &[KeyInfo]) -> Option<String> {
        let is_lender = |claim: &ClaimInfo| claim.pid == Some(LENDER);
        let chain = find(snapshot, is_lender, |_, claim| claim.pid == Some(ASKER))?;
        let in_words = |step: &CycleStep| format!("{}:{}", step.key, step.claim.pid.unwrap());
        Some(Vec::from_iter(chain.iter().map(in_words)).join(" "))
    }

    #[test]
    fn the_chain_names_each_request_between_the_asker_and_its_lender() {
        let claims = [
            (LENDER, "a", 1),
            (2, "ab", 1),
            (3, "bc", 1),
            (ASKER, "c", 1),
        ];
        let cycle = cycle_in(&replay_of(&claims).snapshot());
        assert_eq!(cycle.as_deref(), Some("c:3 b:2 a:1"));
    }

    #[test]
    fn a_cycle_is_found_if_and_only_if_the_asker_is_never_granted() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut cycles = 0;
        for _ in 0..5000 {
            let others = (0..random.usize(..5)).map(|_| 2);
            let pids = [LENDER].into_iter().chain(others).chain([ASKER]);
            let keys = ["a", "b", "c", "d", "ab", "bc", "cd", "ad"];
            let claim = |pid| (pid, keys[random.usize(..8)], random.u64(1..4));
            let claims: Vec<_> = pids.map(claim).collect();
            let mut replay = replay_of(&claims);
            let is_found = cycle_in(&replay.snapshot()).is_some();

            let asker = claims.len() - 1;
            while let Some(holder) = (1..asker).find(|id| replay.holds(id)) {
                replay.remove(&holder);
            }
            assert_eq!(is_found, !replay.holds(&asker), "{claims:?}");
            cycles += usize::from(is_found);
        }
        assert!((500..4500).contains(&cycles), "{cycles}");
    }
}
