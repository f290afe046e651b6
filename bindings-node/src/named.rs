//! The tables that worker threads share.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};

use keylatch::raw::{Settings, Table};

static TABLES: Mutex<BTreeMap<Vec<u8>, Arc<Table>>> = Mutex::new(BTreeMap::new());

/// The table of this name, unless it exists with other settings than the `wanted` ones.
pub fn table(name: &[u8], wanted: Option<Settings>) -> Option<Arc<Table>> {
    let mut tables = TABLES.lock().unwrap_or_else(PoisonError::into_inner);
    let new = || Arc::new(Table::new(wanted.unwrap_or_default()));
    let table = tables.entry(name.to_vec()).or_insert_with(new);
    wanted.is_none_or(|wanted| wanted == table.settings()).then(|| table.clone())
}
