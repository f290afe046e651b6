//! The shortest chain of waits from a request back to itself.

use super::claim::{Actor, Lending};
use super::info::{ClaimInfo, CycleStep};
use super::locked_shards::LockedShards;
use super::ticket::ClaimId;
use crate::id_map::{IdMap, IdSet};

/// Given a waiter's claim on one key, or a lender's, adds the claims that count as being in its way.
pub(super) type Blockers<'a> = &'a mut dyn FnMut(ClaimId, &mut Vec<ClaimId>);

/// Adds the first claim of each wait that suspends `actor`.
pub(super) fn add_waits_of(shards: &LockedShards, actor: Actor, waits: &mut Vec<ClaimId>) {
    for shard in shards.all_shards() {
        if let Some(found) = shard.wait_index.waits_of(actor) {
            waits.extend(found.values());
        }
    }
}

/// Searches `shards` breadth first. The steps describe the claims as they are in `real`, which
/// `shards` may be a simulation of.
pub(super) fn shortest_cycle(
    shards: &LockedShards,
    real: &LockedShards,
    start: ClaimId,
    blockers: Blockers,
) -> Option<Vec<CycleStep>> {
    // The claims in the way, and for each the index of the one that led to it.
    let mut found = vec![start];
    let mut came_from = IdMap::<u64, usize>::default();
    let mut seen_actors = IdSet::default();
    let mut index = 0;
    loop {
        let current = *found.get(index)?;
        let claim = shards.claim(current)?;
        let mut waits = Vec::new();
        if claim.is_waiting() {
            waits.push(claim.siblings(&current)[0]);
        }
        if index > 0 {
            for actor in claim.actors(current) {
                if seen_actors.insert(actor.get()) {
                    add_waits_of(shards, actor, &mut waits);
                }
            }
            if waits.contains(&start) {
                break;
            }
        }
        let mut in_the_way = Vec::new();
        if claim.lending != Lending::No {
            blockers(current, &mut in_the_way);
        }
        for first in &waits {
            for id in shards.claim(*first)?.siblings(first) {
                // Those ahead of a waiter that has been found were found with it.
                if !came_from.contains_key(&id.unique()) {
                    blockers(*id, &mut in_the_way);
                }
            }
        }
        for id in in_the_way {
            if !came_from.contains_key(&id.unique()) {
                came_from.insert(id.unique(), index);
                found.push(id);
            }
        }
        index += 1;
    }

    let mut steps = Vec::new();
    while index > 0 {
        let id = found[index];
        let claim = real.claim(id)?;
        let key = real.key_of(id)?;
        let holding = !claim.is_waiting();
        steps.push(CycleStep {
            key,
            claim: ClaimInfo::of(claim, real.now),
            holding,
        });
        index = *came_from.get(&id.unique())?;
    }
    steps.reverse();
    Some(steps)
}
