//! Picking a Go program's crash trace out of all that it writes to standard error.
//!
//! The rest is the provider's debug log, which has secrets in it. So a line that only looks like the
//! start of a trace must not be enough to show anything.

const MOST_LINES: usize = 1000;

/// The lines since the last one that could start a trace.
#[derive(Default)]
pub struct Trace {
    lines: Vec<String>,
}

impl Trace {
    /// Takes a line that is not known to be a log record.
    pub fn add(&mut self, line: &str) {
        if starts_a_trace(line) && !self.has_a_stack() {
            self.lines = vec![line.into()];
        } else if !self.lines.is_empty() && self.lines.len() < MOST_LINES {
            self.lines.push(line.into());
        }
    }

    /// Call once the stream has ended. `None` if the provider did not crash.
    pub fn finish(self) -> Option<String> {
        self.has_a_stack().then(|| self.lines.join("\n"))
    }

    fn has_a_stack(&self) -> bool {
        self.lines.iter().any(|line| line.starts_with("goroutine "))
    }
}

/// A panic, a fatal error, or a signal as in `SIGSEGV: segmentation violation`.
fn starts_a_trace(line: &str) -> bool {
    let Some((word, _)) = line.split_once(": ") else {
        return false;
    };
    let signals = [
        "SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGQUIT", "SIGSEGV", "SIGSYS", "SIGTRAP",
    ];
    word == "panic" || word == "fatal error" || signals.contains(&word)
}

#[cfg(test)]
mod tests {
    use super::Trace;

    fn trace_in(text: &str) -> Option<String> {
        let mut trace = Trace::default();
        for line in text.lines() {
            trace.add(line);
        }
        trace.finish()
    }

    #[test]
    fn a_line_that_only_looks_like_a_crash_shows_nothing() {
        for start in [
            "SIGNING requests with v4",
            "SIGNATURE: abc",
            "panic: not really",
        ] {
            assert_eq!(trace_in(&format!("{start}\ntoken secret")), None);
        }
    }

    #[test]
    fn a_crash_shows_its_own_lines_only() {
        let crash = "panic: nil map\n\ngoroutine 7 [running]:\nmain.go:3";
        assert_eq!(
            trace_in(&format!("panic: not really\ntoken secret\n{crash}")).unwrap(),
            crash
        );
    }
}
