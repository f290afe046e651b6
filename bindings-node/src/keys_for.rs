//! The native half of `keysFor`.

use napi::{Error, Result};
use napi_derive::napi;

/// `attributes` is the JSON of an object.
#[napi(catch_unwind)]
pub fn keys_for(type_name: String, attributes: String) -> Result<Vec<String>> {
    let found = keylatch_config::keys_here(&type_name, &attributes);
    found.map_err(|why| Error::from_reason(why.to_string()))
}
