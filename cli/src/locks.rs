//! Where the commands lock, and waiting there with a word to the user.

use std::time::Duration;

use keylatch::{ClaimInfo, Error, Guard, KeyInfo, Request};
use keylatch_config::{Config, Place};

use crate::args::PlaceFlags;
use crate::output::note;

impl PlaceFlags {
    /// The place that a flag names, or else the one that an apply in this folder would use.
    pub fn resolve(&self) -> Result<Place, keylatch_config::Error> {
        match (&self.url, &self.dir) {
            (Some(url), _) => Ok(Place::Store(url.clone())),
            (None, Some(path)) => Ok(Place::Directory(Some(path.clone()))),
            (None, None) => config_here()?.place(),
        }
    }
}

/// The configuration of the working folder. It warns of the files that were skipped.
pub fn config_here() -> Result<Config, keylatch_config::Error> {
    let config = Config::here()?;
    for skipped in &config.skipped {
        note(format_args!("warning: {skipped}"));
    }
    Ok(config)
}

/// Takes the keys, and says on stderr for whom it waits.
pub fn acquire<'a>(request: Request<'a, '_>) -> Result<Guard<'a>, Error> {
    with_notice(request).lock()
}

/// Makes a request say on stderr for whom it waits, at once and then every minute.
pub fn with_notice<'a, 'k>(request: Request<'a, 'k>) -> Request<'a, 'k> {
    fn say(_: Duration, ahead: &[KeyInfo]) {
        say_waiting(ahead);
    }
    request.on_slow(Duration::ZERO, &say)
}

/// Says in one line who is in the way.
pub fn say_waiting(ahead: &[KeyInfo]) {
    let host = gethostname::gethostname();
    note(notice(ahead, std::process::id(), &host.to_string_lossy()));
}

/// A claim of the waiter's own process is no rival: it is the request itself, or an earlier try of it.
fn notice(ahead: &[KeyInfo], own_pid: u32, own_host: &str) -> String {
    let is_rival = |claim: &&ClaimInfo| {
        let is_here = claim.host().is_none_or(|host| host == own_host);
        !(is_here && claim.pid.is_none_or(|pid| pid == own_pid))
    };
    let mut busy = Vec::new();
    for entry in ahead {
        let holders = entry.holders.iter().filter(is_rival);
        let waiters = entry.waiters.iter().filter(is_rival);
        let mut rivals = holders
            .map(|claim| ("held", claim))
            .chain(waiters.map(|claim| ("awaited", claim)));
        if let Some((how, first)) = rivals.next() {
            let others = if rivals.next().is_some() {
                ", and others"
            } else {
                ""
            };
            busy.push(format!("{:?}, {how} by {first}{others}", entry.key));
        }
    }
    match &busy[..] {
        [] => "waiting for the keys".into(),
        [only] => format!("waiting for {only}"),
        [first, _] => format!("waiting for {first}; 1 more key is busy"),
        [first, rest @ ..] => format!("waiting for {first}; {} more keys are busy", rest.len()),
    }
}

#[cfg(test)]
mod tests {
    use keylatch::Key;
    use keylatch::backend::{ClaimRecord, Limit, Replay};

    use super::*;

    /// The notice of process 7 on `here`, without the ages. Each claim is a key, a process and a host.
    fn notice_of(claims: &[(&str, u32, &str)]) -> String {
        let mut replay = Replay::default();
        for (id, (key, pid, host)) in claims.iter().enumerate() {
            let mut record = ClaimRecord::new(vec![Key::new(key.as_bytes())], Limit::EXCLUSIVE);
            record.pid = *pid;
            record.host = Some((*host).into());
            record.since += Duration::from_secs(3600);
            replay.push(id, record);
        }
        let mut ahead = replay.snapshot();
        ahead.sort_by(|one, other| one.key.cmp(&other.key));
        notice(&ahead, 7, "here").replace(" for 0.000ns", "")
    }

    #[test]
    fn the_waiter_is_not_its_own_rival() {
        assert_eq!(notice_of(&[("a", 7, "here")]), "waiting for the keys");
        assert_eq!(
            notice_of(&[("a", 7, "there"), ("a", 7, "here")]),
            r#"waiting for "a", held by a request in process 7 on there"#
        );
    }

    #[test]
    fn many_keys_and_rivals_make_one_line() {
        assert_eq!(
            notice_of(&[("a", 1, "x"), ("a", 2, "x"), ("b", 3, "x"), ("c", 4, "x")]),
            r#"waiting for "a", held by a request in process 1 on x, and others; 2 more keys are busy"#
        );
    }
}
