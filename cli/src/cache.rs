//! `keylatch cache`.

use keylatch_terraform::Settings;
use keylatch_terraform::store::{Listed, Store};

use crate::args::{Action, Cache};
use crate::locks::acquire;
use crate::output::{CommandFailure, count, print};

pub fn main(args: Cache) -> Result<i32, CommandFailure> {
    let cdktf_default = || {
        let home = std::env::home_dir()?;
        Some(home.join(".terraform.d").join("plugin-cache"))
    };
    let cache = args
        .dir
        .or_else(|| Settings::read(false).cache)
        .or_else(cdktf_default)
        .ok_or("name the cache with --dir")?;
    // This call refuses a URL.
    keylatch::raw::find_directory(Some(&cache))?;
    let packages = act(args.action, &cache);
    let packages =
        packages.map_err(|error| format!("cannot use the provider store in {cache:?}: {error}"))?;
    if args.json {
        print(serde_json::to_string_pretty(&packages)?)?;
        return Ok(0);
    }

    let megabytes = |bytes: u64| format!("{:.1} MB", bytes as f64 / 1e6);
    for package in &packages {
        let name = format!(
            "{} {} {}",
            package.provider, package.version, package.platform
        );
        let name = name.escape_debug();
        let size = megabytes(package.bytes);
        let stack_count = package.stacks.len();
        print(format_args!("{name}  {size}  stacks: {stack_count}"))?;
    }
    let number = count(packages.len(), "package");
    let size = megabytes(packages.iter().map(|package| package.bytes).sum());
    let verb = match args.action {
        Action::List => "in",
        Action::Prune => "removed from",
    };
    print(format_args!("{number}, {size}, {verb} {cache:?}"))?;
    Ok(0)
}

/// Returns the packages that were listed or removed. It creates no store.
fn act(action: Action, cache: &std::path::Path) -> std::io::Result<Vec<Listed>> {
    if !Store::root_in(cache).exists() {
        return Ok(Vec::new());
    }
    let store = Store::open(cache)?;
    match action {
        Action::List => store.list(),
        Action::Prune => store.prune(acquire),
    }
}
