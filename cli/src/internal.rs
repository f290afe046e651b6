//! The subcommands that keylatch runs for itself. They are not part of its interface.

use std::ffi::OsString;
use std::io;

use crate::output::{CommandFailure, print};

pub fn is_command(name: &str) -> bool {
    ["helper", "adapter", "proxy", "tied"].contains(&name)
}

#[cfg_attr(not(unix), allow(unused_variables))]
pub fn main(name: &str, args: &[OsString]) -> Result<i32, CommandFailure> {
    match name {
        "helper" => {
            let on_loss = crate::child::prepare_helper();
            keylatch::raw::serve_helper(
                io::stdin(),
                io::stdout(),
                keylatch_remote::backend,
                keylatch_remote::place_name,
                on_loss,
            );
        }
        // For the CDK adapters of the Python package, which run inside jsii's Node.
        "adapter" => print(keylatch_order::handle(&io::read_to_string(io::stdin())?))?,
        #[cfg(unix)]
        "proxy" => {
            let program = crate::child::own_program();
            return Ok(keylatch_terraform::proxy::serve(&program, &Stores)?);
        }
        #[cfg(unix)]
        "tied" => return crate::child::exec_tied(args),
        _ => return Err("this platform has no proxy".into()),
    }
    Ok(0)
}

/// Gives the proxy its way to a store.
#[cfg(unix)]
struct Stores;

#[cfg(unix)]
impl keylatch_terraform::proxy::OpenStore for Stores {
    fn open(&self, url: &str) -> Result<keylatch::Locks, keylatch::Error> {
        const BAD_TTL: &str = "KEYLATCH_TTL must be a number of seconds, from 1 to 3600";
        let ttl = match keylatch_config::variables::TTL.text() {
            Some(text) => crate::args::ttl(&text),
            None => Ok(keylatch_remote::DEFAULT_TTL),
        };
        let ttl = ttl.map_err(|_| keylatch::Error::InvalidOption(BAD_TTL))?;
        keylatch_remote::connect(url, ttl)
    }

    fn describe(&self, url: &str) -> String {
        keylatch_remote::describe(url)
    }
}
