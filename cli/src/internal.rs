//! The subcommands that keylatch runs for itself. They are not part of its interface.

use std::ffi::OsString;
use std::io::{self, Read};

use crate::output::{Failure, print};

pub fn is_command(name: &str) -> bool {
    ["helper", "adapter", "witness", "proxy", "provider"].contains(&name)
}

#[cfg_attr(not(unix), allow(unused_variables))]
pub fn main(name: &str, args: &[OsString]) -> Result<i32, Failure> {
    match name {
        "helper" => {
            keylatch::raw::serve_helper(io::stdin(), io::stdout(), keylatch_remote::backend)
        }
        // For the AWS CDK adapter of the Python package, which runs inside jsii's Node.
        "adapter" => print(keylatch_order::handle(&io::read_to_string(io::stdin())?))?,
        "witness" => drop(io::stdin().read(&mut [0])?),
        #[cfg(unix)]
        "proxy" => return proxy(),
        #[cfg(unix)]
        "provider" => {
            return Err(keylatch_terraform::proxy::run_provider(
                args.first().ok_or("name a provider")?.as_ref(),
            )
            .into());
        }
        _ => return Err("this platform has no proxy".into()),
    }
    Ok(0)
}

/// Reads the wrapper's process id and its set-up, and answers with one line once it is ready.
#[cfg(unix)]
fn proxy() -> Result<i32, Failure> {
    use keylatch::Locks;
    use keylatch_terraform::proxy::{Setup, serve};

    let (terraform, setup): (u32, Setup) = serde_json::from_reader(io::stdin())?;
    let locks = match &setup.url {
        Some(url) => {
            let ttl = std::env::var("KEYLATCH_TTL").ok().filter(|ttl| !ttl.is_empty());
            let ttl = ttl
                .map(|ttl| crate::args::ttl(&ttl))
                .transpose()
                .map_err(|why| format!("KEYLATCH_TTL: {why}"))?;
            let locks = keylatch_remote::connect(url, ttl.unwrap_or(keylatch_remote::DEFAULT_TTL))?;
            // A store that cannot be reached stops the apply before it has changed anything.
            locks.try_snapshot()?;
            locks
        }
        None => Locks::in_default_directory()?,
    };
    let launcher = vec![crate::child::own_program(), "provider".into()];
    serve(&setup, terraform, locks, launcher, |entries| {
        drop(print(serde_json::Value::Object(entries)))
    })?;
    Ok(0)
}
