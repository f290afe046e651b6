//! The processes of one provider, one for each of Terraform's connections.
//!
//! A connection stands for one provider configuration in one of Terraform's walks: to load schemas,
//! to validate, to plan or to apply. Terraform never closes a connection to a provider that it did not
//! start. But its walks follow one another, so three calls show that an earlier walk is over:
//!
//! - A second connection opens. The first has loaded the schema.
//! - A connection is configured. Those that have validated resources without that are done.
//! - A connection validates a resource without being configured, as at the start of a test's run.
//!   The older, configured ones are done.
//!
//! Nothing tells a plan's connections from an apply's, so a plan's processes stay until the end. If a
//! connection is called after its process has stopped, it gets a new one.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use hyper::Response;
use hyper::body::Incoming;
use keylatch::raw::lock;
use keylatch_config::rules::Attribute;

use super::context::Context;
use super::grpc::{WholeCall, WholeReply};
use super::messages::{DiagnosticsField, subject_of};
use super::no_reply::NoReply;
use super::origin::Origin;
use super::process::Process;
use super::schema::Schema;
use super::state_file::StateFile;
use super::turns::Turns;
use crate::package::Provider;

/// The calls that set a process up, in protocols 5 and 6, other than the one that configures it.
const SET_UP: [&str; 6] = [
    "GetSchema",
    "GetProviderSchema",
    "GetMetadata",
    "GetResourceIdentitySchemas",
    "PrepareProviderConfig",
    "ValidateProviderConfig",
];

/// One Terraform process.
pub struct Client {
    pub origin: Origin,
    pub turns: Turns,
    pub state_file: Option<StateFile>,
}

/// One provider, and one client's connections to it.
pub struct Pool {
    pub context: Arc<Context>,
    pub client: Arc<Client>,
    pub provider: Provider,
    /// The provider's number in the machine.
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
    /// Locked while its process starts.
    starting: tokio::sync::Mutex<()>,
    usage: Mutex<Usage>,
}

/// What a connection has been used for.
#[derive(Default)]
struct Usage {
    process: Option<Arc<Process>>,
    role: Role,
    /// The calls that a new process for it would need before it is configured.
    set_up: Vec<WholeCall>,
    calls_in_flight: usize,
    /// Ephemeral resources and state stores live in the process, which must then stay.
    open_resources: usize,
}

/// What Terraform uses a connection for.
#[derive(Default)]
enum Role {
    #[default]
    SettingUp,
    Validating,
    Configured {
        request: WholeCall,
        settings: Arc<Attribute>,
    },
}

/// Keeps a connection's process from being stopped while a call lasts.
pub struct InFlight(Arc<Connection>);

impl Drop for InFlight {
    fn drop(&mut self) {
        lock(&self.0.usage).calls_in_flight -= 1;
    }
}

impl Pool {
    pub fn connect(self: &Arc<Self>) -> Arc<Connection> {
        let connection = Arc::new(Connection {
            pool: self.clone(),
            starting: tokio::sync::Mutex::default(),
            usage: Mutex::default(),
        });
        let is_second = {
            let mut connections = lock(&self.connections);
            connections.push(Arc::downgrade(&connection));
            connections.len() == 2
        };
        if is_second {
            connection.stop_older(|role| matches!(role, Role::SettingUp));
        }
        connection
    }
}

impl Connection {
    /// Notes that a call has come.
    pub fn begin(self: &Arc<Self>, method: &str) -> InFlight {
        let mut usage = lock(&self.usage);
        usage.calls_in_flight += 1;
        match method {
            "OpenEphemeralResource" | "ConfigureStateStore" => usage.open_resources += 1,
            "CloseEphemeralResource" => {
                usage.open_resources = usage.open_resources.saturating_sub(1)
            }
            _ => {}
        }
        let validates_resource = method.starts_with("Validate") && !SET_UP.contains(&method);
        if validates_resource && matches!(usage.role, Role::SettingUp) {
            usage.role = Role::Validating;
            drop(usage);
            self.stop_older(|role| matches!(role, Role::Configured { .. }));
        }
        InFlight(self.clone())
    }

    /// The provider's configuration, with its variables under `environment`.
    pub fn settings(&self) -> Arc<Attribute> {
        match &lock(&self.usage).role {
            Role::Configured { settings, .. } => settings.clone(),
            Role::SettingUp | Role::Validating => Arc::new(Attribute::Unknown),
        }
    }

    /// Sends a call, and returns once its reply has begun.
    pub async fn send(&self, call: WholeCall) -> Result<Response<Incoming>, NoReply> {
        self.process_for(&call).await?.send(call).await
    }

    /// Sends a call, and reads its reply to the end.
    pub async fn ask(&self, call: WholeCall) -> Result<WholeReply, NoReply> {
        self.process_for(&call).await?.ask(call).await
    }

    pub async fn configure(&self, request: WholeCall) -> Result<WholeReply, NoReply> {
        self.stop_older(|role| matches!(role, Role::Validating));
        let reply = self.ask(request.clone()).await?;
        if is_accepted(&reply) {
            // The request has the settings where others have a state.
            let subject = request.message().and_then(subject_of);
            let mut settings = subject.map_or(Attribute::Unknown, |(_, state)| state);
            if let Attribute::Object(members) = &mut settings {
                members.insert("environment".into(), self.pool.client.origin.variables());
            }
            let settings = Arc::new(settings);
            lock(&self.usage).role = Role::Configured { request, settings };
        }
        Ok(reply)
    }

    /// Tells the process to stop its work, without waiting for any other call. `None` if there is no
    /// process. One that is starting gets the call when it is up.
    pub async fn stop(&self, call: WholeCall) -> Option<Result<WholeReply, NoReply>> {
        let process = {
            let mut usage = lock(&self.usage);
            usage.set_up.push(call.clone());
            usage.process.clone()?
        };
        Some(process.ask(call).await)
    }

    /// The process for a call, which is started if need be. The call is noted if it sets the process up.
    async fn process_for(&self, call: &WholeCall) -> Result<Arc<Process>, NoReply> {
        let _starting = self.starting.lock().await;
        let running = lock(&self.usage).process.clone();
        let process = match running {
            Some(process) => process,
            None => self.start().await?,
        };
        if SET_UP.contains(&call.method()) {
            lock(&self.usage).set_up.push(call.clone());
        }
        Ok(process)
    }

    async fn start(&self) -> Result<Arc<Process>, NoReply> {
        let pool = &self.pool;
        let launcher = &pool.context.launcher;
        let spare = lock(&pool.spare).take();
        let process = Arc::new(match spare {
            Some(process) => process,
            None => launcher.start(&pool.provider, &pool.client.origin).await?,
        });
        lock(&self.usage).process = Some(process.clone());
        if let Err(failure) = self.catch_up(&process).await {
            lock(&self.usage).process = None;
            return Err(failure);
        }
        Ok(process)
    }

    /// Brings a new process to where the connection's last one was.
    async fn catch_up(&self, process: &Process) -> Result<(), NoReply> {
        let set_up = lock(&self.usage).set_up.clone();
        for call in set_up {
            process.ask(call).await?;
        }
        let configuration = match &lock(&self.usage).role {
            Role::Configured { request, .. } => request.clone(),
            Role::SettingUp | Role::Validating => return Ok(()),
        };
        if !is_accepted(&process.ask(configuration).await?) {
            return Err(NoReply::ConfigurationRefused);
        }
        Ok(())
    }

    /// Takes the process away from each older connection that is idle, and whose walk `is_over`.
    fn stop_older(&self, is_over: impl Fn(&Role) -> bool) {
        let connections = lock(&self.pool.connections).clone();
        for other in connections.iter().filter_map(Weak::upgrade) {
            if std::ptr::eq(other.as_ref(), self) {
                return;
            }
            let mut usage = lock(&other.usage);
            if usage.calls_in_flight == 0 && usage.open_resources == 0 && is_over(&usage.role) {
                usage.process = None;
            }
        }
    }
}

/// Whether a reply to the call that configures a provider has no error.
fn is_accepted(reply: &WholeReply) -> bool {
    reply
        .errors(DiagnosticsField::CONFIGURE)
        .is_some_and(|errors| errors.is_empty())
}
