//! The tables that a whole process shares: one for each name, directory and URL.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use crate::backend::directory::Directory;
use crate::backend::loan::{directory_name, with_loans};
use crate::fork::PerProcess;
use crate::platform::lock;
use crate::table::{Settings, Table};

/// What names a table that several callers can open.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum SharedTable {
    Named(Box<[u8]>),
    /// A path that [`prepare_directory`](crate::raw::prepare_directory) gave.
    Directory(PathBuf),
    #[cfg(feature = "helper")]
    Remote(crate::backend::helper::HelperSettings),
}

static TABLES: PerProcess<Mutex<HashMap<SharedTable, Arc<Table>>>> = PerProcess::new();

impl SharedTable {
    /// A named table gets `settings` if this call is its first. Others have the default ones.
    pub fn open(&self, settings: Settings) -> Arc<Table> {
        let new = || match self {
            Self::Named(_) => Table::new(settings),
            Self::Directory(path) => {
                let directory = Arc::new(Directory::new(path));
                Table::with_backend(with_loans(directory, &directory_name(path)))
            }
            #[cfg(feature = "helper")]
            Self::Remote(settings) => {
                let helper = Arc::new(crate::backend::helper::Helper::new(settings));
                Table::with_backend(Arc::new(helper.with_loans()))
            }
        };
        let mut tables = lock(TABLES.get_or_init(Mutex::default));
        tables
            .entry(self.clone())
            .or_insert_with(|| Arc::new(new()))
            .clone()
    }
}
