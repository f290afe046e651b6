//! A socket for each provider, until Terraform has gone.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use keylatch::Locks;
use rustix::process::{Pid, getppid};
use serde_json::{Map, Value, json};
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::connection::Proxied;
use super::grpc::{self, FAILED_PRECONDITION};
use super::locking::Locking;
use super::process::{Launcher, Process, WINDOW};
use crate::proxy::reattach::FOLDER_PREFIX;
use crate::proxy::setup::Setup;

type Failure = Box<dyn std::error::Error>;

/// A socket's path has room for about 100 bytes.
const LONGEST_TEMP_DIR: usize = 55;

const PARENT_CHECKS: Duration = Duration::from_millis(50);

const NESTED: &str = "this provider belongs to the keylatch-terraform that started this command through a provisioner; \
    run keylatch-terraform here too, or unset TF_REATTACH_PROVIDERS";

/// Runs until `terraform`, its parent, has ended. `on_ready` gets the entries for `TF_REATTACH_PROVIDERS`.
/// `launcher` is a command that calls [`run_provider`](crate::proxy::run_provider).
pub fn serve(
    setup: &Setup,
    terraform: u32,
    locks: Locks,
    launcher: Vec<PathBuf>,
    on_ready: impl FnOnce(Map<String, Value>),
) -> Result<(), Failure> {
    let temp = Some(std::env::temp_dir())
        .filter(|temp| temp.as_os_str().len() <= LONGEST_TEMP_DIR)
        .unwrap_or("/tmp".into());
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    let folder =
        tempfile::Builder::new().prefix(FOLDER_PREFIX).permissions(private).tempdir_in(temp)?;
    let launcher = Arc::new(Launcher {
        command: launcher,
        directory: setup.directory.clone(),
        sockets: folder.path().into(),
    });
    let locking = Arc::new(Locking::new(setup, locks)?);
    // One thread: a provider is killed when the thread that started it ends.
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        // Signals to the whole group are for Terraform, which needs its providers to finish cleanly.
        let _ignored = [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::quit())?,
        ];
        let mut hangups = signal(SignalKind::hangup())?;
        #[cfg(target_os = "linux")]
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::HUP))?;

        let (all, entries) = listen(setup, &launcher, &locking).await?;
        on_ready(entries);
        while getppid() == Pid::from_raw(terraform as i32) {
            let _ = tokio::time::timeout(PARENT_CHECKS, hangups.recv()).await;
        }
        locking.stop();
        let mut endings = JoinSet::new();
        for (process, is_idle) in all.iter().flat_map(|proxied| proxied.take_processes(true)) {
            endings.spawn(async move {
                if is_idle { process.shut_down().await } else { process.kill().await }
            });
        }
        endings.join_all().await;
        Ok(())
    })
}

async fn listen(
    setup: &Setup,
    launcher: &Arc<Launcher>,
    locking: &Arc<Locking>,
) -> Result<(Vec<Arc<Proxied>>, Map<String, Value>), Failure> {
    let mut starts = JoinSet::new();
    for (provider, launcher) in
        setup.providers.iter().map(|provider| (provider.clone(), launcher.clone()))
    {
        starts.spawn(async move {
            Process::start(&provider, &launcher).await.map(|first| (provider, first))
        });
    }
    let (mut all, mut entries, client) = (Vec::new(), Map::new(), Arc::new(OnceLock::new()));
    for (number, started) in (0..).zip(starts.join_all().await) {
        let (provider, first) = started?;
        let socket = launcher.sockets.join(format!("{number}.sock"));
        // With `Test`, Terraform does not kill the process after each phase.
        let address = json!({ "Network": "unix", "String": socket });
        let entry = json!({ "Protocol": "grpc", "ProtocolVersion": first.protocol, "Pid": std::process::id(), "Test": true, "Addr": address });
        entries.insert(provider.source.clone(), entry);
        let (launcher, locking, first) =
            (launcher.clone(), locking.clone(), Mutex::new(Some(first)));
        let proxied =
            Arc::new(Proxied { provider, launcher, locking, first, connections: Mutex::default() });
        tokio::spawn(accept(UnixListener::bind(socket)?, proxied.clone(), client.clone()));
        all.push(proxied);
    }
    Ok((all, entries))
}

/// `client` is the first process to connect. It need not be the parent, which may be a version manager.
async fn accept(listener: UnixListener, proxied: Arc<Proxied>, client: Arc<OnceLock<Option<i32>>>) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PARENT_CHECKS).await;
            continue;
        };
        let peer = stream.peer_cred().ok().and_then(|peer| peer.pid());
        let connection = (*client.get_or_init(|| peer) == peer).then(|| proxied.connect());
        let service = service_fn(move |request| {
            let connection = connection.clone();
            async move {
                Ok::<_, Infallible>(match connection {
                    Some(connection) => connection.handle(request).await,
                    None => grpc::failure(FAILED_PRECONDITION, NESTED),
                })
            }
        });
        let mut builder = Builder::new(TokioExecutor::new());
        builder
            .max_concurrent_streams(None)
            .initial_stream_window_size(WINDOW)
            .initial_connection_window_size(WINDOW);
        tokio::spawn(builder.serve_connection(TokioIo::new(stream), service));
    }
}
