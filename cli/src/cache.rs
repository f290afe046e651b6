//! `keylatch cache`.

use keylatch_terraform::Settings;
use keylatch_terraform::store::{Listed, Store};

use crate::args::{Action, Cache};
use crate::locks::acquire;
use crate::output::{Failure, print};

pub fn main(args: Cache) -> Result<i32, Failure> {
    let cdktf_default = || {
        Some(
            std::env::home_dir()?
                .join(".terraform.d")
                .join("plugin-cache"),
        )
    };
    let cache = args
        .dir
        .or_else(|| Settings::read(false).cache)
        .or_else(cdktf_default)
        .ok_or("name the cache with --dir")?;
    // It refuses a URL.
    keylatch::raw::find_directory(Some(&cache))?;
    let act = |store: Store| {
        if args.action == Action::Prune {
            store.prune(acquire)
        } else {
            store.list()
        }
    };
    let packages = if Store::root_in(&cache).exists() {
        Store::open(&cache).and_then(act)
    } else {
        Ok(Vec::new())
    };
    let packages =
        packages.map_err(|error| format!("cannot use the provider store in {cache:?}: {error}"))?;
    if args.json {
        print(serde_json::to_string_pretty(&packages)?)?;
        return Ok(0);
    }

    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    for Listed {
        provider,
        version,
        platform,
        bytes,
        stacks,
        ..
    } in &packages
    {
        let name = format!("{provider} {version} {platform}");
        print(format_args!(
            "{}  {}  stacks: {}",
            name.escape_debug(),
            megabytes(*bytes),
            stacks.len()
        ))?;
    }
    let count = packages.len();
    let size = megabytes(packages.iter().map(|package| package.bytes).sum());
    let verb = if args.action == Action::Prune {
        "removed from"
    } else {
        "in"
    };
    print(format_args!("{count} packages, {size}, {verb} {cache:?}"))?;
    Ok(0)
}
