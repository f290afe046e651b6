//! The N-API engine. `js/engine-interface.ts` says what each method does.

mod fast_calls;
pub mod keys_for;
mod state;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use keylatch::raw::{
    HelperSettings, Settings, SharedTable, Table, check_ttl, prepare_directory, random_seed,
};
use keylatch_engine::{Batches, Client, Options};
use napi::bindgen_prelude::*;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use state::State;

/// The native engine of one JavaScript thread.
#[napi]
pub struct Engine(Rc<RefCell<State>>);

/// Where the commands would lock. With no URL, that is the default lock directory.
#[napi(object)]
pub struct DefaultPlace {
    pub url: Option<String>,
    pub warnings: Vec<String>,
}

#[napi]
impl Engine {
    /// `on_news` is called on this thread when another has news. It does not keep the thread alive.
    #[napi(constructor, catch_unwind)]
    pub fn new(env: &Env, thread_id: u32, on_news: Function<(), ()>) -> Result<Self> {
        let on_news = on_news.build_threadsafe_function().weak::<true>().build()?;
        let wake = move || _ = on_news.call((), ThreadsafeFunctionCallMode::NonBlocking);
        let client = Client::new(thread_id, Some(Box::new(wake)));
        let state = Rc::new(RefCell::new(State {
            client,
            batches: Batches::default(),
            scratch: None,
        }));
        // Hooks run newest first, so this one runs while `on_news` can still be let go of safely.
        env.add_env_cleanup_hook(state.clone(), |state| {
            let mut state = state.borrow_mut();
            state.client.shut_down();
            state.scratch = None;
        })?;
        Ok(Self(state))
    }

    /// `take` and `release`, as plain functions.
    #[napi(catch_unwind)]
    pub fn fast_calls<'env>(&self, env: &'env Env) -> Result<Vec<Unknown<'env>>> {
        fast_calls::functions(env, &self.0)
    }

    #[napi(catch_unwind)]
    pub fn use_scratch(&self, scratch: Uint8Array) {
        self.0.borrow_mut().scratch = Some(scratch);
    }

    #[napi(catch_unwind)]
    pub fn open(&self, max_waiters: f64) -> u32 {
        let table = Arc::new(Table::new(settings(max_waiters)));
        self.0.borrow_mut().client.open(table)
    }

    #[napi(catch_unwind)]
    pub fn open_named(&self, length: u32, max_waiters: f64) -> i32 {
        let wanted = (!max_waiters.is_nan()).then(|| settings(max_waiters));
        self.0.borrow_mut().with_scratch(length, |client, _, name| {
            let table = SharedTable::Named(name.into()).open(wanted.unwrap_or_default());
            if wanted.is_none_or(|wanted| wanted == table.settings()) {
                client.open(table) as i32
            } else {
                -1
            }
        })
    }

    #[napi(catch_unwind)]
    pub fn open_directory(&self, path: Option<String>) -> Result<u32> {
        let path = prepare_directory(path.as_deref().map(Path::new))
            .map_err(|error| Error::from_reason(error.message()))?;
        Ok(self.open_shared(&SharedTable::Directory(path)))
    }

    #[napi(catch_unwind)]
    pub fn open_store(&self, program: String, url: String, ttl_ms: f64) -> Result<u32> {
        let ttl = Duration::try_from_secs_f64(ttl_ms / 1e3).unwrap_or_default();
        let ttl = check_ttl(ttl).map_err(|error| Error::from_reason(error.to_string()))?;
        let program = program.into();
        let helper = HelperSettings { program, url, ttl };
        Ok(self.open_shared(&SharedTable::Remote(helper)))
    }

    #[napi(catch_unwind)]
    pub fn default_place(&self) -> Result<DefaultPlace> {
        let found = keylatch_config::Config::url_here();
        let (url, warnings) = found.map_err(|error| Error::from_reason(error.to_string()))?;
        Ok(DefaultPlace { url, warnings })
    }

    #[napi(catch_unwind)]
    pub fn resolve_url(&self, url: String) -> Result<String> {
        keylatch_config::resolve_url(&url).map_err(|error| Error::from_reason(error.to_string()))
    }

    #[napi(catch_unwind)]
    pub fn close(&self, table: u32) {
        self.0.borrow_mut().client.close(table);
    }

    #[napi(catch_unwind)]
    pub fn request(
        &self,
        table: u32,
        length: u32,
        limit: f64,
        flags: u32,
        lease_ms: f64,
        timeout_ms: f64,
    ) -> f64 {
        let options = Options {
            limit,
            flags,
            lease_ms,
            timeout_ms,
        };
        self.0
            .borrow_mut()
            .with_scratch(length, |client, _, bytes| {
                client.request(table, bytes, options)
            })
    }

    #[napi(catch_unwind)]
    pub fn step(&self, id: f64, waited_ms: f64, timeout_ms: f64, warn_after_ms: f64) -> f64 {
        self.0
            .borrow_mut()
            .client
            .step(id, waited_ms, timeout_ms, warn_after_ms)
    }

    #[napi(catch_unwind)]
    pub fn next_notice(&self) -> f64 {
        self.0.borrow_mut().client.next_notice()
    }

    #[napi(catch_unwind)]
    pub fn end_lease(&self, id: f64) {
        self.0.borrow_mut().client.end_lease(id);
    }

    #[napi(catch_unwind)]
    pub fn revoke_overdue(&self, table: u32, own_too: bool) -> f64 {
        self.0.borrow_mut().client.revoke_overdue(table, own_too)
    }

    #[napi(catch_unwind)]
    pub fn is_held(&self, id: f64) -> bool {
        self.0.borrow().client.is_held(id)
    }

    #[napi(catch_unwind)]
    pub fn is_answered(&self, id: f64) -> bool {
        self.0.borrow().client.is_answered(id)
    }

    #[napi(catch_unwind)]
    pub fn is_locked(&self, table: u32, length: u32) -> i32 {
        self.0
            .borrow_mut()
            .with_scratch(length, |client, _, key| client.is_locked(table, key))
    }

    #[napi(catch_unwind)]
    pub fn waits_for_other_threads(&self, table: u32) -> bool {
        self.0.borrow().client.waits_for_other_threads(table)
    }

    #[napi(catch_unwind)]
    pub fn sleep(&self, ms: f64) {
        self.0.borrow().client.sleep(ms);
    }

    #[napi(catch_unwind)]
    pub fn snapshot(&self, table: u32) {
        self.0.borrow_mut().client.snapshot(table);
    }

    #[napi(catch_unwind)]
    pub fn start_snapshot(&self, table: u32) -> f64 {
        self.0.borrow_mut().client.start_snapshot(table)
    }

    #[napi(catch_unwind)]
    pub fn start_flush(&self, table: u32) -> f64 {
        self.0.borrow_mut().client.start_flush(table)
    }

    #[napi(catch_unwind)]
    pub fn finish_errand(&self, id: f64) -> bool {
        self.0.borrow_mut().client.finish_errand(id)
    }

    #[napi(catch_unwind)]
    pub fn flush(&self, table: u32) {
        if let Some(table) = self.0.borrow().client.table(table) {
            table.flush();
        }
    }

    #[napi(catch_unwind)]
    pub fn disconnect(&self, table: u32) {
        if let Some(table) = self.0.borrow().client.table(table) {
            table.close();
        }
    }

    #[napi(catch_unwind)]
    pub fn status(&self, id: f64) {
        self.0.borrow_mut().client.status(id);
    }

    #[napi(catch_unwind)]
    pub fn keep_receipt(&self, id: f64) {
        self.0.borrow_mut().client.keep_receipt(id);
    }

    #[napi(catch_unwind)]
    pub fn report(&self) -> String {
        String::from_utf8_lossy(&self.0.borrow_mut().client.take_report()).into_owned()
    }

    #[napi(catch_unwind)]
    pub fn open_batch(&self, limit: f64, concurrency: f64, keep_going: bool) -> u32 {
        self.0
            .borrow_mut()
            .batches
            .open(limit, concurrency, keep_going, random_seed())
    }

    #[napi(catch_unwind)]
    pub fn add_to_batch(&self, batch: u32, length: u32) {
        self.0
            .borrow_mut()
            .with_scratch(length, |_, batches, keys| batches.add(batch, keys));
    }

    #[napi(catch_unwind)]
    pub fn call_batch(&self, batch: u32, method: u32, argument: f64) -> f64 {
        self.0.borrow_mut().batches.call(batch, method, argument)
    }

    fn open_shared(&self, shared: &SharedTable) -> u32 {
        let table = shared.open(Settings::default());
        self.0.borrow_mut().client.open_shared(table)
    }
}

/// Replaces this process with a program. It returns only to say why it could not.
#[cfg(unix)]
#[napi(catch_unwind)]
pub fn exec(program: String, args: Vec<String>) -> String {
    // Node marks even its standard streams to be closed when it runs a program.
    for stream in [
        rustix::stdio::stdin(),
        rustix::stdio::stdout(),
        rustix::stdio::stderr(),
    ] {
        let _ = rustix::io::fcntl_setfd(stream, rustix::io::FdFlags::empty());
    }
    let mut command = std::process::Command::new(program);
    command.args(args);
    std::os::unix::process::CommandExt::exec(&mut command).to_string()
}

/// Answers the CDK adapters.
#[napi(catch_unwind)]
pub fn order(request: String) -> String {
    keylatch_order::handle(&request)
}

fn settings(max_waiters: f64) -> Settings {
    Settings {
        max_waiters: max_waiters as usize,
        ..Settings::default()
    }
}
