//! A socket for each provider, and the Terraform processes that connect to them.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use keylatch::raw::lock;
use serde_json::{Value, json};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::watch;

use super::context::Context;
use super::no_reply::NoReply;
use super::origin::Origin;
use super::pool::{Client, Connection, Pool};
use super::process::{Process, WINDOW};
use super::turns::Turns;
use super::{dispatch, grpc};
use crate::decide::{Event, Machine, Record, Settings, Summary};
use crate::package::Provider;
use crate::setup::Setup;

const ACCEPT_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A process's id. It is `None` where the system does not tell who has connected.
type Peer = Option<i32>;

/// The sockets of one command.
pub struct Server {
    context: Arc<Context>,
    /// The Terraform that the wrapper runs.
    pub terraform: Arc<Client>,
    /// It is the first process to connect. The wrapper's child may be only a version manager.
    terraform_peer: OnceLock<Peer>,
    /// How many connections Terraform has open. It closes them only as it ends.
    pub open_connections: watch::Sender<usize>,
    /// How many providers there are, and the settings of the Terraform that the wrapper runs.
    provider_count: usize,
    settings: Settings,
    /// The Terraform processes that provisioners have started.
    nested: Mutex<HashMap<i32, Arc<Client>>>,
}

impl Server {
    pub fn new(context: Arc<Context>, setup: &Setup, terraform: Client) -> Arc<Self> {
        Arc::new(Self {
            context,
            terraform: Arc::new(terraform),
            provider_count: setup.providers.len(),
            settings: setup.settings,
            terraform_peer: OnceLock::new(),
            open_connections: watch::Sender::new(0),
            nested: Mutex::default(),
        })
    }

    /// Serves a provider, of which `first` is running already. Returns its entry for Terraform.
    pub fn listen(
        self: &Arc<Self>,
        number: usize,
        provider: &Provider,
        first: Process,
        folder: &Path,
    ) -> io::Result<Value> {
        let socket = folder.join(format!("{number}.sock"));
        let listener = UnixListener::bind(&socket)?;
        let entry = json!({
            "Protocol": "grpc",
            "ProtocolVersion": first.protocol,
            "Pid": std::process::id(),
            // With this, Terraform does not kill the process after each phase.
            "Test": true,
            "Addr": { "Network": "unix", "String": socket.to_string_lossy() },
        });
        let pool = self.new_pool(self.terraform.clone(), number, provider);
        *lock(&pool.spare) = Some(first);
        tokio::spawn(self.clone().accept(listener, pool));
        Ok(entry)
    }

    async fn accept(self: Arc<Self>, listener: UnixListener, pool: Arc<Pool>) {
        let mut nested_pools = HashMap::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_AGAIN_AFTER).await;
                continue;
            };
            let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
            if *self.terraform_peer.get_or_init(|| peer) == peer {
                tokio::spawn(self.clone().serve_terraform(stream, pool.connect()));
                continue;
            }
            let nested_pool = nested_pools
                .entry(peer)
                .or_insert_with(|| self.nested_pool(peer, &pool));
            tokio::spawn(serve(stream, nested_pool.as_ref().map(Pool::connect)));
        }
    }

    async fn serve_terraform(self: Arc<Self>, stream: UnixStream, connection: Arc<Connection>) {
        self.open_connections.send_modify(|count| *count += 1);
        serve(stream, Some(connection)).await;
        self.open_connections.send_modify(|count| *count -= 1);
    }

    /// `None` if this provider cannot be started as that process would have started it.
    fn nested_pool(&self, peer: Peer, like: &Pool) -> Option<Arc<Pool>> {
        let pid = peer?;
        let origin = Origin::of_process(pid)?;
        let provider = origin.provider_like(&like.provider)?;
        let client = lock(&self.nested)
            .entry(pid)
            .or_insert_with(|| self.nested_client(origin))
            .clone();
        Some(self.new_pool(client, like.number, &provider))
    }

    /// Its parallelism is its own affair, and it keeps no record.
    fn nested_client(&self, origin: Origin) -> Arc<Client> {
        let settings = Settings {
            terraform_slots: Settings::DEFAULT_SLOTS,
            users_slots: Settings::DEFAULT_SLOTS,
            ..self.settings
        };
        let seed = fastrand::u64(..);
        let machine = Machine::new(settings, self.provider_count, Record::new(0), seed);
        Arc::new(Client {
            origin,
            turns: Turns::start(machine, self.context.tally.clone()),
            state_file: None,
        })
    }

    /// Ends every wait.
    pub fn interrupt(&self) {
        for client in lock(&self.nested).values().chain([&self.terraform]) {
            client.turns.tell(Event::Interrupted);
        }
    }

    /// What all the clients have done, and the record of the Terraform that the wrapper runs.
    pub fn finish(&self) -> Option<(Summary, Record)> {
        let (mut summary, record) = self.terraform.turns.finish()?;
        for client in lock(&self.nested).values() {
            summary.add(client.turns.finish()?.0);
        }
        Some((summary, record))
    }

    fn new_pool(&self, client: Arc<Client>, number: usize, provider: &Provider) -> Arc<Pool> {
        Arc::new(Pool {
            context: self.context.clone(),
            client,
            provider: provider.clone(),
            number,
            schema: OnceLock::new(),
            spare: Mutex::default(),
            connections: Mutex::default(),
        })
    }
}

/// Answers calls until the stream closes. With no connection, it refuses them all.
async fn serve(stream: UnixStream, connection: Option<Arc<Connection>>) {
    let service = service_fn(move |request| {
        let connection = connection.clone();
        async move {
            Ok::<_, Infallible>(match connection {
                Some(connection) => dispatch::handle(connection, request).await,
                None => grpc::failure(&NoReply::Nested),
            })
        }
    });
    let mut builder = Builder::new(TokioExecutor::new());
    builder.max_concurrent_streams(None);
    builder
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW);
    let _ = builder
        .serve_connection(TokioIo::new(stream), service)
        .await;
}
