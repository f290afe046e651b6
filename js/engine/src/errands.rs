//! A client's questions to a directory or a store.

use keylatch::raw::{AcquireError, Callback, Errand, Table, take};

use crate::client::Client;

impl Client {
    /// Asks for every key. Returns an id, whose notice comes when the answer is there.
    pub fn start_snapshot(&mut self, table: u32) -> f64 {
        self.start_errand(table, Table::start_snapshot)
    }

    /// Returns an id, whose notice comes when the releases so far have reached the store.
    pub fn start_flush(&mut self, table: u32) -> f64 {
        self.start_errand(table, Table::start_flush)
    }

    /// Whether a snapshot or a flush is over. If it is, its answer is reported.
    pub fn finish_errand(&mut self, id: f64) -> bool {
        match self.errands.get(&(id as u64)).and_then(Errand::take) {
            None => return false,
            Some(Ok(keys)) => self.report.keys(&keys),
            Some(Err(error)) => self.report.error(&AcquireError::Backend(error)),
        }
        take(&mut self.errands, &(id as u64));
        true
    }

    /// Reports a hold's fence, and whether its backend has lost it. That uses up its receipt.
    pub fn status(&mut self, id: f64) {
        let status = match self.find(id) {
            Some((core, ticket)) => core.status(ticket),
            None => take(&mut self.receipts, &(id as u64))
                .unwrap_or_default()
                .status(),
        };
        self.report.status(&status);
    }

    /// Lets `status` be asked once more after the hold's release.
    pub fn keep_receipt(&mut self, id: f64) {
        if let Some((core, ticket)) = self.find(id) {
            let receipt = core.receipt(ticket);
            self.receipts.insert(id as u64, receipt);
        }
    }

    fn start_errand(&mut self, table: u32, start: fn(&Table, Callback) -> Errand) -> f64 {
        let (id, _) = self.next_request();
        if let Some(core) = self.table(table) {
            let errand = start(core, self.callback(id));
            self.errands.insert(id, errand);
        }
        id as f64
    }
}
