//! The helper's end of the pipe.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use super::messages::{FromHelper, ToHelper, VERSION, read_all, write_all};
use crate::backend::interface::{Backend, BackendError, BackendErrorKind, BackendEvent};

/// Serves one app until its input ends. It then drops the app's claims, and the backend.
pub fn serve_helper(
    input: impl Read,
    output: impl Write + Send + 'static,
    open: impl FnOnce(&str, Duration) -> Result<Arc<dyn Backend>, BackendError>,
) {
    let mut incoming = read_all(input);
    let backend = match incoming.next() {
        Some(ToHelper::Open { version, url, ttl }) if version == VERSION => open(&url, ttl),
        _ => Err(BackendError::new(
            BackendErrorKind::Unsupported,
            format!(
                "the keylatch executable is version {VERSION}, and the library is not; reinstall keylatch"
            ),
        )),
    };
    let (outgoing, messages) = channel();
    std::thread::spawn(move || write_all(output, messages));
    let mut claims = HashMap::new();
    for message in incoming {
        let outgoing = outgoing.clone();
        let send = move |message| drop(outgoing.send(message));
        match (message, &backend) {
            (ToHelper::Submit(id, request), backend) => {
                let listener = Arc::new(move |event| send(FromHelper::Event(id, event)));
                match backend.clone().and_then(|backend| backend.submit(request, listener.clone()))
                {
                    Ok(claim) => drop(claims.insert(id, claim)),
                    Err(error) => listener(BackendEvent::Failed(error)),
                }
            }
            (ToHelper::KeepOnly(id, keys), _) => {
                claims.get(&id).into_iter().for_each(|claim| claim.keep_only(&keys))
            }
            (ToHelper::Release(id), _) => drop(claims.remove(&id)),
            (ToHelper::Query(id), Ok(backend)) => {
                backend.query(Box::new(move |keys| send(FromHelper::Claims(id, keys))))
            }
            (ToHelper::Query(id), Err(error)) => send(FromHelper::Claims(id, Err(error.clone()))),
            (ToHelper::Open { .. } | ToHelper::Close, _) => break,
        }
    }
}
