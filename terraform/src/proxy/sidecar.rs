//! The sidecar's life: from the wrapper's set-up to the summary and the exit code.
//!
//! Its standard output is a socket to the wrapper. Its input is Terraform's, and goes to the providers.

use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keylatch::raw::Scratch;
use rustix::process::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

use super::context::Context;
use super::no_reply::NoReply;
use super::origin::Origin;
use super::place::{OpenPlace, OpenStore};
use super::pool::Client;
use super::process::Launcher;
use super::server::Server;
use super::state_file::StateFile;
use super::turns::Turns;
use super::words;
use crate::decide::Machine;
use crate::reattach::{Entries, FOLDER_PREFIX};
use crate::record_file;
use crate::report::Report;
use crate::say::{debug, note};
use crate::setup::{Greeting, LOST, Setup};

/// The exit code when the report cannot be written.
const FAILED: i32 = 1;

/// A socket's path has room for about 100 bytes.
const LONGEST_TEMP_DIR: usize = 50;

/// The most that macOS allows, and enough for a thousand changes and hundreds of providers.
const WANTED_OPEN_FILES: u64 = 10_240;

/// Why the sidecar cannot serve.
#[derive(Debug, thiserror::Error)]
enum NotReady {
    #[error("cannot start the proxy: {0}")]
    Io(#[from] io::Error),
    #[error(transparent)]
    Place(#[from] keylatch::Error),
    #[error(transparent)]
    Provider(#[from] NoReply),
}

/// Serves one command, and returns the exit code. `keylatch` is the executable.
pub fn serve(keylatch: &Path, stores: &dyn OpenStore) -> io::Result<i32> {
    let mut line = String::new();
    BufReader::new(wrapper()?).read_line(&mut line)?;
    let setup: Setup = serde_json::from_str(&line)?;
    raise_open_file_limit();
    match run(&setup, keylatch, stores) {
        Ok(report) if setup.place.is_some() => Ok(conclude(&report)),
        Ok(_) => Ok(0),
        Err(why) => greet(&Greeting::Failed(why.to_string())).map(|()| 0),
    }
}

fn run(setup: &Setup, keylatch: &Path, stores: &dyn OpenStore) -> Result<Report, NotReady> {
    let place = open_place(setup, stores)?;
    // One thread: a provider is killed when the thread that started it ends.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let outcome = runtime.block_on(serve_terraform(setup, place, keylatch));
    // This drops every hold, and waits for the releases to reach the store.
    drop(runtime);
    outcome
}

/// `None` for a command that changes nothing.
fn open_place(setup: &Setup, stores: &dyn OpenStore) -> Result<Option<OpenPlace>, keylatch::Error> {
    let Some(place) = &setup.place else {
        return Ok(None);
    };
    match OpenPlace::open(place, stores) {
        Ok(place) => Ok(Some(place)),
        Err(error) if setup.is_asked_for => Err(error),
        Err(error) => Ok(Some(OpenPlace::within_this_command(&error))),
    }
}

async fn serve_terraform(
    setup: &Setup,
    place: Option<OpenPlace>,
    keylatch: &Path,
) -> Result<Report, NotReady> {
    ignore_signals()?;
    let description = place.as_ref().map(|place| place.description.clone());
    let folder = Scratch::create(&temp_dir(), FOLDER_PREFIX)?;
    let launcher = Launcher::new(keylatch, folder.path());
    let context = Arc::new(Context::new(setup, place, launcher));
    let record_file = setup.record_file.as_deref();
    let old_record = record_file::load(record_file);
    let (providers, seed) = (setup.providers.len(), fastrand::u64(..));
    let machine = Machine::new(setup.settings, providers, old_record.clone(), seed);
    let terraform = Client {
        origin: Origin {
            directory: setup.directory.clone(),
            environment: None,
        },
        turns: Turns::start(machine, context.tally.clone()),
        state_file: setup.state_file.clone().map(StateFile::new),
    };
    let server = Server::new(context.clone(), setup, terraform);

    let entries = listen(&server, &context, setup, folder.path()).await?;
    greet(&Greeting::Ready {
        entries,
        place: description.unwrap_or_default(),
        folder: folder.path().into(),
    })?;

    until_terraform_ends(&server).await;
    server.interrupt();
    tokio::join!(context.launcher.close(), context.holds.finish());

    let mut report = context.tally.record(|report| report.clone());
    if let Some((summary, record)) = server.finish() {
        report.summary = summary;
        if let Some(path) = record_file.filter(|_| record != old_record)
            && let Err(error) = record_file::save(path, &record)
        {
            debug(format_args!("the record {path:?} was not saved: {error}"));
        }
    }
    Ok(report)
}

/// Signals to the whole group are for Terraform, which needs its providers to finish cleanly.
///
/// A hangup is left alone. It ends Terraform at once, unless it is ignored, as under `nohup`. And then
/// the providers must inherit that, which they do only if there is no handler here.
fn ignore_signals() -> io::Result<()> {
    for kind in [
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::quit(),
    ] {
        // The handler stays when its listener is dropped.
        drop(signal(kind)?);
    }
    Ok(())
}

/// Starts every provider at once, to learn which protocol each speaks, and opens their sockets.
async fn listen(
    server: &Arc<Server>,
    context: &Arc<Context>,
    setup: &Setup,
    folder: &Path,
) -> Result<Entries, NotReady> {
    let mut starts = JoinSet::new();
    for (number, provider) in setup.providers.iter().cloned().enumerate() {
        let context = context.clone();
        let terraform = server.terraform.clone();
        starts.spawn(async move {
            let process = context.launcher.start(&provider, &terraform.origin).await;
            (number, process)
        });
    }
    let mut entries = Entries::new();
    for (number, first) in starts.join_all().await {
        let provider = &setup.providers[number];
        let entry = server.listen(number, provider, first?, folder)?;
        entries.insert(provider.source.clone(), entry);
    }
    Ok(entries)
}

/// The wrapper closes its socket when its child has ended. That child may have been a version
/// manager's shim, and Terraform itself may still be at work, so its connections must close too.
async fn until_terraform_ends(server: &Server) {
    let _ = tokio::task::spawn_blocking(|| io::copy(&mut wrapper()?, &mut io::sink())).await;
    let mut open_connections = server.open_connections.subscribe();
    let _ = open_connections.wait_for(|count| *count == 0).await;
}

/// Prints the summary, saves the report, and returns the exit code.
fn conclude(report: &Report) -> i32 {
    for line in words::of_summary(report) {
        note(line);
    }
    let saved = report.save().inspect_err(|error| note(error));
    if !report.lost_keys.is_empty() {
        return LOST;
    }
    if saved.is_ok() { 0 } else { FAILED }
}

fn wrapper() -> io::Result<UnixStream> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

fn greet(greeting: &Greeting) -> io::Result<()> {
    wrapper()?.write_all((serde_json::to_string(greeting)? + "\n").as_bytes())
}

fn temp_dir() -> PathBuf {
    let usual = std::path::absolute(std::env::temp_dir()).ok();
    usual
        .filter(|folder| folder.as_os_str().len() <= LONGEST_TEMP_DIR)
        .unwrap_or("/tmp".into())
}

/// Raises the soft limit on open files. Go programs do this for themselves, so plain Terraform works where the soft limit is low.
fn raise_open_file_limit() {
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit
        .maximum
        .map_or(WANTED_OPEN_FILES, |most| most.min(WANTED_OPEN_FILES));
    if limit.current.is_some_and(|current| current < wanted) {
        limit.current = Some(wanted);
        let _ = setrlimit(Resource::Nofile, limit);
    }
}
