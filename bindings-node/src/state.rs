//! What the engine object, its fast functions and the thread's clean-up hook share.

use keylatch_engine::{Batches, Client};
use napi::bindgen_prelude::Uint8Array;

/// All that the engine keeps for one JavaScript thread.
pub struct State {
    pub client: Client,
    pub batches: Batches,
    pub scratch: Option<Uint8Array>,
}

impl State {
    pub fn with_scratch<R>(
        &mut self,
        length: u32,
        f: impl FnOnce(&mut Client, &mut Batches, &[u8]) -> R,
    ) -> R {
        let scratch = self.scratch.as_deref().unwrap_or_default();
        f(
            &mut self.client,
            &mut self.batches,
            &scratch[..length as usize],
        )
    }
}
