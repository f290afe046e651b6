//! Seeded damage to valid text, for the tests of every crate's readers. `FUZZ_ROUNDS` makes a run longer.

const PIECES: [&str; 30] = [
    "\u{a0}", "\u{feff}", "é", "\u{2028}", "😀", "\0", "\\", "\\u", "\\ud800", "\"", "${", "$${",
    "%{", "}", "{", "[", "]", "(", ".", ",", ":", "=", "//", "/*", "#", "\n", "<<E\n", "*",
    "1e999", "null",
];

/// Calls `read` with many damaged copies of each sample, and names the first that makes it panic.
pub fn fuzz(samples: &[&str], read: impl Fn(&str)) {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(4000, |rounds| rounds.parse().unwrap());
    for seed in 0..rounds {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut text = Vec::from_iter(rng.choice(samples).unwrap().chars());
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..=text.len());
            let end = (at + rng.usize(..8)).min(text.len());
            match rng.u8(..8) {
                0 => text.truncate(at),
                1 => drop(text.drain(at..end)),
                2 => drop(text.splice(at..at, text[rng.usize(..=at)..end].to_vec())),
                _ => drop(text.splice(at..at, rng.choice(PIECES).unwrap().chars())),
            }
        }
        let text = String::from_iter(text);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&text)));
        assert!(outcome.is_ok(), "seed {seed}: {text:?}");
    }
}
