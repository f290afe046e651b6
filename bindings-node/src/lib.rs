//! The N-API engine. `js/engine.ts` says what each method does.

mod hot;
mod named;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use keylatch::raw::{Settings, Table};
use keylatch_engine::{Client, Plans};
use napi::bindgen_prelude::*;
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;

/// What the engine object, its fast functions and the thread's clean-up hook share.
struct State {
    client: Client,
    plans: Plans,
    scratch: Option<Uint8Array>,
    /// Where `take` puts its key.
    ascii: [u8; hot::SHORT_KEY],
}

impl State {
    #[inline]
    fn with_scratch<R>(&mut self, length: u32, f: impl FnOnce(&mut Client, &[u8]) -> R) -> R {
        f(&mut self.client, &self.scratch.as_deref().unwrap_or_default()[..length as usize])
    }
}

#[napi]
pub struct Engine(Rc<RefCell<State>>);

#[napi]
impl Engine {
    /// `on_mail` is called on this thread when another has news. It does not keep the thread alive.
    #[napi(constructor, catch_unwind)]
    pub fn new(env: &Env, thread_id: u32, on_mail: Function<(), ()>) -> Result<Self> {
        let on_mail = on_mail.build_threadsafe_function().weak::<true>().build()?;
        let ring = move || _ = on_mail.call((), ThreadsafeFunctionCallMode::NonBlocking);
        let client = Client::new(thread_id, Some(Box::new(ring)));
        let state = Rc::new(RefCell::new(State {
            client,
            plans: Plans::default(),
            scratch: None,
            ascii: [0; _],
        }));
        // Hooks run newest first, so this one runs while `on_mail` can still be let go of safely.
        env.add_env_cleanup_hook(state.clone(), |state| {
            let mut state = state.borrow_mut();
            state.client.shut_down();
            state.scratch = None;
        })?;
        Ok(Self(state))
    }

    /// `take`, `request` and `release`, as plain functions.
    #[napi(catch_unwind)]
    pub fn hot_functions<'env>(&self, env: &'env Env) -> Result<Vec<Unknown<'env>>> {
        hot::functions(env, &self.0)
    }

    #[napi(catch_unwind)]
    pub fn use_scratch(&self, scratch: Uint8Array) {
        self.0.borrow_mut().scratch = Some(scratch);
    }

    #[napi(catch_unwind)]
    pub fn open(&self, max_waiters: f64) -> u32 {
        self.0.borrow_mut().client.open(Arc::new(Table::new(settings(max_waiters))))
    }

    #[napi(catch_unwind)]
    pub fn open_named(&self, length: u32, max_waiters: f64) -> i32 {
        let wanted = (!max_waiters.is_nan()).then(|| settings(max_waiters));
        self.0.borrow_mut().with_scratch(length, |client, name| {
            named::table(name, wanted).map_or(-1, |table| client.open(table) as i32)
        })
    }

    #[napi(catch_unwind)]
    pub fn open_directory(&self, path: Option<String>) -> Result<u32> {
        let opened = keylatch::raw::open_directory(path.as_deref().map(std::path::Path::new));
        let (_, table) = opened.map_err(|error| Error::from_reason(error.to_string()))?;
        Ok(self.0.borrow_mut().client.open_shared(table))
    }

    #[napi(catch_unwind)]
    pub fn confirm(&self, table: u32, id: f64) -> bool {
        self.0.borrow_mut().client.confirm(table, id)
    }

    #[napi(catch_unwind)]
    pub fn close(&self, table: u32) {
        self.0.borrow_mut().client.close(table);
    }

    #[napi(catch_unwind)]
    pub fn next_notice(&self) -> f64 {
        self.0.borrow_mut().client.next_notice()
    }

    #[napi(catch_unwind)]
    pub fn expire(&self, table: u32, id: f64, take: bool) -> f64 {
        self.0.borrow_mut().client.expire(table, id, take)
    }

    #[napi(catch_unwind)]
    pub fn is_held(&self, table: u32, id: f64) -> bool {
        self.0.borrow_mut().client.is_held(table, id)
    }

    #[napi(catch_unwind)]
    pub fn is_locked(&self, table: u32, length: u32) -> bool {
        self.0.borrow_mut().with_scratch(length, |client, key| client.is_locked(table, key))
    }

    #[napi(catch_unwind)]
    pub fn waits_for_others(&self, table: u32) -> bool {
        self.0.borrow_mut().client.waits_for_others(table)
    }

    #[napi(catch_unwind)]
    pub fn sleep(&self, ms: f64) {
        self.0.borrow().client.sleep(ms);
    }

    #[napi(catch_unwind)]
    pub fn describe(&self, table: u32, id: f64) -> String {
        String::from_utf8_lossy(&self.0.borrow_mut().client.describe(table, id)).into_owned()
    }

    #[napi(catch_unwind)]
    pub fn refusal(&self) -> String {
        String::from_utf8_lossy(&self.0.borrow_mut().client.refusal()).into_owned()
    }

    #[napi(catch_unwind)]
    pub fn open_plan(&self, length: u32, limit: f64) -> u32 {
        let State { plans, scratch, .. } = &mut *self.0.borrow_mut();
        plans.open(&scratch.as_deref().unwrap_or_default()[..length as usize], limit)
    }

    #[napi(catch_unwind)]
    pub fn step_plan(&self, plan: u32, step: u32, item: u32) -> i32 {
        self.0.borrow_mut().plans.step(plan, step, item)
    }
}

#[napi(catch_unwind)]
pub fn run_command(program: String, args: Vec<String>) -> i32 {
    keylatch_cli::main(&program, args.into_iter().map(Into::into).collect())
}

#[napi(catch_unwind)]
pub fn answer(question: String) -> String {
    keylatch_cli::answer(&question)
}

fn settings(max_waiters: f64) -> Settings {
    Settings { max_waiters: max_waiters as usize, ..Settings::default() }
}
