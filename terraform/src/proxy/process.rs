//! One real provider process, started as Terraform would start it.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Mutex;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::Response;
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use keylatch::raw::lock;
use prost::Message;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::{oneshot, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;

use super::grpc::{self, WholeCall, WholeReply};
use super::logs::Log;
use super::messages::StdioData;
use super::no_reply::{NoReply, StartFailure};
use super::origin::Origin;
use super::transport::{Handshake, Stream};
use crate::package::{Provider, type_of};
use crate::say::debug;

/// A provider refuses to start without this.
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// Terraform's own limits.
const START_TIME: Duration = Duration::from_secs(60);
const EXIT_TIME: Duration = Duration::from_secs(2);

/// Large enough that a schema of many megabytes needs few round trips.
pub const WINDOW: u32 = 4 << 20;

/// The HTTP/2 connection to a provider's process.
type Sender = SendRequest<Full<Bytes>>;

/// Starts providers, and sees to it that they all end.
pub struct Launcher {
    /// The executable, whose subcommand `tied` runs a program that dies with the sidecar.
    keylatch: PathBuf,
    /// A private folder.
    sockets: PathBuf,
    is_closing: watch::Sender<bool>,
    /// A task for each process, which ends when the process has.
    keepers: Mutex<JoinSet<()>>,
}

/// A running provider. Dropping it shuts the provider down.
pub struct Process {
    pub protocol: u8,
    sender: Sender,
    /// The task that reads its standard error.
    stderr: tokio::sync::Mutex<Option<JoinHandle<()>>>,
    _is_wanted: oneshot::Sender<()>,
}

impl Launcher {
    pub fn new(keylatch: &Path, sockets: &Path) -> Self {
        Self {
            keylatch: keylatch.into(),
            sockets: sockets.into(),
            is_closing: watch::Sender::new(false),
            keepers: Mutex::default(),
        }
    }

    pub async fn start(&self, provider: &Provider, origin: &Origin) -> Result<Process, NoReply> {
        debug(format_args!("starting {}", provider.source));
        let started = timeout(START_TIME, self.try_start(provider, origin)).await;
        let started = started.unwrap_or(Err(StartFailure::Silent));
        started.map_err(|cause| NoReply::Start(provider.program.clone(), cause))
    }

    /// Shuts every provider down, and waits until they have ended.
    pub async fn close(&self) {
        self.is_closing.send_replace(true);
        let keepers = std::mem::take(&mut *lock(&self.keepers));
        keepers.join_all().await;
    }

    async fn try_start(
        &self,
        provider: &Provider,
        origin: &Origin,
    ) -> Result<Process, StartFailure> {
        let mut child = self.command(provider, origin).spawn()?;
        let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) else {
            return Err(StartFailure::Silent);
        };
        let log = Log::new(format!("terraform-provider-{}", type_of(&provider.source)));
        let stderr = tokio::spawn(log.clone().relay(stderr));

        let mut stdout = BufReader::new(stdout);
        let mut line = String::new();
        stdout.read_line(&mut line).await?;
        tokio::spawn(log.clone().relay(stdout));
        let Some(handshake) = Handshake::read(&line) else {
            let _ = timeout(EXIT_TIME, stderr).await;
            return Err(StartFailure::Handshake(line.trim().into()));
        };
        let protocol = handshake.protocol;
        let sender = speak_http(handshake.connect(&origin.directory).await?).await?;
        tokio::spawn(relay_stdio(sender.clone(), log));

        let (is_wanted, is_dropped) = oneshot::channel();
        let is_closing = self.is_closing.subscribe();
        let keeper = keep(child, sender.clone(), is_dropped, is_closing);
        lock(&self.keepers).spawn(keeper);
        Ok(Process {
            protocol,
            sender,
            stderr: Some(stderr).into(),
            _is_wanted: is_wanted,
        })
    }

    fn command(&self, provider: &Provider, origin: &Origin) -> Command {
        let mut command = Command::new(&self.keylatch);
        command
            .arg("tied")
            .arg(&provider.program)
            .current_dir(&origin.directory);
        if let Some(environment) = &origin.environment {
            command.env_clear().envs(environment.iter().cloned());
            // A provisioner has no input. Any other provider gets Terraform's, to ask for a code.
            command.stdin(Stdio::null());
        }
        command.env("TF_PLUGIN_MAGIC_COOKIE", MAGIC_COOKIE);
        command.env("PLUGIN_PROTOCOL_VERSIONS", "5,6");
        command.env("PLUGIN_UNIX_SOCKET_DIR", &self.sockets);
        command.env("PLUGIN_MIN_PORT", "10000");
        command.env("PLUGIN_MAX_PORT", "25000");
        // One that is inherited would make the provider demand a certificate that we do not have.
        command.env_remove("PLUGIN_CLIENT_CERT");
        command.stdout(Stdio::piped()).stderr(Stdio::piped());
        command.kill_on_drop(true);
        command
    }
}

impl Process {
    /// Sends a call, and returns once its reply has begun.
    pub async fn send(&self, call: WholeCall) -> Result<Response<Incoming>, NoReply> {
        match self.sender.clone().send_request(call.into_request()).await {
            Ok(response) => Ok(response),
            Err(error) => Err(self.broke_off(error).await),
        }
    }

    /// Sends a call, and reads its reply to the end.
    pub async fn ask(&self, call: WholeCall) -> Result<WholeReply, NoReply> {
        match WholeReply::read(self.send(call).await?).await {
            Ok(reply) => Ok(reply),
            Err(error) => Err(self.broke_off(error).await),
        }
    }

    /// The failure for a broken call. It waits for any trace of a crash to be printed, since Terraform
    /// may exit as soon as it hears of the failure.
    async fn broke_off(&self, error: hyper::Error) -> NoReply {
        let mut stderr = self.stderr.lock().await;
        if let Some(relay) = stderr.take() {
            let _ = timeout(EXIT_TIME, relay).await;
        }
        NoReply::Provider(error)
    }
}

async fn speak_http(stream: Box<dyn Stream>) -> Result<Sender, StartFailure> {
    let mut builder = Builder::new(TokioExecutor::new());
    builder
        .initial_stream_window_size(WINDOW)
        .initial_connection_window_size(WINDOW);
    let (sender, connection) = builder.handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

/// Waits until a process is no longer wanted. It then lets the process clean up, as Terraform does,
/// and kills it if that takes too long.
async fn keep(
    mut child: Child,
    mut sender: Sender,
    is_dropped: oneshot::Receiver<()>,
    mut is_closing: watch::Receiver<bool>,
) {
    tokio::select! {
        _ = is_dropped => {}
        _ = is_closing.wait_for(|is_closing| *is_closing) => {}
    }
    let shutdown = WholeCall::empty("/plugin.GRPCController/Shutdown").into_request();
    let exits = async {
        let _ = sender.send_request(shutdown).await;
        child.wait().await
    };
    if timeout(EXIT_TIME, exits).await.is_err() {
        let _ = child.kill().await;
    }
}

/// Logs what a provider prints once it serves. The provider would block if nobody read that stream.
async fn relay_stdio(mut sender: Sender, log: Log) {
    let request = WholeCall::empty("/plugin.GRPCStdio/StreamStdio").into_request();
    let Ok(response) = sender.send_request(request).await else {
        return;
    };
    let mut body = response.into_body();
    while let Some(Ok(frame)) = body.frame().await {
        let message = frame.data_ref().and_then(grpc::unframe);
        if let Some(stdio) = message.and_then(|message| StdioData::decode(message).ok()) {
            log.write(&String::from_utf8_lossy(&stdio.data));
        }
    }
}
