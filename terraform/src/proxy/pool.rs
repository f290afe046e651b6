//! The processes of one provider, one for each of Terraform's connections.
//!
//! A connection stands for one provider configuration in one phase: validating, planning or applying.
//! Terraform never closes a connection to a provider that it did not start, so the proxy must work out
//! when a phase is over. It stops an idle process in three cases:
//!
//! - The process was never configured, and a new connection has come.
//! - A new connection validates resources without being configured, as at the start of a test's run.
//! - A newer connection is given the very same configuration. Should the old connection be called
//!   again, it shares the new one's process, so the provider is not configured an extra time.

use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use keylatch::raw::lock;
use keylatch_config::rules::Attribute;
use tokio::sync::watch;

use super::context::Context;
use super::failure::Failure;
use super::grpc::{Call, WholeReply};
use super::messages::{DiagnosticsField, settings_in};
use super::origin::Origin;
use super::process::Process;
use super::schema::Schema;
use crate::learn::Facts;
use crate::setup::Provider;

/// The calls that set a process up, in protocols 5 and 6, other than the one that configures it.
const SET_UP: [&str; 6] = [
    "GetSchema",
    "GetProviderSchema",
    "GetMetadata",
    "GetResourceIdentitySchemas",
    "PrepareProviderConfig",
    "ValidateProviderConfig",
];

/// A connection that has only been set up, and was called this recently, is about to be used.
const STARTING: Duration = Duration::from_millis(500);

/// One Terraform process.
pub struct Client {
    pub origin: Origin,
    /// Whether it has been interrupted.
    pub is_stopped: watch::Sender<bool>,
}

/// One provider, and one client's connections to it.
pub struct Pool {
    pub context: Arc<Context>,
    pub client: Arc<Client>,
    pub provider: Provider,
    /// The provider's number in the schedule.
    pub number: usize,
    pub schema: OnceLock<Schema>,
    /// A process that was started to learn the protocol. The first connection gets it.
    pub spare: Mutex<Option<Process>>,
    /// The oldest first.
    pub connections: Mutex<Vec<Weak<Connection>>>,
}

/// One of Terraform's connections.
pub struct Connection {
    pub pool: Arc<Pool>,
    opened: Instant,
    /// Locked while the process starts, and while it is configured.
    process: tokio::sync::Mutex<Option<Arc<Process>>>,
    history: Mutex<History>,
}

/// What a connection has been used for.
#[derive(Default)]
struct History {
    /// The calls that a new process for it would need.
    set_up: Vec<Call>,
    /// The request that configured it.
    configuration: Option<Call>,
    calls_in_flight: usize,
    /// Ephemeral resources and state stores live in the process, which must then stay.
    open_resources: usize,
    has_worked: bool,
    has_made_changes: bool,
    /// When its last call ended.
    last_call: Option<Instant>,
}

/// Keeps a connection's process from being stopped while a call lasts.
pub struct InFlight(Arc<Connection>);

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut history = lock(&self.0.history);
        history.calls_in_flight -= 1;
        history.last_call = Some(Instant::now());
    }
}

impl History {
    fn is_idle(&self) -> bool {
        self.calls_in_flight == 0 && self.open_resources == 0
    }

    fn is_silent_since(&self, moment: Instant) -> bool {
        self.last_call.is_some_and(|last_call| last_call <= moment)
    }

    fn has_configuration(&self, settings: &Option<Bytes>) -> bool {
        let own = self.configuration.as_ref().and_then(settings_of);
        own.is_some() && own == *settings
    }
}

impl Pool {
    pub fn connect(self: &Arc<Self>) -> Arc<Connection> {
        let connection = Arc::new(Connection {
            pool: self.clone(),
            opened: Instant::now(),
            process: tokio::sync::Mutex::default(),
            history: Mutex::default(),
        });
        lock(&self.connections).push(Arc::downgrade(&connection));
        self.stop_idle(|other| {
            let is_starting = other
                .last_call
                .is_none_or(|last_call| last_call.elapsed() < STARTING);
            other.configuration.is_none() && (other.has_worked || !is_starting)
        });
        connection
    }

    /// What the learner needs to know of a resource.
    pub fn facts_of(&self, type_name: &str, states: &[&Attribute]) -> Facts {
        let shape = self
            .schema
            .get()
            .and_then(|schema| schema.shape_of(type_name));
        // With no schema to ask, any value may be a secret.
        Facts::new(type_name, states, |path| {
            shape.is_none_or(|shape| shape.is_sensitive(path))
        })
    }

    fn live_connections(&self) -> Vec<Arc<Connection>> {
        lock(&self.connections)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// The process of a configured connection that has no call now. The calls that set a process up
    /// change nothing in it, so it can answer those of a new connection. That one then starts its own
    /// process only after its twin from the last phase has stopped, which halves the peak of memory.
    fn process_at_rest(&self) -> Option<Arc<Process>> {
        self.live_connections().into_iter().find_map(|connection| {
            let history = lock(&connection.history);
            if history.configuration.is_none() || !history.has_worked || !history.is_idle() {
                return None;
            }
            connection.process.try_lock().ok()?.clone()
        })
    }

    /// Takes the process away from each idle connection whose phase `is_over`.
    fn stop_idle(&self, is_over: impl Fn(&History) -> bool) {
        for connection in self.live_connections() {
            let history = lock(&connection.history);
            if history.is_idle()
                && is_over(&history)
                && let Ok(mut process) = connection.process.try_lock()
            {
                *process = None;
            }
        }
    }
}

impl Connection {
    /// Notes that a call has come.
    pub fn begin(self: &Arc<Self>, method: &str) -> InFlight {
        let mut history = lock(&self.history);
        history.calls_in_flight += 1;
        let is_first_work =
            !history.has_worked && !SET_UP.contains(&method) && !method.starts_with("Configure");
        history.has_worked |= is_first_work;
        match method {
            "OpenEphemeralResource" | "ConfigureStateStore" => history.open_resources += 1,
            "CloseEphemeralResource" => {
                history.open_resources = history.open_resources.saturating_sub(1)
            }
            "ApplyResourceChange" | "InvokeAction" => history.has_made_changes = true,
            _ => {}
        }
        let starts_validation =
            is_first_work && history.configuration.is_none() && method.starts_with("Validate");
        drop(history);
        if starts_validation {
            self.pool.stop_idle(|other| {
                other.configuration.is_some() && other.is_silent_since(self.opened)
            });
        }
        InFlight(self.clone())
    }

    /// Whether Terraform has been interrupted.
    pub fn is_stopped(&self) -> bool {
        *self.pool.client.is_stopped.borrow()
    }

    /// Waits for `work`, unless Terraform is interrupted first.
    pub async fn unless_stopped<T>(&self, work: impl Future<Output = T>) -> Result<T, Failure> {
        let mut is_stopped = self.pool.client.is_stopped.subscribe();
        tokio::select! {
            biased;
            _ = is_stopped.wait_for(|is_stopped| *is_stopped) => Err(Failure::Interrupted),
            outcome = work => Ok(outcome),
        }
    }

    /// The connection's process, if it has one now.
    pub async fn running_process(&self) -> Option<Arc<Process>> {
        self.process.lock().await.clone()
    }

    /// The process for a call, which is started if need be. The call is noted if it sets the process up.
    pub async fn process_for(&self, call: &Call) -> Result<Arc<Process>, Failure> {
        let mut current = self.process.lock().await;
        if !SET_UP.contains(&call.method()) {
            return self.find_or_start(&mut current).await;
        }
        let process = match current.clone().or_else(|| self.pool.process_at_rest()) {
            Some(process) => process,
            None => self.find_or_start(&mut current).await?,
        };
        lock(&self.history).set_up.push(call.clone());
        Ok(process)
    }

    pub async fn configure(&self, call: Call) -> Result<WholeReply, Failure> {
        let mut current = self.process.lock().await;
        let settings = settings_of(&call);
        let is_last_phase = |other: &History| {
            other.has_worked
                && !other.has_made_changes
                && other.has_configuration(&settings)
                && other.is_silent_since(self.opened)
        };
        // From here on, an older twin that is called again waits for this process.
        lock(&self.history).configuration = Some(call.clone());
        self.pool.stop_idle(is_last_phase);
        let reply = match &*current {
            Some(process) => process.ask(call).await,
            None => match self.start_unconfigured().await {
                Ok(process) => current.insert(Arc::new(process)).ask(call).await,
                Err(failure) => Err(failure),
            },
        };
        if !reply.as_ref().is_ok_and(is_accepted) {
            lock(&self.history).configuration = None;
        }
        reply
    }

    async fn find_or_start(
        &self,
        current: &mut Option<Arc<Process>>,
    ) -> Result<Arc<Process>, Failure> {
        if let Some(process) = current {
            return Ok(process.clone());
        }
        let process = match self.process_of_twin().await {
            Some(process) => process,
            None => Arc::new(self.start().await?),
        };
        Ok(current.insert(process).clone())
    }

    /// The process of a newer connection with the same configuration. Asking only newer ones means
    /// that no two connections wait for each other here.
    async fn process_of_twin(&self) -> Option<Arc<Process>> {
        let settings = settings_of(lock(&self.history).configuration.as_ref()?);
        let connections = self.pool.live_connections();
        for other in connections.iter().rev() {
            if std::ptr::eq(other.as_ref(), self) {
                break;
            }
            let is_twin = || lock(&other.history).has_configuration(&settings);
            // Its configuration may still be under way, and may fail.
            if is_twin()
                && let Some(process) = other.running_process().await
                && is_twin()
            {
                return Some(process);
            }
        }
        None
    }

    /// A new process, brought to where the connection's last one was.
    async fn start(&self) -> Result<Process, Failure> {
        let process = self.start_unconfigured().await?;
        let configuration = lock(&self.history).configuration.clone();
        if let Some(call) = configuration
            && !is_accepted(&process.ask(call).await?)
        {
            return Err(Failure::ConfigurationRefused);
        }
        Ok(process)
    }

    async fn start_unconfigured(&self) -> Result<Process, Failure> {
        let pool = &self.pool;
        let launcher = &pool.context.launcher;
        let spare = lock(&pool.spare).take();
        let process = match spare {
            Some(process) => process,
            None => launcher.start(&pool.provider, &pool.client.origin).await?,
        };
        let set_up = lock(&self.history).set_up.clone();
        for call in set_up {
            process.ask(call).await?;
        }
        Ok(process)
    }
}

/// Whether a reply to the call that configures a provider has no error.
fn is_accepted(reply: &WholeReply) -> bool {
    reply
        .errors(DiagnosticsField::CONFIGURE)
        .is_some_and(|errors| errors.is_empty())
}

fn settings_of(configuration: &Call) -> Option<Bytes> {
    configuration.message().and_then(settings_in)
}
