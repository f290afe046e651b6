//! The [`Record`] at work: who is a suspect now, and who will be in the next apply.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::facts::Facts;
use super::parent::ParentRule;
use super::record::{Batch, Cause, Hash, Record, Suspect};
use super::states::Digest;

/// A suspect that has not come in this many applies has been changed or removed.
const MOST_AGE: u8 = 3;

/// Keeps the record small where nothing is ever refreshed. The oldest batches go first.
const MOST_WATCHED: usize = 10_000;

/// The record, and what this command adds to it.
pub struct Memory {
    record: Record,
    /// Whether each object that a refresh has looked for is there.
    refreshed: HashMap<Hash, bool>,
    /// The types that have a suspect which has collided twice.
    whole_types: HashSet<String>,
    /// The parents that suspects have collided on, by where a type names them.
    busy_parents: BTreeMap<ParentRule, HashSet<Hash>>,
    came: HashSet<Hash>,
    newly_failed_together: BTreeMap<Hash, u8>,
    new_suspects: BTreeMap<Hash, Suspect>,
    new_batches: Vec<Batch>,
}

impl Memory {
    pub fn new(record: Record) -> Self {
        let mut memory = Self {
            record,
            refreshed: HashMap::new(),
            whole_types: HashSet::new(),
            busy_parents: BTreeMap::new(),
            came: HashSet::new(),
            newly_failed_together: BTreeMap::new(),
            new_suspects: BTreeMap::new(),
            new_batches: Vec::new(),
        };
        memory.list_whole_types();
        for suspect in memory.record.suspects.values() {
            if let (Some(rule), Some(parent)) = (suspect.parents.first(), &suspect.collided_on) {
                let known = memory.busy_parents.entry(rule.clone()).or_default();
                known.insert(parent.clone());
            }
        }
        memory
    }

    /// Whether a refresh could find something.
    pub fn is_watching(&self) -> bool {
        !self.record.batches.is_empty()
    }

    pub fn saw_refresh(&mut self, object: Digest, is_there: bool) {
        self.refreshed.insert(self.record.hash(object), is_there);
    }

    /// Makes a suspect of each object that is gone while a sibling is still there, and returns how
    /// many those are. Call it once the refresh is over.
    pub fn find_lost(&mut self) -> usize {
        if self.refreshed.is_empty() {
            return 0;
        }
        let refreshed = std::mem::take(&mut self.refreshed);
        let mut providers_with_survivor = HashSet::new();
        let mut lost = Vec::new();
        for batch in &mut self.record.batches {
            for (object, configuration) in std::mem::take(&mut batch.objects) {
                match refreshed.get(&object) {
                    None => _ = batch.objects.insert(object, configuration),
                    Some(true) => _ = providers_with_survivor.insert(provider_of(&batch.type_name)),
                    Some(false) => lost.push((configuration, batch.to_suspect())),
                }
            }
        }
        self.record.batches.retain(|each| !each.objects.is_empty());
        lost.retain(|(_, each)| providers_with_survivor.contains(&provider_of(&each.type_name)));
        keep_common_parents(&mut lost);
        let count = lost.len();
        self.record.suspects.extend(lost);
        self.list_whole_types();
        count
    }

    pub fn suspect(&self, change: Digest) -> Option<&Suspect> {
        if !self.record.has_suspects() {
            return None;
        }
        self.record.suspects.get(&self.record.hash(change))
    }

    /// The parents of a change that a suspect has collided on. The change may be one that the last
    /// apply never reached, or a suspect with a value that is new in each apply.
    pub fn busy_parents_of<'a>(&self, facts: &'a Facts) -> Vec<&'a str> {
        let mut found = Vec::new();
        for (rule, known) in &self.busy_parents {
            let is_busy = |parent: &&str| known.contains(&self.hash_of_parent(parent));
            found.extend(rule.parents_in(facts).into_iter().filter(is_busy));
        }
        found
    }

    pub fn hash_of_parent(&self, parent: &str) -> Hash {
        self.record.hash(Digest::of_parent(parent))
    }

    /// Notes a change whose siblings have all failed too. Returns whether they did last time as well.
    pub fn failed_together_again(&mut self, change: Digest) -> bool {
        let hash = self.record.hash(change);
        let is_again = self.record.failed_together.contains_key(&hash);
        if !is_again {
            self.newly_failed_together.insert(hash, 0);
        }
        is_again
    }

    pub fn has_repeat_of(&self, type_name: &str) -> bool {
        self.whole_types.contains(type_name)
    }

    pub fn longest_change(&self) -> Duration {
        Duration::from_secs(self.record.longest_seconds.into())
    }

    /// A change has had its turn. It is no suspect any more, unless it is made one again.
    pub fn forget(&mut self, change: Digest) {
        self.came.insert(self.record.hash(change));
    }

    pub fn add_suspect(&mut self, change: Digest, suspect: Suspect) {
        self.new_suspects.insert(self.record.hash(change), suspect);
    }

    /// Has the next refresh look out for an object that was made beside a sibling.
    pub fn watch(&mut self, object: Digest, change: Digest, like: Batch) {
        let is_alike = |batch: &Batch| {
            (&batch.type_name, &batch.parents, batch.were_suspects)
                == (&like.type_name, &like.parents, like.were_suspects)
        };
        let at = self.new_batches.iter().position(is_alike);
        let at = at.unwrap_or_else(|| {
            self.new_batches.push(like);
            self.new_batches.len() - 1
        });
        let objects = &mut self.new_batches[at].objects;
        objects.insert(self.record.hash(object), self.record.hash(change));
    }

    /// The record for the next command. `longest` is the longest time that a change took to work.
    pub fn into_record(self, longest: Duration) -> Record {
        let mut record = self.record;
        let has_changed_something = !self.came.is_empty();
        let is_kept = |hash: &Hash, age: &mut u8| {
            *age = age.saturating_add(has_changed_something.into());
            !self.came.contains(hash) && *age < MOST_AGE
        };
        record
            .suspects
            .retain(|hash, suspect| is_kept(hash, &mut suspect.age));
        record.failed_together.retain(is_kept);
        if record.is_empty() {
            record.longest_seconds = 0;
        }
        let longest_seconds = longest.as_secs().try_into().unwrap_or(u32::MAX);
        record.longest_seconds = record.longest_seconds.max(longest_seconds);
        record.suspects.extend(self.new_suspects);
        record.failed_together.extend(self.newly_failed_together);
        for new in &self.new_batches {
            for old in &mut record.batches {
                old.objects
                    .retain(|hash, _| !new.objects.contains_key(hash));
            }
        }
        record.batches.retain(|each| !each.objects.is_empty());
        record.batches.extend(self.new_batches);
        let mut watched: usize = record.batches.iter().map(|each| each.objects.len()).sum();
        while watched > MOST_WATCHED && record.batches.len() > 1 {
            watched -= record.batches.remove(0).objects.len();
        }
        record
    }

    fn list_whole_types(&mut self) {
        let repeats = self.record.suspects.values().filter(|each| each.is_repeat);
        self.whole_types = repeats.map(|each| each.type_name.clone()).collect();
    }
}

impl Batch {
    fn to_suspect(&self) -> Suspect {
        Suspect {
            type_name: self.type_name.clone(),
            cause: Cause::Lost,
            parents: self.parents.clone(),
            collided_on: None,
            is_repeat: self.were_suspects,
            age: 0,
        }
    }
}

/// The first word of a type, such as `aws`.
fn provider_of(type_name: &str) -> String {
    type_name.split('_').next().unwrap_or_default().into()
}

/// The real parent is one that every lost object of its type has shared with a sibling.
fn keep_common_parents(lost: &mut [(Hash, Suspect)]) {
    let mut common = HashMap::<String, BTreeSet<ParentRule>>::new();
    for (_, suspect) in lost.iter() {
        let own = BTreeSet::from_iter(suspect.parents.iter().cloned());
        let so_far = common.entry(suspect.type_name.clone());
        so_far
            .or_insert(own.clone())
            .retain(|rule| own.contains(rule));
    }
    for (_, suspect) in lost {
        suspect.parents = common[&suspect.type_name].iter().cloned().collect();
    }
}
