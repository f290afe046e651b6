//! The `tracing` feature.
#![cfg(all(feature = "tracing", not(loom)))]

use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use keylatch::Locks;
use tracing_subscriber::util::SubscriberInitExt;

/// Takes a lock of its own for every line, as a subscriber may.
struct Lines(Sender<String>, Locks);

impl std::io::Write for Lines {
    fn write(&mut self, line: &[u8]) -> std::io::Result<usize> {
        let _guard = self.1.lock("log").unwrap();
        self.0.send(String::from_utf8_lossy(line).into()).unwrap();
        Ok(line.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn every_step_is_reported_and_a_long_wait_warns_once() {
    let locks = Locks::builder()
        .warn_after(Some(Duration::from_millis(1)))
        .build();
    let (sender, lines) = channel();
    let own = locks.clone();
    let subscriber = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    subscriber
        .with_writer(move || Lines(sender.clone(), own.clone()))
        .finish()
        .init();

    let guard = locks.request(["k"]).label("deploy").lock().unwrap();
    locks
        .request(["k"])
        .timeout(Duration::from_millis(20))
        .lock()
        .unwrap_err();
    drop(guard);

    let lines: Vec<_> = lines.try_iter().collect();
    let expected = [
        "acquired",
        "waiting",
        r#"held by "deploy""#,
        "gave up",
        "released",
    ];
    assert_eq!(lines.len(), expected.len(), "{lines:#?}");
    assert!(
        lines
            .iter()
            .zip(expected)
            .all(|(line, word)| line.contains(word)),
        "{lines:#?}"
    );
}
