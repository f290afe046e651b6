//! One real provider process, started as Terraform would start it.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio::sync::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use super::grpc;
use super::logs::Log;
use super::messages::StdioData;
use crate::proxy::providers::{Provider, type_of};

/// A provider refuses to start without this.
const COOKIE: (&str, &str) =
    ("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");

/// Terraform's own limits.
const START_TIME: Duration = Duration::from_secs(60);
const EXIT_TIME: Duration = Duration::from_secs(2);

/// Large enough that a schema of many megabytes needs few round trips.
pub const WINDOW: u32 = 4 << 20;

/// Where and how providers are started.
pub struct Launcher {
    /// A command that calls [`run_provider`] with its last argument.
    pub command: Vec<PathBuf>,
    pub directory: PathBuf,
    /// A private folder, for sockets.
    pub sockets: PathBuf,
}

/// Becomes the provider, which on Linux is then killed if the sidecar is. Returns why it could not.
pub fn run_provider(program: &Path) -> std::io::Error {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL));
    std::process::Command::new(program).exec()
}

/// Dropping it kills the process.
pub struct Process {
    pub protocol: u8,
    sender: SendRequest<Full<Bytes>>,
    child: Mutex<Child>,
    stderr: Mutex<Option<JoinHandle<()>>>,
}

/// A call that has been read whole, so that it can be inspected, and sent again.
#[derive(Clone)]
pub struct Call {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Call {
    fn empty(path: &str) -> Self {
        let headers = [("content-type", "application/grpc"), ("te", "trailers")];
        let headers = headers
            .into_iter()
            .filter_map(|(name, value)| Some((name.parse().ok()?, value.parse().ok()?)))
            .collect();
        Self { path: path.into(), headers, body: grpc::frame(&[]) }
    }
}

impl Process {
    pub async fn start(provider: &Provider, launcher: &Launcher) -> Result<Self, String> {
        let started = timeout(START_TIME, Self::try_start(provider, launcher))
            .await
            .unwrap_or_else(|_| Err("it did not answer".into()));
        started.map_err(|why| format!("cannot start the provider {:?}: {why}", provider.program))
    }

    async fn try_start(
        provider: &Provider,
        launcher: &Launcher,
    ) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let mut command = Command::new(&launcher.command[0]);
        command
            .args(&launcher.command[1..])
            .arg(&provider.program)
            .current_dir(&launcher.directory)
            .kill_on_drop(true);
        command
            .env(COOKIE.0, COOKIE.1)
            .env("PLUGIN_PROTOCOL_VERSIONS", "5,6")
            .env("PLUGIN_UNIX_SOCKET_DIR", &launcher.sockets);
        let mut child =
            command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?;
        let log = || Log::new(&format!("terraform-provider-{}", type_of(&provider.source)));
        let stderr = tokio::spawn(log().relay(child.stderr.take().ok_or("it has no stderr")?));

        let (mut stdout, mut handshake) =
            (BufReader::new(child.stdout.take().ok_or("it has no stdout")?), String::new());
        stdout.read_line(&mut handshake).await?;
        tokio::spawn(log().relay(stdout));
        let ["1", protocol @ ("5" | "6"), "unix", socket, "grpc", ..] =
            Vec::from_iter(handshake.trim().split('|'))[..]
        else {
            let _ = timeout(EXIT_TIME, stderr).await;
            return Err(
                format!("it answered {:?}, and not in protocol 5 or 6", handshake.trim()).into()
            );
        };
        let stream = TokioIo::new(UnixStream::connect(launcher.directory.join(socket)).await?);
        // An older provider ignores our folder, and one that is killed leaves its socket behind.
        let _ = std::fs::remove_file(socket);
        let mut builder = Builder::new(TokioExecutor::new());
        let (sender, connection) = builder
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW)
            .handshake(stream)
            .await?;
        tokio::spawn(connection);

        let process = Self {
            protocol: protocol.parse()?,
            sender,
            child: Mutex::new(child),
            stderr: Mutex::new(Some(stderr)),
        };
        tokio::spawn(relay_stdio(
            send(process.sender.clone(), Call::empty("/plugin.GRPCStdio/StreamStdio")),
            log(),
        ));
        Ok(process)
    }

    pub async fn send(&self, call: Call) -> Result<Response<Incoming>, String> {
        let response = send(self.sender.clone(), call).await;
        if response.is_err() {
            self.finish_crash_report().await;
        }
        response
    }

    /// Terraform may exit as soon as it hears of a failure, and the trace must be out by then.
    pub async fn finish_crash_report(&self) {
        if let Some(stderr) = self.stderr.lock().await.take() {
            let _ = timeout(EXIT_TIME, stderr).await;
        }
    }

    /// Lets it clean up, as Terraform does, and kills it if it takes too long.
    pub async fn shut_down(&self) {
        let mut child = self.child.lock().await;
        let exits = async {
            let _ = send(self.sender.clone(), Call::empty("/plugin.GRPCController/Shutdown")).await;
            child.wait().await
        };
        if timeout(EXIT_TIME, exits).await.is_err() {
            let _ = child.kill().await;
        }
    }

    pub async fn kill(&self) {
        let _ = self.child.lock().await.kill().await;
    }
}

async fn send(
    mut sender: SendRequest<Full<Bytes>>,
    call: Call,
) -> Result<Response<Incoming>, String> {
    let mut request = Request::post(format!("http://provider{}", call.path))
        .body(Full::new(call.body))
        .map_err(|error| error.to_string())?;
    *request.headers_mut() = call.headers;
    sender.send_request(request).await.map_err(|error| error.to_string())
}

/// Once it serves, a provider's own prints go to this stream, and block it if nobody reads them.
async fn relay_stdio(response: impl Future<Output = Result<Response<Incoming>, String>>, log: Log) {
    let Ok(mut body) = response.await.map(Response::into_body) else { return };
    while let Some(Ok(frame)) = body.frame().await {
        if let Some(stdio) =
            frame.data_ref().and_then(|data| StdioData::decode(grpc::unframe(data)?).ok())
        {
            log.write(&stdio.data);
        }
    }
}
