//! One of Terraform's connections, which stands for one provider configuration in one phase.
//!
//! Each gets a process of its own, or two aliases would configure the same one. Terraform never closes a
//! connection to a provider that it did not start, so when a new one comes, the idle processes of earlier
//! ones are stopped. If one of those is called again, it is started and configured again.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Request, Response};
use keylatch::raw::lock;

use super::grpc::{self, Reply, UNAVAILABLE};
use super::locking::Locking;
use super::messages::{Change, Severity, accepts_configuration, diagnostic};
use super::process::{Call, Launcher, Process};
use crate::proxy::providers::Provider;

/// The calls that set a process up, in protocols 5 and 6.
const SET_UP: [&str; 8] = [
    "GetSchema",
    "GetProviderSchema",
    "GetMetadata",
    "GetResourceIdentitySchemas",
    "PrepareProviderConfig",
    "ValidateProviderConfig",
    "Configure",
    "ConfigureProvider",
];

/// A connection that is this young and has only been set up is about to be used.
const STARTING: Duration = Duration::from_millis(500);

/// One provider, and all connections to it.
pub struct Proxied {
    pub provider: Provider,
    pub launcher: Arc<Launcher>,
    pub locking: Arc<Locking>,
    /// Started to learn the protocol, and kept for the first connection.
    pub first: Mutex<Option<Process>>,
    pub connections: Mutex<Vec<Weak<Connection>>>,
}

pub struct Connection {
    proxied: Arc<Proxied>,
    process: tokio::sync::Mutex<Option<Arc<Process>>>,
    state: Mutex<State>,
}

struct State {
    set_up: Vec<Call>,
    calls_in_flight: usize,
    /// Ephemeral resources and state stores live in the process, which must then stay.
    open_resources: usize,
    is_used: bool,
    has_worked: bool,
    last_call: Instant,
}

struct InFlight(Arc<Connection>);

impl Drop for InFlight {
    fn drop(&mut self) {
        let mut state = lock(&self.0.state);
        (state.calls_in_flight, state.last_call) = (state.calls_in_flight - 1, Instant::now());
    }
}

impl Proxied {
    pub fn connect(self: &Arc<Self>) -> Arc<Connection> {
        let state = State {
            set_up: Vec::new(),
            calls_in_flight: 0,
            open_resources: 0,
            is_used: false,
            has_worked: false,
            last_call: Instant::now(),
        };
        let connection = Arc::new(Connection {
            proxied: self.clone(),
            process: Default::default(),
            state: Mutex::new(state),
        });
        lock(&self.connections).push(Arc::downgrade(&connection));
        connection
    }

    /// Takes the processes away from their connections: the idle ones, or all. Each comes with whether it is idle.
    pub fn take_processes(&self, all: bool) -> Vec<(Arc<Process>, bool)> {
        let take = |connection: Arc<Connection>| {
            let state = lock(&connection.state);
            let is_idle = state.calls_in_flight == 0;
            let is_done = is_idle
                && state.open_resources == 0
                && (state.has_worked || state.last_call.elapsed() > STARTING);
            (all || is_done)
                .then(|| Some((connection.process.try_lock().ok()?.take()?, is_idle)))?
        };
        let unused = all
            .then(|| lock(&self.first).take())
            .flatten()
            .map(|process| (Arc::new(process), true));
        lock(&self.connections)
            .iter()
            .filter_map(Weak::upgrade)
            .filter_map(take)
            .chain(unused)
            .collect()
    }
}

impl Connection {
    pub async fn handle(self: Arc<Self>, request: Request<Incoming>) -> Reply {
        let path = request.uri().path().to_owned();
        let method = path.rsplit('/').next().unwrap_or_default();
        match method {
            // Terraform opens these, and needs nothing from them.
            "StreamStdio" | "StartStream" => return std::future::pending().await,
            "Shutdown" => return grpc::success(&[]),
            "Stop" | "StopProvider" => self.proxied.locking.stop(),
            _ => {}
        }
        let (parts, body) = request.into_parts();
        let Ok(body) = body.collect().await else {
            return grpc::failure(UNAVAILABLE, "the call was cut off");
        };
        let call = Call { path: path.clone(), headers: parts.headers, body: body.to_bytes() };
        let in_flight = self.begin(method);
        let reply = match method {
            "Stop" | "StopProvider" if self.process.lock().await.is_none() => {
                Ok(grpc::success(&[]))
            }
            // A task of its own, so that the keys stay held until the provider is done, whatever Terraform does.
            "ApplyResourceChange" => tokio::spawn(self.apply(call, in_flight))
                .await
                .unwrap_or_else(|error| Err(error.to_string())),
            _ => self.forward(method, call, in_flight).await,
        };
        reply.unwrap_or_else(|why| grpc::failure(UNAVAILABLE, &why))
    }

    fn begin(self: &Arc<Self>, method: &str) -> InFlight {
        let is_first = {
            let mut state = lock(&self.state);
            state.calls_in_flight += 1;
            state.has_worked |= !SET_UP.contains(&method);
            match method {
                "OpenEphemeralResource" | "ConfigureStateStore" => state.open_resources += 1,
                "CloseEphemeralResource" => {
                    state.open_resources = state.open_resources.saturating_sub(1)
                }
                _ => {}
            }
            !std::mem::replace(&mut state.is_used, true)
        };
        let in_flight = InFlight(self.clone());
        if is_first {
            for (process, _) in self.proxied.take_processes(false) {
                tokio::spawn(async move { process.shut_down().await });
            }
        }
        in_flight
    }

    async fn process(&self) -> Result<Arc<Process>, String> {
        let mut current = self.process.lock().await;
        if let Some(process) = &*current {
            return Ok(process.clone());
        }
        let (first, set_up) = (lock(&self.proxied.first).take(), lock(&self.state).set_up.clone());
        let process = match first {
            Some(process) => process,
            None => Process::start(&self.proxied.provider, &self.proxied.launcher).await?,
        };
        for call in set_up {
            let configures = call.path.contains("/Configure");
            let reply = process
                .send(call)
                .await?
                .into_body()
                .collect()
                .await
                .map_err(|error| error.to_string())?;
            // Terraform saw it succeed the first time, and would not hear of this.
            if configures && !grpc::unframe(&reply.to_bytes()).is_some_and(accepts_configuration) {
                return Err("the provider was started again, and refused the configuration that it had accepted".into());
            }
        }
        Ok(current.insert(Arc::new(process)).clone())
    }

    async fn forward(
        &self,
        method: &str,
        call: Call,
        in_flight: InFlight,
    ) -> Result<Reply, String> {
        let process = self.process().await?;
        let is_set_up = SET_UP.contains(&method);
        if is_set_up {
            lock(&self.state).set_up.push(call.clone());
        }
        let is_operation = ["Read", "Plan", "Import", "Open", "Invoke"]
            .iter()
            .any(|verb| method.starts_with(verb));
        let _slot = if is_operation { self.proxied.locking.slot().await? } else { None };
        let response = process.send(call).await?;
        // The body streams through, and the call lasts as long as that does.
        Ok(response.map(|body| body.map_frame(move |frame| (frame, &in_flight).0).boxed()))
    }

    async fn apply(self: Arc<Self>, call: Call, _in_flight: InFlight) -> Result<Reply, String> {
        let change = grpc::unframe(&call.body)
            .and_then(Change::decode)
            .ok_or("keylatch cannot read this ApplyResourceChange")?;
        let turn = match self.proxied.locking.turn(&change).await {
            Ok(turn) => turn,
            Err(why) => {
                return Ok(grpc::success(&diagnostic(
                    Severity::Error,
                    "keylatch did not start this change",
                    &why,
                )));
            }
        };
        let process = self.process().await?;
        let (parts, body) = process.send(call).await?.into_parts();
        let collected = match body.collect().await {
            Ok(collected) => collected,
            Err(error) => {
                process.finish_crash_report().await;
                return Err(error.to_string());
            }
        };
        // A failure may come as headers alone.
        let Some(trailers) = collected.trailers().cloned() else {
            return Ok(Response::from_parts(
                parts,
                collected.map_err(|never| match never {}).boxed(),
            ));
        };
        let mut body = collected.to_bytes();
        // Not an error, which would taint a resource that has been created, and so destroy it next time.
        if let Some((why, message)) = turn.loss().zip(grpc::unframe(&body)) {
            let detail = format!("It may have overlapped with someone else's change: {why}.");
            body = grpc::frame(
                &[
                    message,
                    &diagnostic(
                        Severity::Warning,
                        "keylatch lost its hold during this change",
                        &detail,
                    ),
                ]
                .concat(),
            );
        }
        Ok(Response::from_parts(parts, grpc::with_trailers(body, trailers)))
    }
}
